//! A comparison as text for a terminal, as Markdown and as JSON.

use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;
use warplight_core::text::{counted, duration, padded, with_commas, wrapped};

use super::{Change, Diff, Verdict};
use crate::analyze::model::Activity;
use crate::analyze::{quoted, telling};

/// A change of less than this share of the GPU time is not listed, unless all are asked for.
const MIN_SHARE: f64 = 0.001;
const MAX_ROWS: usize = 10;

/// Rows of figures, each ending in its subject.
struct Table {
    title: String,
    /// The first row is the headings.
    rows: Vec<Vec<String>>,
    /// Its subjects are users' names.
    has_names: bool,
    footer: Option<String>,
}

impl Verdict {
    fn word(self) -> &'static str {
        ["slower", "faster", "appeared", "vanished", "same"][self as usize]
    }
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

impl Change {
    fn cells(&self) -> Vec<String> {
        let (verdict, noise) = (self.verdict(), format!("±{}", duration(self.noise())));
        let noise =
            if matches!(verdict, Verdict::Appeared | Verdict::Vanished) { String::new() } else { noise };
        [&[verdict.word().to_owned()][..], &figures([self.before.value, self.after.value]), &[noise]].concat()
    }

    fn counts_in_words(&self) -> String {
        let [before, after] = self.counts.map(|count| with_commas((count * 10.0).round() / 10.0));
        if before == after { before } else { format!("{before} → {after}") }
    }

