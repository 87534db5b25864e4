//! A comparison for people: in a terminal, and as Markdown.

use warplight_analysis::analyze::model::Activity;
use warplight_analysis::analyze::{shortened_kernel, step_name};
use warplight_analysis::diff::{Change, Diff, Verdict};
use warplight_core::text::{bytes, counted, duration, with_commas, wrapped};

use super::word;
use crate::grid::{Align, Grid};

/// A change of less than this share of the GPU time is not listed, unless all are asked for.
const MIN_SHARE: f64 = 0.001;
const MAX_ROWS: usize = 10;
const MIN_NAME_WIDTH: usize = 40;

/// Rows of figures, each ending in its subject.
struct Table {
    title: String,
    /// The first row is the headings.
    rows: Vec<Vec<String>>,
    /// Its subjects are users' names.
    has_names: bool,
    footer: Option<String>,
}

fn time(nanoseconds: f64) -> String {
    if nanoseconds == 0.0 { "-".into() } else { duration(nanoseconds) }
}

/// The two times, their difference and its percentage.
fn figures([before, after]: [f64; 2]) -> [String; 4] {
    let sign = if after > before { "+" } else { "" };
    let percent = if before > 0.0 && after > 0.0 {
        format!("{:+.1}%", 100.0 * (after - before) / before)
    } else {
        String::new()
    };
    [time(before), time(after), format!("{sign}{}", time(after - before)), percent]
}

fn cells(change: &Change) -> Vec<String> {
    let (verdict, noise) = (change.verdict(), format!("±{}", duration(change.noise())));
    let noise = if matches!(verdict, Verdict::Appeared | Verdict::Vanished) { String::new() } else { noise };
    [&[word(verdict).to_owned()][..], &figures([change.before.value, change.after.value]), &[noise]].concat()
}

fn counts_in_words(change: &Change) -> String {
    let [before, after] = change.counts.map(|count| with_commas((count * 10.0).round() / 10.0));
    if before == after { before } else { format!("{before} → {after}") }
}

fn headline(diff: &Diff) -> String {
    let sentence = |what: &str, change: &Change| {
        let [before, after, _, percent] = figures([change.before.value, change.after.value]);
        let verb = match change.verdict() {
            Verdict::Same => {
                return format!("{what} is the same within noise ({before} to {after}, {percent}).");
            }
            _ if percent.is_empty() => return format!("{what} went from {before} to {after}."),
            Verdict::Faster => "fell",
            _ => "rose",
        };
        format!("{what} {verb} by {} ({before} to {after}).", percent.trim_start_matches(['+', '-']))
    };
    let elapsed = sentence(diff.subject(), &diff.elapsed);
    if !diff.has_gpus() {
        return format!("{elapsed} Neither run has GPU work.");
    }
    let busy = if diff.step.is_some() { "GPU time a step" } else { "GPU time" };
    format!("{elapsed} {}", sentence(busy, &diff.gpu_time))
}

fn basis(diff: &Diff) -> String {
    let summed = if diff.gpus.iter().any(|&gpus| gpus > 1) { ", summed over the GPUs" } else { "" };
    let Some(range) = &diff.step else { return format!("Figures are for the whole runs{summed}.") };
    let [before, after] = diff.steps.map(|(all, warm_up)| (all - warm_up) as u64);
    let (before, after) = (counted(before, "steady step", "steady steps"), with_commas(after));
    format!(
        "Figures are for one step of {}{summed}, from {before} before and {after} after.",
        step_name(range)
    )
}

