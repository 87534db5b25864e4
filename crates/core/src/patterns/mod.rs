//! The ways in which users name ranges and kernels.
//!
//! [`RangePattern`] is warplight's own. The others follow the flags that scripts already pass to other profilers.

mod launches;

pub use launches::{NameBase, OpenRange, Pattern, RangeFilter};

/// `NAME` or `DOMAIN:NAME`, which may end in `*`.
#[derive(Clone, Copy, Debug)]
pub struct RangePattern<'a>(pub &'a str);

impl RangePattern<'_> {
    /// A name may hold colons itself, so both readings of the pattern count.
    pub fn matches(self, domain: &[u8], name: &[u8]) -> bool {
        let pattern = self.0.as_bytes();
        let in_domain = pattern.strip_prefix(domain).and_then(|rest| rest.strip_prefix(b":"));
        matches_name(pattern, name) || in_domain.is_some_and(|pattern| matches_name(pattern, name))
    }

    /// For a name that already has its domain before it, if it has one.
    pub fn matches_whole(self, name: &str) -> bool {
        matches_name(self.0.as_bytes(), name.as_bytes())
    }
}

fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    pattern == name || pattern.strip_suffix(b"*").is_some_and(|prefix| name.starts_with(prefix))
}

/// The range that opens a capture window: `NAME`, `NAME@DOMAIN` or `NAME@*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapturePattern(pub String);

impl CapturePattern {
    /// `domain` gives the domain's name, or `None` for the default one. It is called only if the name fits.
    pub fn matches<'a>(&self, name: &[u8], domain: impl FnOnce() -> Option<&'a [u8]>) -> bool {
        // Both a name and a domain may hold an `@`, so the name decides where the pattern is split.
        match self.0.as_bytes().strip_prefix(name) {
            Some([]) => domain().is_none(),
            Some([b'@', wanted @ ..]) => wanted == b"*" || wanted == domain().unwrap_or_default(),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_pattern_takes_a_domain_a_star_and_colons_in_the_name() {
        let matches = |pattern| RangePattern(pattern).matches(b"lib", b"aten::mm");
        for pattern in ["aten::mm", "lib:aten::mm", "aten*", "lib:*", "*"] {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["aten", "mm", "other:aten::mm", "*mm"] {
            assert!(!matches(pattern), "{pattern}");
        }
    }

    #[test]
    fn a_capture_pattern_without_a_domain_means_the_default_one() {
        let matches = |pattern: &str, domain: Option<&'static [u8]>| {
            CapturePattern(pattern.into()).matches(b"a@b", || domain)
        };
        assert!(matches("a@b", None) && matches("a@b@lib", Some(b"lib")) && matches("a@b@*", Some(b"lib")));
        assert!(!matches("a@b", Some(b"lib")) && !matches("a@b@lib", None) && !matches("a", None));
    }
}
