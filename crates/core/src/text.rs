//! Users' text and plain numbers, made fit for a terminal or a spreadsheet.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Characters that move the cursor, change the terminal or reorder what is shown.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, keep: impl Fn(char) -> bool) -> Cow<'_, str> {
    let needs_escape = |c| is_active(c) && !keep(c);
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars()
        .map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// One inert line.
pub fn for_terminal(text: &str) -> Cow<'_, str> {
    escaped(text, |_| false)
}

/// Inert text that keeps its line breaks.
pub fn for_terminal_lines(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c == '\n')
}

/// A cell that no spreadsheet takes for a formula, and that is safe to print as well.
pub fn for_spreadsheet(text: &str) -> Cow<'_, str> {
    let text = escaped(text, |c| c == '\n' || c == '\t');
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

/// An inert line of at most `width` columns. A C++ name first loses its parameters, then its
/// template arguments from the inside out, then its namespaces; only then is it cut.
pub fn shortened(name: &str, width: usize) -> String {
    let whole = for_terminal(name);
    if whole.width() <= width {
        return whole.into_owned();
    }
    let mut name = whole.replace("(anonymous namespace)::", "");
    if name.ends_with(')') && name.contains(['<', ':']) || name.starts_with("void ") {
        let function = without_parameters(name.strip_prefix("void ").unwrap_or(&name));
        let bare = without_namespaces(function);
        let forms = [(function, usize::MAX), (&bare, usize::MAX), (&bare, 3), (&bare, 2), (&bare, 1)];
        let fitting =
            forms.iter().map(|(form, depth)| to_depth(form, *depth)).find(|form| form.width() <= width);
        name = fitting.unwrap_or_else(|| to_depth(&bare, 1));
    }
    if name.width() <= width {
        return name;
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    name.chars().take_while(fits).chain(['…']).collect()
}

pub fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let opens_last = |&(_, c): &(usize, char)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    };
    let opening = name.char_indices().rev().find(opens_last).filter(|_| name.ends_with(')'));
    opening.map_or(name, |(index, _)| &name[..index])
}

fn without_namespaces(name: &str) -> String {
    let mut parts = name.split("::").peekable();
    let mut bare = String::new();
    while let Some(part) = parts.next() {
        let kept = if parts.peek().is_some() {
            part.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')
        } else {
            part
        };
        bare.push_str(kept);
        // What follows a template or a function is a member, and needs its owner.
        if parts.peek().is_some() && kept.len() == part.len() {
            bare.push_str("::");
        }
    }
    bare
}

/// Replaces the template arguments nested deeper than `limit` with an ellipsis.
fn to_depth(name: &str, limit: usize) -> String {
    let (mut depth, mut short) = (0_usize, String::new());
    for c in name.chars() {
        depth = depth.saturating_sub((c == '>').into());
        if depth <= limit {
            short.push(c);
            if c == '<' && depth == limit {
                short.push('…');
            }
        }
        depth += usize::from(c == '<');
    }
    short
}

/// Puts commas between the thousands of a number.
pub fn with_commas(number: impl ToString) -> String {
    let mut text = number.to_string();
    let (first, point) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    for place in (first + 1..point.saturating_sub(2)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// A share from 0 to 1. It has a decimal where rounding would hide something.
pub fn percent(share: f64) -> String {
    let places = usize::from(share < 0.0995 || (0.99..0.9995).contains(&share));
    format!("{:.places$}%", 100.0 * share)
}

/// Inert lines of about `width` columns, the first after `lead` and the others indented as far.
/// A number stays with the word after it.
pub fn wrapped(lead: &str, words: &str, width: usize) -> String {
    let (mut lines, mut used, words) = (lead.to_owned(), lead.width(), for_terminal(words));
    let is_number =
        |word: &str| word.trim_start_matches('(').trim_end().parse::<f64>().is_ok() && !word.ends_with(". ");
    let words: Vec<&str> = words.split_inclusive(' ').collect();
    for word in words.chunk_by(|word, _| is_number(word)).map(<[&str]>::concat) {
        if used > lead.width() && used + word.trim_end().width() > width {
            lines.truncate(lines.trim_end().len());
            lines += &format!("\n{}", " ".repeat(lead.width()));
            used = lead.width();
        }
        used += word.width();
        lines += &word;
    }
    lines
}

/// A count and its noun, given in the singular and the plural.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", with_commas(count), if count == 1 { one } else { many })
}

/// A time to about three figures.
pub fn duration(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    scaled(nanoseconds, &units).unwrap_or_else(|| format!("{nanoseconds:.0} ns"))
}

/// A size to about three figures.
pub fn bytes(size: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    scaled(size, &units).unwrap_or_else(|| format!("{size:.0} bytes"))
}

/// In the first unit that is not too large.
pub fn scaled(value: f64, units: &[(f64, &str)]) -> Option<String> {
    let (scale, unit) = units.iter().find(|(scale, _)| value.abs() >= scale * 0.9995)?;
    let value = value / scale;
    let places = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    Some(format!("{value:.places$} {unit}"))
}

/// As [`duration`], and from two minutes on in minutes, hours and days.
pub fn long_duration(nanoseconds: i64) -> String {
    match nanoseconds / 1_000_000_000 {
        ..120 => duration(nanoseconds.max(0) as f64),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn flop_rate(per_second: f64) -> String {
    let units = [(1e15, "PFLOP/s"), (1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s")];
    scaled(per_second, &units).unwrap_or_else(|| format!("{per_second:.0} FLOP/s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_drive_a_terminal_or_a_spreadsheet() {
        assert_eq!(for_terminal("a\u{1b}[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        assert_eq!(for_spreadsheet("=1+1"), "'=1+1");
        assert_eq!(for_spreadsheet("\t@x"), "'\t@x");
        assert_eq!(for_spreadsheet(":a-b"), ":a-b");
    }

    #[test]
    fn a_template_gives_up_its_least_telling_parts_first() {
        let name = "void at::native::elementwise_kernel<4, at::native::AddFunctor<float>, std::array<char*, 3> >(int, float)";
        assert_eq!(shortened(name, 200), name);
        assert_eq!(shortened(name, 70), "elementwise_kernel<4, AddFunctor<float>, array<char*, 3> >");
        assert_eq!(shortened(name, 50), "elementwise_kernel<4, AddFunctor<…>, array<…> >");
        assert_eq!(shortened(name, 30), "elementwise_kernel<4, AddFunc…");
        assert_eq!(shortened("漢字漢字漢字", 6), "漢字…");
    }

    #[test]
    fn numbers_read_as_people_write_them() {
        assert_eq!(
            [with_commas(999), with_commas(-123_456), with_commas("1234567.891")],
            ["999", "-123,456", "1,234,567.891"]
        );
        assert_eq!([12.0, 999.6, 45_678.0, 3.2e11].map(duration), ["12 ns", "1.00 µs", "45.7 µs", "320 s"]);
    }
}
