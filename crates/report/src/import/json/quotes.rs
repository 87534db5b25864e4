//! Telling the quote that ends a string from one inside it that was not escaped.
//!
//! PyTorch's profiler has written names as they are, and `torch.compile` makes names such as
//! `{"mode": "fast"}(7): build`.

/// How many bytes after a quote decide.
pub const LOOKAHEAD: usize = 128;

/// Whether `rest` is what follows a member of an object: the object's end, or another member. With
/// `keys`, that member's key must be one of them.
pub fn ends_a_member(rest: &[u8], keys: &[&str]) -> bool {
    // No name has a line break, so this is either the end or an error to report.
    let trimmed = rest.trim_ascii_start();
    if rest[..rest.len() - trimmed.len()].contains(&b'\n') {
        return true;
    }
    match trimmed {
        [] => true,
        [b'}', after @ ..] => ends_an_object(after.trim_ascii_start(), keys),
        [b',', after @ ..] => match after.trim_ascii_start() {
            [] | [b',' | b'}', ..] => keys.is_empty(),
            [b'"', ..] if keys.is_empty() => true,
            [b'"', key @ ..] => {
                keys.iter().any(|known| key.strip_prefix(known.as_bytes()).is_some_and(begins_a_value))
            }
            _ => false,
        },
        _ => false,
    }
}

fn ends_an_object(after: &[u8], keys: &[&str]) -> bool {
    match after {
        [] | [b']', ..] => true,
        [b',', next @ ..] => keys.is_empty() || next.trim_ascii_start().starts_with(b"{"),
        [b'}', ..] => keys.is_empty(),
        _ => false,
    }
}

fn begins_a_value(after_key: &[u8]) -> bool {
    after_key.strip_prefix(b"\"").is_some_and(|rest| rest.trim_ascii_start().starts_with(b":"))
}
