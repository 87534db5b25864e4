//! The sortable tables.

use std::fmt::{self, Formatter};

use warplight_core::text::{duration, percent, with_commas};

use super::super::model::Analysis;
use super::super::names::telling;
use super::{Escaped, label};

const MAX_ROWS: usize = 200;
/// How much of a name shows when it is pointed at.
const WHOLE_NAME: usize = 300;

/// What it sorts by, and what it shows.
pub type Cell = (f64, String);

pub fn time(nanoseconds: f64) -> Cell {
    (nanoseconds, if nanoseconds > 0.0 { duration(nanoseconds) } else { "–".into() })
}

pub fn count(count: u64) -> Cell {
    (count as f64, with_commas(count))
}

pub fn share(share: f64) -> Cell {
    (
        share,
        format!(
            "<span class=\"meter\"><i style=\"width:{:.0}%\"></i></span>{}",
            100.0 * share.min(1.0),
            percent(share)
        ),
    )
}

/// The first heading is that of the names.
pub fn table<'a>(
    headings: &[&str],
    rows: impl Iterator<Item = (&'a str, Vec<Cell>)>,
    out: &mut Formatter<'_>,
) -> fmt::Result {
    write!(out, "<div class=\"scroll\"><table><thead><tr>")?;
    headings.iter().try_for_each(|heading| write!(out, "<th><button>{heading}</button></th>"))?;
    writeln!(out, "</tr></thead><tbody>")?;
    for (name, cells) in rows {
        write!(out, "<tr><td title=\"{}\">{}</td>", Escaped(name, WHOLE_NAME), label(&telling(name, 90)))?;
        cells
            .iter()
            .try_for_each(|(value, shown)| write!(out, "<td data-value=\"{value:.5e}\">{shown}</td>"))?;
        writeln!(out, "</tr>")?;
    }
    write!(out, "</tbody></table></div>")
}

fn section<'a>(
    (id, title, hint): (&str, &str, &str),
    headings: &[&str],
    rows: impl ExactSizeIterator<Item = (&'a str, Vec<Cell>)>,
    out: &mut Formatter<'_>,
) -> fmt::Result {
    if rows.len() == 0 {
        return Ok(());
    }
    write!(
        out,
        "<section id=\"{id}\"><h2>{title}<input type=\"search\" placeholder=\"Filter\" aria-label=\"Filter\"></h2>"
    )?;
    let cut = format!(" These are the {MAX_ROWS} largest of {}.", with_commas(rows.len()));
    write!(out, "<p class=\"hint\">{hint}{}</p>", if rows.len() > MAX_ROWS { &cut } else { "" })?;
    table(headings, rows.take(MAX_ROWS), out)?;
    writeln!(out, "</section>")
}

pub fn kernels(analysis: &Analysis, out: &mut Formatter<'_>) -> fmt::Result {
    let (kernels, title, hint) = match &analysis.kernels[..] {
        [] => (
            &analysis.counted[..],
            "Counted kernels",
            "Times are from the counters. Click a heading to sort.",
        ),
        all => (all, "Kernels and copies", "Over the whole span and all GPUs. Click a heading to sort."),
    };
    let all: f64 = kernels.iter().map(|(_, row)| row.time.whole.value).sum();
    let rows = kernels.iter().map(|(name, row)| {
        let (total, launches) = (row.time.whole.value, row.time.count);
        let mean = time(total / launches as f64);
        (
            name.as_str(),
            vec![
                share(total / all.max(1.0)),
                time(total),
                count(launches),
                mean,
                time(row.time.longest as f64),
            ],
        )
    });
    section(("kernels", title, hint), &["Name", "Share", "Total", "Count", "Mean", "Longest"], rows, out)
}

pub fn ranges(analysis: &Analysis, out: &mut Formatter<'_>) -> fmt::Result {
    let rows = analysis.ranges.iter().map(|(name, row)| {
        let (total, instances) = (row.cpu.whole.value, row.cpu.count);
        let mean = time(total / instances.max(1) as f64);
        (name.as_str(), vec![time(total), count(instances), mean, time(row.gpu.whole.value), time(row.idle)])
    });
    let hint = "Times include nested ranges. The last column does not: it is idle time while this was the innermost phase.";
    section(
        ("ranges", "Ranges", hint),
        &["Name", "On the CPU", "Count", "Mean", "GPU work launched", "GPU kept waiting"],
        rows,
        out,
    )
}