fn tables(diff: &Diff, all: bool) -> Vec<Table> {
    let headings = |more: &[&str]| {
        let first = ["", "Before", "After", "Change", "%", "Noise"];
        first.iter().chain(more).map(|&heading| heading.to_owned()).collect::<Vec<_>>()
    };
    let bare =
        |times, what: &str| [&[String::new()][..], &figures(times), &[String::new(), what.into()]].concat();
    let elapsed = match diff.step {
        Some(_) => "Step time, median",
        None if diff.has_gpus() => "Span, first work to last",
        None => "Span, first range to last",
    };
    let mut rows = vec![headings(&[""])];
    rows.push([cells(&diff.elapsed), vec![elapsed.into()]].concat());
    rows.extend(diff.has_gpus().then(|| [cells(&diff.gpu_time), vec!["GPU time".into()]].concat()));
    let parts = Activity::ALL.into_iter().zip(diff.parts).filter(|(_, times)| *times != [0.0; 2]);
    rows.extend(parts.map(|(it, times)| {
        bare(times, &format!("{}{}", if it == Activity::Idle { "" } else { "  " }, it.words()))
    }));
    if diff.outside != [0.0; 2] {
        rows.push(bare(diff.outside, "GPU time outside steady steps, in all"));
    }
    if let Some(([before, after], percent)) = diff.memory.zip(diff.memory_percent()) {
        let size = |size: i64| bytes(size as f64);
        let change =
            format!("{}{}", if after > before { "+" } else { "" }, size(after.saturating_sub(before)));
        let percent = if percent.is_finite() { format!("{percent:+.1}%") } else { String::new() };
        rows.push(vec![
            String::new(),
            size(before),
            size(after),
            change,
            percent,
            String::new(),
            "GPU memory at its peak".into(),
        ]);
    }
    let mut tables = vec![Table { title: "Overall".into(), rows, has_names: false, footer: None }];
    let lists = [
        ("Kernels and copies", &diff.kernels, &diff.gpu_time),
        ("Your lines, by the GPU work that they launched", &diff.lines_on_gpu, &diff.gpu_time),
        ("Your lines, by their time in the launching threads", &diff.lines_on_cpu, &diff.elapsed),
        ("Ranges, by the GPU work that they launched", &diff.ranges_on_gpu, &diff.gpu_time),
        ("Ranges, by their time on the CPU", &diff.ranges_on_cpu, &diff.elapsed),
    ];
    for (title, changes, scale) in lists.into_iter().filter(|(_, changes, _)| !changes.is_empty()) {
        let changed = || changes.iter().filter(|(_, change)| change.verdict() != Verdict::Same);
        let matters = |change: &Change| change.difference().abs() >= MIN_SHARE * scale.before.value;
        let listed: Vec<_> = if all {
            changes.iter().collect()
        } else {
            changed().filter(|it| matters(&it.1)).take(MAX_ROWS).collect()
        };
        let row = |(name, change): &&(String, Change)| {
            [cells(change), vec![counts_in_words(change), name.clone()]].concat()
        };
        let mut rows: Vec<Vec<String>> = listed.iter().map(row).collect();
        if !rows.is_empty() {
            rows.insert(0, headings(&["Count", "Name"]));
        }
        let (same, smaller) =
            (changes.len() - changed().count(), changed().count().saturating_sub(listed.len()));
        let rest = [
            (smaller, "smaller change is not listed", "smaller changes are not listed"),
            (same, "name is the same within noise", "names are the same within noise"),
        ];
        let rest: Vec<String> = rest
            .iter()
            .filter(|it| it.0 > 0)
            .map(|&(count, one, many)| counted(count as u64, one, many))
            .collect();
        let footer = (!all && !rest.is_empty()).then(|| rest.join(", and ") + ".");
        tables.push(Table { title: title.into(), rows, has_names: true, footer });
    }
    tables
}

pub fn text(diff: &Diff, width: usize, all: bool) -> String {
    let mut lines = vec![wrapped("", &headline(diff), width), wrapped("", &basis(diff), width)];
    for table in tables(diff, all) {
        lines.push(format!("\n{}", table.title));
        let subject = table.rows.first().map_or(1, |headings| headings.len() - 1);
        let align = |column| if column == 0 || column == subject { Align::Left } else { Align::Right };
        let mut grid = Grid::new(2, (0..=subject).map(|column| (align(column), 0)));
        table.rows.iter().for_each(|row| grid.fit(&row[..subject]));
        let room = grid.room_for(subject, width).max(MIN_NAME_WIDTH);
        for mut row in table.rows {
            row[subject] = shortened_kernel(&row[subject], room);
            lines.push(grid.line(&row));
        }
        lines.extend(table.footer.map(|footer| format!("  {footer}")));
    }
    if !diff.notes.is_empty() {
        lines.push(String::new());
    }
    lines.extend(diff.notes.iter().map(|note| wrapped("note: ", note, width)));
    lines.join("\n") + "\n"
}

/// Users' names stand only in code spans, where nothing is a link, a mention or a tag.
pub fn markdown(diff: &Diff, all: bool) -> String {
    let mut lines = vec![format!("**{}**\n\n{}", headline(diff), basis(diff))];
    for table in tables(diff, all) {
        lines.push(format!("\n### {}\n", table.title));
        for (place, row) in table.rows.iter().enumerate() {
            let Some((subject, cells)) = row.split_last() else { continue };
            let subject = match table.has_names && place > 0 {
                // With a backslash of its own before it, a bar would end the cell in some readers.
                true => format!(
                    "` {} `",
                    shortened_kernel(subject, 90)
                        .replace('`', "'")
                        .replace("\\|", "\\ |")
                        .replace('|', "\\|")
                ),
                false => subject.replace("  ", "· "),
            };
            lines.push(format!("| {subject} | {} |", cells.join(" | ")));
            lines.extend((place == 0).then(|| format!("|---|---|{}", "--:|".repeat(cells.len() - 1))));
        }
        lines.extend(
            table.footer.map(|footer| format!("{}{footer}", if table.rows.is_empty() { "" } else { "\n" })),
        );
    }
    lines.extend(diff.notes.iter().map(|note| format!("\n> {note}")));
    lines.join("\n") + "\n"
}
