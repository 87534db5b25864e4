//! The sortable tables.

use askama::Template;
use warplight_analysis::analyze::model::{Activity, Analysis};
use warplight_analysis::analyze::shortened_kernel;
use warplight_analysis::summaries::{collectives, operators};
use warplight_core::text::{bytes, counted, duration, flop_rate, percent, with_commas};
use warplight_report::{Report, Result};

use super::Section;
use super::text::{NameBudget, label};

const MAX_KERNELS: usize = 600;
const MAX_GPUS: usize = 1024;
const MAX_ROWS: usize = 200;
const NAME_WIDTH: usize = 90;
/// For all the tables together. Rows that come later keep only their short names.
const WHOLE_NAME_BYTES: usize = 900_000;

#[derive(Template)]
#[template(path = "table_section.html")]
struct TableSection<'a> {
    id: &'static str,
    title: &'static str,
    hint: &'a str,
    table: Table,
    count: String,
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
    /// Set if `name` is shorter.
    pub whole_name: Option<String>,
    pub cells: Vec<Cell>,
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

    fn if_known(value: Option<f64>, words: impl Fn(f64) -> String) -> Self {
        Self::new(value.unwrap_or(0.0), value.map_or("–".into(), words))
    }

    pub fn time(nanoseconds: f64) -> Self {
        Self::if_known((nanoseconds > 0.0).then_some(nanoseconds), duration)
    }

    pub fn count(count: u64) -> Self {
        Self::new(count as f64, with_commas(count))
    }

    pub fn share(share: f64) -> Self {
        Self { value: share, text: percent(share), meter: Some(100.0 * share.min(1.0)) }
    }

    fn bandwidth(gigabytes_per_second: Option<f64>) -> Self {
        Self::if_known(gigabytes_per_second, |rate| format!("{}/s", bytes(rate * 1e9)))
    }
}

pub struct Tables {
    whole_names: NameBudget,
}

impl Tables {
    pub fn new() -> Self {
        Self { whole_names: NameBudget::new(WHOLE_NAME_BYTES) }
    }

    fn section(
        &mut self,
        [id, title]: [&'static str; 2],
        hint: &str,
        headings: &'static [&'static str],
        most: usize,
        rows: impl ExactSizeIterator<Item = (String, Vec<Cell>)>,
    ) -> Option<Section> {
        let all = rows.len();
        let row = |(whole, cells): (String, Vec<Cell>)| {
            let name = label(&shortened_kernel(&whole, NAME_WIDTH));
            let whole_name = if name == whole { None } else { self.whole_names.take(&whole) };
            Row { name, whole_name, cells }
        };
        let table = Table { headings, rows: rows.take(most).map(row).collect() };
        let count = counted(table.rows.len() as u64, "row", "rows");
        let cut_from = (all > most).then(|| with_commas(all));
        (all > 0).then(|| Section::of(TableSection { id, title, hint, table, count, cut_from }))
    }

