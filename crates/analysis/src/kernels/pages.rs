//! Every figure of every launch, as text, CSV or JSON.

use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value as Json, json};
use warplight_core::text::{self, for_terminal, shortened};
use warplight_counters::Request;

use super::readings::{Reading, plain, scaled};
use super::summary::{self, Group};
use super::{Launch, Launches};

/// Scripts cut these by position.
const IDENTITY: &str =
    "ID,Process ID,Process Name,Host Name,Kernel Name,Context,Stream,Block Size,Grid Size,Device,CC";
const DETAILS: &str = "Section Name,Metric Name,Metric Unit,Metric Value";
const SUMMARY: &str = "Launches,Total Time (ns),Duration (ns),Source,Verdict,Evidence";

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
        (Style::Json, _) => json(launches, request, out),
        (Style::Csv, _) => csv(selected, request, page, out),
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
    let width = readings.iter().map(|reading| label(reading).len()).max().unwrap_or(0).min(120);
    for section in readings.chunk_by(|a, b| a.section == b.section) {
        writeln!(out, "  {}", section[0].section)?;
        for reading in section {
            let (value, unit) = match reading.value {
                None => ("absent".into(), String::new()),
                Some(value) if base_units => (plain(value), reading.unit.clone()),
                Some(value) => scaled(value, &reading.unit),
            };
            writeln!(
                out,
                "{}",
                format!("    {:<width$}  {value:>15} {}", label(reading), for_terminal(&unit)).trim_end()
            )?;
        }
    }
    Ok(())
}

fn identity(id: usize, launch: &Launch<'_>) -> Vec<String> {
    let (process, row) = (launch.process, &launch.row);
    let [command, host, name] = [&*process.command, &*process.host, &*launch.name].map(cell);
    let [pid, context, stream, device] =
        [process.pid, row.context, row.stream, row.device].map(|it| it.to_string());
    let (block, grid, capability) =
        (sides(launch.block()), sides(launch.grid()), capability(launch).unwrap_or_default());
    vec![id.to_string(), pid, command, host, name, context, stream, block, grid, device, capability]
}

fn cell(text: &str) -> String {
    text::for_spreadsheet(text).into_owned()
}

fn number(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn csv(launches: &[Launch<'_>], request: &Request, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let mut line = |start: Vec<String>, rest: Vec<String>| {
        writer.write_record(start.iter().chain(&rest)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    let words = |headings: &str| headings.split(',').map(String::from).collect::<Vec<_>>();
    match page {
        Page::Summary => {
            line(words(IDENTITY), words(SUMMARY))?;
            for Group { launches, total_ns, typical, typical_id } in summary::groups(launches) {
                let (ids, evidence): (Vec<_>, Vec<_>) =
                    typical.verdicts().into_iter().map(|it| (it.id, it.evidence)).unzip();
                let times = [launches.to_string(), total_ns.to_string(), number(typical.duration_ns)];
                line(
                    identity(typical_id, typical),
                    [times, [typical.outcome.into(), ids.join(" "), evidence.join("; ")]].concat(),
                )?;
            }
        }
        Page::Details => {
            line(words(IDENTITY), words(DETAILS))?;
            for (id, launch) in launches.iter().enumerate() {
                for Reading { section, label, unit, value, .. } in launch.readings(request, false) {
                    line(
                        identity(id, launch),
                        vec![section.into(), cell(label), cell(&unit), number(value)],
                    )?;
                }
            }
        }
        // A column for each metric, and a second line of headings with their units.
        Page::Raw => {
            let (mut places, mut names, mut units) = (HashMap::default(), Vec::new(), Vec::new());
            for reading in launches.iter().flat_map(|launch| launch.readings(request, true)) {
                places.entry(reading.name).or_insert_with(|| {
                    names.push(cell(reading.name));
                    units.push(cell(&reading.unit));
                    names.len() - 1
                });
            }
            line(words(IDENTITY), names)?;
            line(vec![String::new(); words(IDENTITY).len()], units)?;
            for (id, launch) in launches.iter().enumerate() {
                let mut values = vec![String::new(); places.len()];
                launch
                    .readings(request, true)
                    .iter()
                    .for_each(|it| values[places[it.name]] = number(it.value));
                line(identity(id, launch), values)?;
            }
        }
    }
    writer.flush()
}

fn json(launches: &Launches<'_>, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    let verdicts = |launch: &Launch<'_>| -> Json {
        let each = launch.verdicts().into_iter();
        each.map(|it| json!({"id": it.id, "title": it.title, "evidence": it.evidence, "advice": it.advice}))
            .collect()
    };
    let kernel = |group: Group<'_>| {
        let Group { launches, total_ns, typical, typical_id } = group;
        json!({
            "name": &*typical.name, "grid": typical.grid(), "block": typical.block(), "source": typical.outcome,
            "launches": launches, "total_ns": total_ns.clamp(0, i64::MAX.into()) as i64, "median_launch": typical_id,
            "verdicts": verdicts(typical),
        })
    };
    let launch = |(id, launch): (usize, &Launch<'_>)| {
        let (process, row) = (launch.process, &launch.row);
        let metric = |it: Reading<'_>| (it.name.to_owned(), json!({"value": it.value, "unit": it.unit}));
        let metrics: serde_json::Map<_, _> = launch.readings(request, true).into_iter().map(metric).collect();
        json!({
            "id": id, "name": &*launch.name, "mangled_name": &*launch.mangled_name, "source": launch.outcome,
            "pid": process.pid, "host": process.host, "rank": process.rank, "device": row.device,
            "compute_capability": capability(launch), "context": row.context, "stream": row.stream,
            "grid": launch.grid(), "block": launch.block(), "duration_ns": launch.duration_ns, "passes": row.passes,
            "occupancy_limiter": launch.occupancy().map(|it| it.limiter.label()),
            "verdicts": verdicts(launch), "metrics": metrics,
        })
    };
    let skipped = launches
        .skipped
        .iter()
        .map(|((why, name), count)| json!({"reason": &**why, "name": &**name, "launches": count}));
    let mut array = |before: &str, items: &mut dyn Iterator<Item = Json>| {
        write!(out, "{before}[")?;
        for (index, item) in items.enumerate() {
            // JSON leaves some characters bare that a terminal acts on.
            let escape = |c: char| if text::is_active(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
            let item = item.to_string();
            let item = if item.contains(text::is_active) { item.chars().map(escape).collect() } else { item };
            write!(out, "{}\n  {item}", if index > 0 { "," } else { "" })?;
        }
        write!(out, "\n]")
    };
    array("{\"kernels\": ", &mut summary::groups(&launches.selected).into_iter().map(kernel))?;
    array(", \"launches\": ", &mut launches.selected.iter().enumerate().map(launch))?;
    array(", \"skipped\": ", &mut { skipped })?;
    writeln!(out, "}}")
}
