//! Reading flags as getopt and Cobra do: `--name=value`, `--name value`, `-it`, `-eA=B` and `-ite A=B`.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

#[derive(Clone, Debug)]
pub struct Flag {
    pub name: String,
    pub value: Option<String>,
    /// The words that hold it and its value.
    pub words: Range<usize>,
}

pub fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// A program's name without its folder.
pub fn name_of(word: &OsString) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Reads the flags that start at `at`, and moves it past them.
pub fn read(words: &[OsString], at: &mut usize, takes_value: impl Fn(&str) -> bool) -> Vec<Flag> {
    let mut flags = Vec::new();
    while let Some(word) = words.get(*at).map(|word| word.to_string_lossy()) {
        let Some(letters) = word.strip_prefix('-') else { break };
        let first = *at;
        *at += 1;
        if letters == "-" {
            break;
        }
        let mut note = |name: &str, attached: Option<&str>| {
            let mut value = attached.map(str::to_owned);
            if value.is_none() && takes_value(name) {
                value = words.get(*at).map(|word| word.to_string_lossy().into_owned());
                *at = words.len().min(*at + 1);
            }
            flags.push(Flag { name: name.to_owned(), value, words: first..*at });
        };
        if letters.starts_with('-') {
            match word.split_once('=') {
                Some((name, value)) => note(name, Some(value)),
                None => note(&word, None),
            }
            continue;
        }
        for (offset, letter) in letters.char_indices() {
            let (name, rest) = (format!("-{letter}"), &letters[offset + letter.len_utf8()..]);
            let is_value = takes_value(&name) && !rest.is_empty();
            let attached = rest.strip_prefix('=').or(is_value.then_some(rest));
            note(&name, attached);
            if attached.is_some() {
                break;
            }
        }
    }
    flags
}
