//! JSON that is also safe to print. JSON itself leaves some characters bare that a terminal acts on.

use serde::Serialize;
use warplight_core::text;

const ALWAYS_SERIALISES: &str = "our results have only text for keys";

/// On one line.
pub fn compact(value: &impl Serialize) -> String {
    printable(serde_json::to_string(value).expect(ALWAYS_SERIALISES))
}

/// Indented, and with a line break at the end.
pub fn pretty(value: &impl Serialize) -> String {
    printable(serde_json::to_string_pretty(value).expect(ALWAYS_SERIALISES) + "\n")
}

fn printable(json: String) -> String {
    let is_bare = |c| text::is_active(c) && c != '\n';
    if !json.contains(is_bare) {
        return json;
    }
    json.chars().map(|c| if is_bare(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}

/// An object whose keys are known only at run time, in the order given.
pub(crate) struct Object<K, V>(Vec<(K, V)>);

impl<K, V> FromIterator<(K, V)> for Object<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Object<K, V> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}
