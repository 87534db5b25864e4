//! The sortable tables.

use askama::Template;
use warplight_analysis::analyze::model::Analysis;
use warplight_analysis::analyze::shortened_kernel;
use warplight_core::kernel_classes::KernelKind;
use warplight_core::text::{duration, percent, with_commas};

use super::Section;
use super::text::{inert, label};

const MAX_ROWS: usize = 200;
const NAME_WIDTH: usize = 90;
/// How much of a name shows when it is pointed at.
const WHOLE_NAME: usize = 300;

#[derive(Template)]
#[template(path = "table_section.html")]
struct TableSection {
    id: &'static str,
    title: &'static str,
    hint: String,
    table: Table,
    /// How many rows there are, if the table does not have them all.
    cut_from: Option<String>,
}

pub struct Table {
    /// The first is that of the names.
    pub headings: &'static [&'static str],
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    pub whole_name: String,
    pub cells: Vec<Cell>,
}

impl Row {
    pub fn new(name: &str, cells: Vec<Cell>) -> Self {
        Self { name: label(&shortened_kernel(name, NAME_WIDTH)), whole_name: inert(name, WHOLE_NAME), cells }
    }
}

pub struct Cell {
    /// What it sorts by.
    pub value: f64,
    pub text: String,
    /// The width of a bar before the text, in percent.
    pub meter: Option<f64>,
}

impl Cell {
    pub fn new(value: f64, text: String) -> Self {
        Self { value, text, meter: None }
    }

    pub fn time(nanoseconds: f64) -> Self {
        Self::new(nanoseconds, if nanoseconds > 0.0 { duration(nanoseconds) } else { "–".into() })
    }

    pub fn count(count: u64) -> Self {
        Self::new(count as f64, with_commas(count))
    }

    pub fn share(share: f64) -> Self {
        Self { value: share, text: percent(share), meter: Some(100.0 * share.min(1.0)) }
    }
}

fn cut_from(rows: usize) -> Option<String> {
    (rows > MAX_ROWS).then(|| with_commas(rows))
}

pub fn kernels(analysis: &Analysis) -> Option<Section> {
    let (kernels, title, hint) = match (&analysis.kernels[..], &analysis.counted[..]) {
        ([], []) => return None,
        ([], counted) => {
            (counted, "Counted kernels", "Times are from the counters. Click a heading to sort.")
        }
        (all, _) => (all, "Kernels and copies", "Over the whole span and all GPUs. Click a heading to sort."),
    };
    let all: f64 = kernels.iter().map(|(_, row)| row.time.whole.value).sum();
    let rows = kernels.iter().take(MAX_ROWS).map(|(name, row)| {
        let total = row.time.whole.value;
        let cells = vec![
            Cell::share(total / all.max(1.0)),
            Cell::time(total),
            Cell::count(row.time.count),
            Cell::time(total / row.time.count as f64),
            Cell::time(row.time.longest as f64),
        ];
        Row::new(name, cells)
    });
    let table =
        Table { headings: &["Name", "Share", "Total", "Count", "Mean", "Longest"], rows: rows.collect() };
    Some(Section::of(TableSection {
        id: "kernels",
        title,
        hint: hint.into(),
        table,
        cut_from: cut_from(kernels.len()),
    }))
}

pub fn kinds(analysis: &Analysis) -> Option<Section> {
    let gpu = analysis.busiest_gpu()?;
    let row = |&(kind, time): &(KernelKind, f64)| {
        Row::new(kind.name(), vec![Cell::share(time / gpu.worth.kernel_ns()), Cell::time(time)])
    };
    Some(Section::of(TableSection {
        id: "kinds",
        title: "What the kernels did",
        hint: format!(
            "On {}, in the steady state. {}",
            gpu.label,
            gpu.worth.in_words(gpu.steady.recorded() as f64)
        ),
        table: Table {
            headings: &["Kind", "Share", "Total"],
            rows: gpu.worth.by_kind.iter().map(row).collect(),
        },
        cut_from: None,
    }))
}

pub fn ranges(analysis: &Analysis) -> Option<Section> {
    if analysis.ranges.is_empty() {
        return None;
    }
    let rows = analysis.ranges.iter().take(MAX_ROWS).map(|(name, row)| {
        let total = row.cpu.whole.value;
        let cells = vec![
            Cell::time(total),
            Cell::count(row.cpu.count),
            Cell::time(total / row.cpu.count.max(1) as f64),
            Cell::time(row.gpu.whole.value),
            Cell::time(row.idle),
        ];
        Row::new(name, cells)
    });
    let headings = &["Name", "On the CPU", "Count", "Mean", "GPU work launched", "GPU kept waiting"];
    Some(Section::of(TableSection {
        id: "ranges",
        title: "Ranges",
        hint: "Times include nested ranges. The last column does not: it is idle time while this was the innermost phase.".into(),
        table: Table { headings, rows: rows.collect() },
        cut_from: cut_from(analysis.ranges.len()),
    }))
}
