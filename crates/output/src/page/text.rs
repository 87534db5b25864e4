//! Users' text in the page. The templates escape it; here it is made inert and short.

use askama::Template;
use askama::filters::HtmlSafe;
use warplight_core::text::for_terminal;

const MAX_LABEL: usize = 100;
const MAX_PROSE: usize = 600;

/// At most so many characters, none of which reorders or hides others.
pub fn inert(text: &str, most: usize) -> String {
    let text = for_terminal(text);
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

/// The bytes that the page may still spend on some names.
pub struct NameBudget(usize);

impl NameBudget {
    pub fn new(bytes: usize) -> Self {
        Self(bytes)
    }

    /// The whole name, made inert, if there is room for it once it is escaped.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let name = for_terminal(name);
        let escapes = name.bytes().filter(|byte| b"<>&\"'\\".contains(byte)).count();
        self.0 = self.0.checked_sub(name.len() + 5 * escapes + 3)?;
        Some(name.into_owned())
    }
}

pub fn label(text: &str) -> String {
    inert(text, MAX_LABEL)
}

/// A sentence of ours, with names between backticks.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for (is_name, part) in parts %}{% if is_name %}<code>{{ part }}</code>{% else %}{{ part }}{% endif %}{% endfor %}"
)]
pub struct Prose {
    parts: Vec<(bool, String)>,
}

impl HtmlSafe for Prose {}

impl Prose {
    pub fn new(sentence: &str) -> Self {
        let part = |(place, part)| {
            if place % 2 == 1 { (true, label(part)) } else { (false, inert(part, MAX_PROSE)) }
        };
        Self { parts: sentence.split('`').enumerate().map(part).collect() }
    }
}
