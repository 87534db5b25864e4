//! Choosing launches by their kernel's name, and by the NVTX ranges around them.

use regex_lite::Regex;

/// A whole name, or `regex:` and an expression that must match somewhere in it.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    regex: Option<Regex>,
}

/// Which form of a kernel's name a pattern is held against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NameBase {
    #[default]
    Function,
    Demangled,
    Mangled,
}

/// `[DOMAIN@]A/B/` for push/pop ranges inside each other, or `[DOMAIN@]A,B` for ranges of any kind.
#[derive(Clone, Debug)]
pub struct RangeFilter {
    pub text: String,
    domain: String,
    nested: bool,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Named(Pattern),
    AnyOne,
    AnyNumber,
}

/// A range that is open around a launch. The default domain's name is empty.
#[derive(Clone, Debug)]
pub struct OpenRange {
    pub domain: String,
    pub name: String,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let regex =
            text.strip_prefix("regex:").map(Regex::new).transpose().map_err(|error| error.to_string())?;
        Ok(Self { text: text.into(), regex })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().map_or(self.text == name, |regex| regex.is_match(name))
    }
}

impl NameBase {
    pub const WORDS: [&str; 3] = ["function", "demangled", "mangled"];

    pub fn named(word: &str) -> Option<Self> {
        let index = Self::WORDS.iter().position(|known| known.eq_ignore_ascii_case(word))?;
        Some([Self::Function, Self::Demangled, Self::Mangled][index])
    }
}

impl RangeFilter {
    pub fn new(text: &str) -> Result<Self, String> {
        let (is_regex, rest) = text.strip_prefix("regex:").map_or((false, text), |rest| (true, rest));
        let (domain, ranges) = match &split(rest, '@')[..] {
            [ranges] => ("", *ranges),
            [domain, ranges] => (*domain, *ranges),
            _ => return Err(r"write an @ in a name as \@".into()),
        };
        // In an expression, brackets are a character class.
        let outermost = ranges.strip_prefix('[').filter(|_| !is_regex);
        let ranges = outermost.unwrap_or(ranges);
        let innermost = ranges.strip_suffix(']').filter(|rest| !is_regex && !rest.ends_with('\\'));
        let ranges = innermost.unwrap_or(ranges);
        let nested = outermost.or(innermost).is_some() || split(ranges, '/').len() > 1;
        let step = |name: &str| match name {
            "*" if nested => Ok(Step::AnyNumber),
            "+" if nested => Ok(Step::AnyOne),
            _ if is_regex => Pattern::new(&format!("regex:^(?:{name})$")).map(Step::Named),
            _ => Ok(Step::Named(Pattern { text: unescaped(name), regex: None })),
        };
        let names = split(ranges, if nested { '/' } else { ',' }).into_iter().filter(|name| !name.is_empty());
        let mut steps = names.map(step).collect::<Result<Vec<_>, _>>()?;
        if steps.is_empty() {
            return Err("expected a range's name, such as step/".into());
        }
        steps.splice(..0, (nested && outermost.is_none()).then_some(Step::AnyNumber));
        steps.extend((nested && innermost.is_none()).then_some(Step::AnyNumber));
        Ok(Self { text: text.into(), domain: unescaped(domain), nested, steps })
    }

    /// `pushed` are the launching thread's ranges, outermost first; `started` are the process's.
    pub fn matches<'a>(
        &self,
        pushed: &'a [OpenRange],
        started: impl Iterator<Item = &'a OpenRange> + Clone,
    ) -> bool {
        let name = |range: &'a OpenRange| (range.domain == self.domain).then_some(range.name.as_str());
        let fits = |step: &Step, name: &str| !matches!(step, Step::Named(pattern) if !pattern.matches(name));
        if !self.nested {
            let all = pushed.iter().chain(started).filter_map(name);
            return self.steps.iter().all(|step| all.clone().any(|name| fits(step, name)));
        }
        let stack: Vec<&str> = pushed.iter().filter_map(name).collect();
        // Whether the steps so far can account for exactly this many ranges.
        let mut reached: Vec<bool> = (0..=stack.len()).map(|count| count == 0).collect();
        for step in &self.steps {
            let first = reached.iter().position(|&reached| reached).unwrap_or(usize::MAX);
            let next = |count: usize| match step {
                Step::AnyNumber => count >= first,
                _ => count > 0 && reached[count - 1] && fits(step, stack[count - 1]),
            };
            reached = (0..=stack.len()).map(next).collect();
        }
        reached[stack.len()]
    }
}

/// Splits where no backslash comes before the separator.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut escaped = false;
    let splits = |c| {
        let was_escaped = std::mem::replace(&mut escaped, false);
        escaped = c == '\\' && !was_escaped;
        c == separator && !was_escaped
    };
    text.split(splits).collect()
}

fn unescaped(text: &str) -> String {
    text.split(r"\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join(r"\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_filter_follows_nesting_domains_and_escapes() {
        let range = |(domain, name): (&str, &str)| OpenRange { domain: domain.into(), name: name.into() };
        let pushed = [("", "epoch"), ("lib", "gemm"), ("", "step 3"), ("", "a/b")].map(range);
        let started = [range(("", "request"))];
        let matches = |text: &str| RangeFilter::new(text).unwrap().matches(&pushed, started.iter());
        let wanted = r"epoch/;epoch;epoch/step 3/;[epoch;a\/b];epoch/+/a\/b;epoch/*/a\/b;lib@gemm/;request,epoch;regex:step \d+/";
        wanted.split(';').for_each(|text| assert!(matches(text), "{text}"));
        let unwanted =
            r"step/;gemm/;request/;step 3/epoch/;[step 3;epoch];epoch/a\/b;request,other;regex:step/";
        unwanted.split(';').for_each(|text| assert!(!matches(text), "{text}"));
        for bad in ["", "/", "a@b@c", "regex:(/"] {
            assert!(RangeFilter::new(bad).is_err(), "{bad}");
        }
    }
}