    pub fn kernels(&mut self, analysis: &Analysis) -> Option<Section> {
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
            let total = row.time.whole.value;
            let cells = vec![
                Cell::share(total / all.max(1.0)),
                Cell::time(total),
                Cell::count(row.time.count),
                Cell::time(total / row.time.count as f64),
                Cell::time(row.time.longest as f64),
            ];
            (name.clone(), cells)
        });
        self.section(
            ["kernels", title],
            hint,
            &["Name", "Share", "Total", "Count", "Mean", "Longest"],
            MAX_KERNELS,
            rows,
        )
    }

    pub fn kinds(&mut self, analysis: &Analysis) -> Option<Section> {
        let gpu = analysis.busiest_gpu()?;
        let rows = gpu.worth.by_kind.iter().map(|&(kind, time)| {
            (kind.name().to_owned(), vec![Cell::share(time / gpu.worth.kernel_ns()), Cell::time(time)])
        });
        let worth = gpu.worth.in_words(gpu.steady.recorded() as f64);
        let hint = format!("On {}, in the steady state. {worth}", label(&gpu.label));
        self.section(["kinds", "What the kernels did"], &hint, &["Kind", "Share", "Total"], MAX_ROWS, rows)
    }

    pub fn ranges(&mut self, analysis: &Analysis) -> Option<Section> {
        let rows = analysis.ranges.iter().map(|(name, row)| {
            let total = row.cpu.whole.value;
            let cells = vec![
                Cell::time(total),
                Cell::count(row.cpu.count),
                Cell::time(total / row.cpu.count.max(1) as f64),
                Cell::time(row.gpu.whole.value),
                Cell::time(row.idle),
            ];
            (name.clone(), cells)
        });
        let hint = "Times include nested ranges. The last column does not: it is idle time while this was the innermost phase.";
        let headings = &["Name", "On the CPU", "Count", "Mean", "GPU work launched", "GPU kept waiting"];
        self.section(["ranges", "Ranges"], hint, headings, MAX_ROWS, rows)
    }

    pub fn lines(&mut self, analysis: &Analysis) -> Option<Section> {
        let mut lines = Vec::from_iter(&analysis.lines);
        lines.sort_by_key(|(_, row)| -(row.gpu.whole.value.max(row.cpu.whole.value) as i64));
        let rows = lines.into_iter().map(|(line, row)| {
            let function = line.line.map(|_| format!(" in {}", line.function)).unwrap_or_default();
            let cells = vec![
                Cell::time(row.gpu.whole.value),
                Cell::count(row.gpu.count),
                Cell::time(row.cpu.whole.value),
            ];
            (format!("{line}{function}"), cells)
        });
        let hint = "Over the whole span. The time on the CPU is that of the threads which launch work.";
        self.section(
            ["lines", "Your lines"],
            hint,
            &["Line", "GPU work launched", "GPU operations", "On the CPU"],
            MAX_ROWS,
            rows,
        )
    }

    pub fn operators(&mut self, reports: &[Report]) -> Result<Option<Section>> {
        let (operators, _) = operators::operator_rows(reports, true)?;
        let all: f64 = operators.iter().map(|(_, tally)| tally.time as f64).sum();
        let rows = operators.iter().map(|((name, shapes), tally)| {
            let cells = vec![
                Cell::share(tally.time as f64 / all.max(1.0)),
                Cell::time(tally.time as f64),
                Cell::if_known(tally.calls().map(|calls| calls as f64), with_commas),
                Cell::if_known(tally.teraflops_per_second(), |rate| flop_rate(rate * 1e12)),
                Cell::bandwidth(tally.gigabytes_per_second()),
            ];
            (format!("{name} {shapes}").trim_end().to_owned(), cells)
        });
        let hint = "The GPU work that each launched itself, over the whole span.";
        let headings = &["Operator and shapes", "Share", "Total", "Calls", "Arithmetic", "Memory traffic"];
        Ok(self.section(["operators", "Operators"], hint, headings, MAX_ROWS, rows))
    }

    pub fn modules(&mut self, reports: &[Report]) -> Result<Option<Section>> {
        let modules = operators::module_rows(reports)?;
        let all: f64 = modules.iter().map(|(_, tally)| tally.time as f64).sum();
        let rows = modules.iter().map(|((name, _), tally)| {
            let own = tally.time as f64;
            let cells = vec![
                Cell::share(own / all.max(1.0)),
                Cell::time(own),
                Cell::time(tally.with_inner as f64),
                Cell::count(tally.operations),
            ];
            (name.to_string(), cells)
        });
        let hint = "The GPU work that each class launched, over the whole span.";
        let headings = &["Module", "Share", "Its own", "With inner modules", "GPU operations"];
        Ok(self.section(["modules", "Modules"], hint, headings, MAX_ROWS, rows))
    }

    pub fn collectives(&mut self, reports: &[Report]) -> Result<Option<Section>> {
        let collectives = collectives::rows(reports)?;
        let rows = collectives.iter().map(|row| {
            let group =
                if row.key.group.is_empty() { String::new() } else { format!(" in group {}", row.key.group) };
            let cells = vec![
                Cell::time(row.tally.time as f64),
                Cell::count(row.tally.count),
                Cell::if_known(row.key.bytes.map(|size| size as f64), bytes),
                Cell::if_known(row.key.ranks.map(f64::from), with_commas),
                Cell::bandwidth(row.bus_bandwidth()),
                Cell::if_known(row.wait().map(|wait| wait as f64), duration),
            ];
            (format!("{}{group}", row.key.operation), cells)
        });
        let headings =
            &["Operation", "Total", "Count", "Size", "Ranks", "Bus bandwidth", "Waiting for ranks"];
        Ok(self.section(
            ["collectives", "Collectives"],
            "Over the whole span and all ranks.",
            headings,
            MAX_ROWS,
            rows,
        ))
    }

    pub fn gpus(&mut self, analysis: &Analysis) -> Option<Section> {
        if analysis.gpus.len() < 2 {
            return None;
        }
        let rows = analysis.gpus.iter().map(|gpu| {
            let share = |time: i64| time as f64 / gpu.steady.recorded().max(1) as f64;
            let exposed = share(gpu.steady.parts[Activity::Exposed]);
            let step = gpu.steps.as_ref().map_or(0.0, |steps| steps.median.value);
            (
                gpu.label.clone(),
                vec![
                    Cell::share(share(gpu.steady.computing())),
                    Cell::new(exposed, percent(exposed)),
                    Cell::time(step),
                ],
            )
        });
        let headings = &["GPU", "Computing", "Exposed communication", "Median step"];
        self.section(["gpus", "Every GPU"], "In the steady state.", headings, MAX_GPUS, rows)
    }
}
