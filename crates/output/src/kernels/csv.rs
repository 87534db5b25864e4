//! The pages of `warplight kernels` as CSV.

use std::io::{self, Write};

use foldhash::HashMap;
use warplight_analysis::kernels::readings::Reading;
use warplight_analysis::kernels::{Group, Launch, groups};
use warplight_core::text;
use warplight_counters::Request;

use super::{Page, capability, sides};
use crate::csv::CsvWriter;

/// Scripts cut these by position.
pub const IDENTITY: &str =
    "ID,Process ID,Process Name,Host Name,Kernel Name,Context,Stream,Block Size,Grid Size,Device,CC";

const DETAILS: &str = "Section Name,Metric Name,Metric Unit,Metric Value";

const SUMMARY: &str = "Launches,Total Time (ns),Duration (ns),Source,Verdict,Evidence";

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

pub fn write(launches: &[Launch<'_>], request: &Request, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = CsvWriter::new(out);
    let mut line = |start: Vec<String>, rest: Vec<String>| writer.row(start.iter().chain(&rest));
    let words = |headings: &str| headings.split(',').map(String::from).collect::<Vec<_>>();
    match page {
        Page::Summary => {
            line(words(IDENTITY), words(SUMMARY))?;
            for Group { launches, total_ns, typical, typical_id } in groups(launches) {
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
    writer.finish()
}
