//! One pass over a log of any size, in fixed memory, noting where each sign shows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use super::cupti_codes::CodeReader;
use super::signs::{BEFORE_DCGM_CODE, NOISE, PATTERNS, START, Sign};

/// A longer line is read in pieces, which overlap so that no sign is cut in two.
const PIECE: u64 = 1 << 16;
const OVERLAP: usize = 1 << 10;
/// How much of a line is quoted before its sign, and in all.
const LEAD: usize = 80;
const QUOTE: usize = 220;
const AUTOMATON_BYTES: usize = 32 << 20;
const COLOUR: &str = r"\x1b(?:\[[0-9;?]*[a-z]|\(B)";

/// Text copied from a web page has these for spaces.
const NO_BREAK_SPACE: &str = r"\xc2\xa0";

/// Where a sign first showed.
pub struct Sighting {
    /// Such as `line 7: ...`.
    pub evidence: String,
    pub value: Option<String>,
    /// The place of its latest showing, for telling what came after what.
    pub last: u64,
}

fn expanded(pattern: &str) -> String {
    pattern.replace(' ', r"\s+").replace("<start>", START).replace("<dcgm>", BEFORE_DCGM_CODE)
}

pub fn compiled(pattern: &str) -> Regex {
    RegexBuilder::new(&expanded(pattern))
        .unicode(false)
        .case_insensitive(true)
        .build()
        .expect("a valid pattern")
}

struct Scanner {
    all: RegexSet,
    each: Vec<OnceLock<Regex>>,
    colour: Regex,
    no_break_space: Regex,
    noise: Regex,
    codes: OnceLock<CodeReader>,
    /// The latest line that said that CUPTI failed, and gave no code.
    cupti_failed_at: Option<u64>,
    seen: BTreeMap<Sign, Sighting>,
    place: u64,
}

pub fn scan(mut source: impl BufRead, mut progress: impl FnMut(u64)) -> io::Result<BTreeMap<Sign, Sighting>> {
    let mut all = RegexSetBuilder::new(PATTERNS.iter().map(|(_, pattern)| expanded(pattern)));
    let mut scanner = Scanner {
        all: all
            .unicode(false)
            .case_insensitive(true)
            .dfa_size_limit(AUTOMATON_BYTES)
            .build()
            .expect("valid patterns"),
        each: PATTERNS.iter().map(|_| OnceLock::new()).collect(),
        colour: compiled(COLOUR),
        no_break_space: compiled(NO_BREAK_SPACE),
        noise: compiled(NOISE),
        codes: OnceLock::new(),
        cupti_failed_at: None,
        seen: BTreeMap::new(),
        place: 0,
    };
    let (mut piece, mut number, mut done) = (Vec::new(), 1, 0);
    loop {
        let count = source.by_ref().take(PIECE).read_until(b'\n', &mut piece)? as u64;
        if count == 0 {
            return Ok(scanner.seen);
        }
        // Progress bars redraw themselves after a carriage return.
        let text = piece.strip_suffix(b"\n");
        text.unwrap_or(&piece).split(|&byte| byte == b'\r').for_each(|line| scanner.line(line, number));
        if text.is_some() {
            piece.clear();
            number += 1;
        } else {
            piece.drain(..piece.len().saturating_sub(OVERLAP));
        }
        if (done + count) >> 20 != done >> 20 {
            progress(done + count);
        }
        done += count;
    }
}

impl Scanner {
    fn line(&mut self, line: &[u8], number: u64) {
        let line = if line.contains(&0x1b) { self.colour.replace_all(line, b"") } else { line.into() };
        let line =
            if line.is_ascii() { Cow::from(&*line) } else { self.no_break_space.replace_all(&line, b" ") };
        // One blank line may come between a failure and its code.
        let follows_failure = self.cupti_failed_at.is_some_and(|failed_at| number - failed_at <= 2);
        if !follows_failure && !self.all.is_match(&line) {
            return;
        }
        let line: Cow<[u8]> = self.noise.replace_all(&line, b" ");
        self.place += 1;
        let matches = self.all.matches(&line);
        for index in &matches {
            let (sign, pattern) = PATTERNS[index];
            let first_sighting = || {
                let groups = self.each[index].get_or_init(|| compiled(pattern)).captures(&line);
                let mut groups = groups.iter().flat_map(|groups| groups.iter().flatten());
                let evidence = quote(&line, groups.next().map_or(0, |whole| whole.start()), number);
                let value = groups.next().map(|group| String::from_utf8_lossy(group.as_bytes()).into_owned());
                Sighting { evidence, value, last: 0 }
            };
            self.seen.entry(sign).or_insert_with(first_sighting).last = self.place;
        }
        let shows = |sign: Sign| matches.matched(sign as usize);
        if (shows(Sign::Cupti) || follows_failure) && !shows(Sign::CuptiError) {
            self.read_cupti_code(&line, number, follows_failure);
        }
    }

    /// Notes the signs of a CUPTI error that the line gives as a number.
    fn read_cupti_code(&mut self, line: &[u8], number: u64, follows_failure: bool) {
        let codes = self.codes.get_or_init(CodeReader::new);
        let Some((name, at)) = codes.error_in(line, follows_failure) else {
            if codes.reports_failure(line) {
                self.cupti_failed_at = Some(number);
            }
            return;
        };
        self.cupti_failed_at = None;
        for index in self.all.matches(&self.noise.replace_all(name.as_bytes(), b" ")) {
            let first_sighting = || Sighting {
                evidence: format!("{} ({name})", quote(line, at, number)),
                value: None,
                last: 0,
            };
            self.seen.entry(PATTERNS[index].0).or_insert_with(first_sighting).last = self.place;
        }
    }
}

fn quote(line: &[u8], sign_at: usize, number: u64) -> String {
    let start = if line.len() <= QUOTE { 0 } else { sign_at.saturating_sub(LEAD) };
    let end = line.len().min(start + QUOTE);
    let text = String::from_utf8_lossy(&line[start..end]);
    let words: Vec<&str> = text.split_whitespace().collect();
    let cut = |is_cut: bool| if is_cut { "…" } else { "" };
    format!("line {number}: {}{}{}", cut(start > 0), words.join(" "), cut(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sign_matches_its_own_example() {
        for &(sign, pattern) in PATTERNS {
            assert!(compiled(pattern).is_match(sign.described().trim_matches('`').as_bytes()), "{sign:?}");
        }
    }

    #[test]
    fn a_sign_is_found_wherever_a_long_line_is_cut() {
        for padding in PIECE as usize - 20..PIECE as usize + 2 {
            let log = format!("first\n{} ERR_NVGPUCTRPERM {}", "x".repeat(padding), "y".repeat(5000));
            let evidence = &scan(log.as_bytes(), |_| {}).unwrap()[&Sign::Denied].evidence;
            assert!(evidence.starts_with("line 2: …x") && evidence.len() < 300, "{evidence}");
        }
    }
}
