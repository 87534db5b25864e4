//! Every figure of every launch, as text, CSV or JSON.

mod csv;
mod json;
mod summary;

use std::io::{self, Write};

use warplight_analysis::kernels::readings::{Reading, plain, scaled};
use warplight_analysis::kernels::{Launch, Launches};
use warplight_core::text::{for_terminal, shortened};
use warplight_counters::Request;

use crate::grid::{Align, Grid};

const MAX_LABEL_WIDTH: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    /// One entry for each kernel and shape.
    Summary,
    Details,
    /// Metrics under CUPTI's names.
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Text {
        width: usize,
        base_units: bool,
    },
    Csv,
    /// It holds every page.
    Json,
}

/// `request` says which sections and metrics to show.
pub fn write(
    launches: &Launches<'_>,
    request: &Request,
    page: Page,
    style: Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let selected = &launches.selected[..];
    match (style, page) {
        (Style::Json, _) => json::write(launches, request, out),
        (Style::Csv, _) => csv::write(selected, request, page, out),
        (Style::Text { width, .. }, Page::Summary) => summary::write(selected, width, out),
        (Style::Text { width, base_units }, _) => selected.iter().enumerate().try_for_each(|(id, launch)| {
            writeln!(
                out,
                "{}{id}  {}",
                if id > 0 { "\n" } else { "" },
                shortened(&launch.name, width.max(48) - 8)
            )?;
            details(launch, &launch.readings(request, page == Page::Raw), page, base_units, out)
        }),
    }?;
    out.flush()
}

/// Whether a file that begins with this text is one of these pages.
pub fn is_page(text: &str) -> bool {
    // A page of text begins with a kernel's name.
    let second_line = text.lines().nth(1).unwrap_or_default();
    text.starts_with(csv::IDENTITY)
        || text.starts_with(json::BEGINNING)
        || ["  verdict     ", "  duration    ", "  grid ("].iter().any(|start| second_line.starts_with(start))
}

fn sides([x, y, z]: [u32; 3]) -> String {
    format!("({x}, {y}, {z})")
}

fn capability(launch: &Launch<'_>) -> Option<String> {
    launch.device().map(|device| format!("{}.{}", device.compute_capability[0], device.compute_capability[1]))
}

fn details(
    launch: &Launch<'_>,
    readings: &[Reading<'_>],
    page: Page,
    base_units: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (row, gpu) = (&launch.row, launch.device().map(|it| format!(" ({})", it.name)).unwrap_or_default());
    let (grid, block, pid) = (sides(launch.grid()), sides(launch.block()), launch.process.pid);
    let place =
        format!("grid {grid}, block {block}, pid {pid}, device {}{gpu}, stream {}", row.device, row.stream);
    writeln!(out, "  {}", for_terminal(&place))?;
    for verdict in launch.verdicts() {
        writeln!(out, "  {}: {}\n    try: {}", verdict.title, verdict.evidence, verdict.advice)?;
    }
    let label = |reading: &Reading<'_>| {
        for_terminal(if page == Page::Raw { reading.name } else { reading.label }).into_owned()
    };
    let mut grid = Grid::new(4, [(Align::Left, 0), (Align::Right, 15)]);
    readings.iter().for_each(|reading| grid.fit(&[label(reading)]));
    grid.limit(0, MAX_LABEL_WIDTH);
    for section in readings.chunk_by(|a, b| a.section == b.section) {
        writeln!(out, "  {}", section[0].section)?;
        for reading in section {
            let (value, unit) = match reading.value {
                None => ("absent".into(), String::new()),
                Some(value) if base_units => (plain(value), reading.unit.clone()),
                Some(value) => scaled(value, &reading.unit),
            };
            let line = format!("{} {}", grid.line(&[label(reading), value]), for_terminal(&unit));
            writeln!(out, "{}", line.trim_end())?;
        }
    }
    Ok(())
}