    fn json(&self) -> Map<String, Value> {
        let figures = [
            ("change", self.verdict().word().into()),
            ("before_ns", (self.before.value.round() as i64).into()),
            ("after_ns", (self.after.value.round() as i64).into()),
            ("percent", self.percent().map(|percent| (percent * 100.0).round() / 100.0).into()),
            ("noise_ns", (self.noise().round() as i64).into()),
        ];
        figures.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

impl Diff {
    pub fn headline(&self) -> String {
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
        let elapsed = sentence(self.subject(), &self.elapsed);
        if !self.has_gpus() {
            return format!("{elapsed} Neither run has GPU work.");
        }
        let busy = if self.step.is_some() { "GPU time a step" } else { "GPU time" };
        format!("{elapsed} {}", sentence(busy, &self.gpu_time))
    }

    fn basis(&self) -> String {
        let summed = if self.gpus.iter().any(|&gpus| gpus > 1) { ", summed over the GPUs" } else { "" };
        let Some(range) = &self.step else { return format!("Figures are for the whole runs{summed}.") };
        let [before, after] = self.steps.map(|(all, warm_up)| (all - warm_up) as u64);
        let (before, after) = (counted(before, "steady step", "steady steps"), with_commas(after));
        format!(
            "Figures are for one step of {}{summed}, from {before} before and {after} after.",
            quoted(range)
        )
    }

    fn tables(&self, all: bool) -> Vec<Table> {
        let headings = |more: &[&str]| {
            let first = ["", "Before", "After", "Change", "%", "Noise"];
            first.iter().chain(more).map(|&heading| heading.to_owned()).collect::<Vec<_>>()
        };
        let bare = |times, what: &str| {
            [&[String::new()][..], &figures(times), &[String::new(), what.into()]].concat()
        };
        let elapsed = match self.step {
            Some(_) => "Step time, median",
            None if self.has_gpus() => "Span, first work to last",
            None => "Span, first range to last",
        };
        let mut rows = vec![headings(&[""])];
        rows.push([self.elapsed.cells(), vec![elapsed.into()]].concat());
        rows.extend(self.has_gpus().then(|| [self.gpu_time.cells(), vec!["GPU time".into()]].concat()));
        let parts = Activity::ALL.into_iter().zip(self.parts).filter(|(_, times)| *times != [0.0; 2]);
        rows.extend(parts.map(|(it, times)| {
            bare(times, &format!("{}{}", if it == Activity::Idle { "" } else { "  " }, it.words()))
        }));
        if self.outside != [0.0; 2] {
            rows.push(bare(self.outside, "GPU time outside steady steps, in all"));
        }
        let mut tables = vec![Table { title: "Overall".into(), rows, has_names: false, footer: None }];
        let lists = [
            ("Kernels and copies", &self.kernels, &self.gpu_time),
            ("Ranges, by the GPU work that they launched", &self.ranges_on_gpu, &self.gpu_time),
            ("Ranges, by their time on the CPU", &self.ranges_on_cpu, &self.elapsed),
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
                [change.cells(), vec![change.counts_in_words(), name.clone()]].concat()
            };
            let rows = listed
                .first()
                .map(|_| headings(&["Count", "Name"]))
                .into_iter()
                .chain(listed.iter().map(row))
                .collect();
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

    pub fn text(&self, width: usize, all: bool) -> String {
        let mut lines = vec![wrapped("", &self.headline(), width), wrapped("", &self.basis(), width)];
        for table in self.tables(all) {
            lines.push(format!("\n{}", table.title));
            let columns = table.rows.first().map_or(0, |headings| headings.len() - 1);
            let widths: Vec<usize> = (0..columns)
                .map(|it| table.rows.iter().map(|row| row[it].width()).max().unwrap_or(0))
                .collect();
            let room = width.saturating_sub(widths.iter().map(|width| width + 2).sum::<usize>() + 2).max(40);
            for row in &table.rows {
                let mut line = format!("  {}", padded(&row[0], widths[0]));
                line.extend(
                    row.iter().zip(&widths).skip(1).map(|(cell, &width)| format!("  {cell:>width$}")),
                );
                lines.push(format!("{line}  {}", telling(&row[columns], room)).trim_end().to_owned());
            }
            lines.extend(table.footer.map(|footer| format!("  {footer}")));
        }
        lines.extend(self.notes.first().map(|_| String::new()));
        lines.extend(self.notes.iter().map(|note| wrapped("note: ", note, width)));
        lines.join("\n") + "\n"
    }

    /// Users' names stand only in code spans, where nothing is a link, a mention or a tag.
    pub fn markdown(&self, all: bool) -> String {
        let mut lines = vec![format!("**{}**\n\n{}", self.headline(), self.basis())];
        for table in self.tables(all) {
            lines.push(format!("\n### {}\n", table.title));
            for (place, row) in table.rows.iter().enumerate() {
                let Some((subject, cells)) = row.split_last() else { continue };
                let subject = match table.has_names && place > 0 {
                    // With a backslash of its own before it, a bar would end the cell in some readers.
                    true => format!(
                        "` {} `",
                        telling(subject, 90).replace('`', "'").replace("\\|", "\\ |").replace('|', "\\|")
                    ),
                    false => subject.replace("  ", "· "),
                };
                lines.push(format!("| {subject} | {} |", cells.join(" | ")));
                lines.extend((place == 0).then(|| format!("|---|---|{}", "--:|".repeat(cells.len() - 1))));
            }
            lines.extend(
                table
                    .footer
                    .map(|footer| format!("{}{footer}", if table.rows.is_empty() { "" } else { "\n" })),
            );
        }
        lines.extend(self.notes.iter().map(|note| format!("\n> {note}")));
        lines.join("\n") + "\n"
    }

    pub fn json(&self) -> String {
        let rows = |changes: &[(String, Change)]| {
            let row = |(name, change): &(String, Change)| {
                let counts = [
                    ("before_count".into(), change.counts[0].into()),
                    ("after_count".into(), change.counts[1].into()),
                ];
                Value::Object(
                    [("name".into(), name.as_str().into())]
                        .into_iter()
                        .chain(change.json())
                        .chain(counts)
                        .collect(),
                )
            };
            changes.iter().map(row).collect::<Value>()
        };
        let run = |run: usize| {
            let parts = Activity::ALL
                .into_iter()
                .zip(self.parts)
                .map(|(it, times)| (it.key().into(), (times[run].round() as i64).into()));
            json!({
                "gpus": self.gpus[run],
                "steps": self.steps[run].0,
                "warm_up": self.steps[run].1,
                "breakdown": parts.collect::<Map<_, _>>(),
                "outside_steps_ns": self.outside[run] as i64,
            })
        };
        crate::render::pretty(&json!({
            "per": if self.step.is_some() { "step" } else { "run" },
            "step_range": self.step,
            "before": run(0),
            "after": run(1),
            "gpu_time": self.gpu_time.json(),
            "elapsed": self.elapsed.json(),
            "kernels": rows(&self.kernels),
            "ranges_gpu": rows(&self.ranges_on_gpu),
            "ranges_cpu": rows(&self.ranges_on_cpu),
            "notes": self.notes,
        }))
    }
}
