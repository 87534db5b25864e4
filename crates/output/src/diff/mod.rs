//! A comparison of two runs as text for a terminal, as Markdown and as JSON.

mod json;
mod text;

use warplight_analysis::diff::Verdict;

pub use self::json::json;
pub use self::text::{markdown, text};

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Appeared => "appeared",
        Verdict::Vanished => "vanished",
        Verdict::Same => "same",
    }
}
