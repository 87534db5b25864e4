//! The page for people: a few lines for each kernel, the verdict first.

use std::io::{self, Write};

use warplight_analysis::kernels::readings::{amount, plain};
use warplight_analysis::kernels::{Group, Launch, groups};
use warplight_core::text::{counted, duration, for_terminal, shortened, with_commas};
use warplight_counters::{outcome, sets};

use crate::grid::{Align, Grid};

pub fn write(launches: &[Launch<'_>], width: usize, out: &mut dyn Write) -> io::Result<()> {
    let grid = Grid::new(2, [(Align::Left, 10), (Align::Left, 0)]);
    for (index, group) in groups(launches).iter().enumerate() {
        let launch = group.typical;
        writeln!(out, "{}{}", if index > 0 { "\n" } else { "" }, shortened(&launch.name, width.max(40)))?;
        let mut lines: Vec<(&str, String)> = Vec::new();
        for verdict in launch.verdicts() {
            lines.extend([
                ("verdict", format!("{}: {}", verdict.title, verdict.evidence)),
                ("  try", verdict.advice),
            ]);
        }
        lines.push(("duration", timing(group)));
        lines.push(("launch", shape(launch)));
        let others = [
            ("occupancy", occupancy(launch)),
            ("throughput", throughput(launch)),
            ("memory", memory(launch)),
            ("arithmetic", arithmetic(launch)),
            (
                "stalls",
                launch
                    .stalls()
                    .iter()
                    .take(2)
                    .map(|(what, share)| Some(format!("{share:.0}% {what}")))
                    .collect(),
            ),
        ];
        lines.extend(
            others.map(|(label, parts)| (label, parts.into_iter().flatten().collect::<Vec<_>>().join(", "))),
        );
        for (label, text) in lines.iter().filter(|(_, text)| !text.is_empty()) {
            writeln!(out, "{}", grid.line(&[*label, &*for_terminal(text)]))?;
        }
    }
    Ok(())
}

type Parts = Vec<Option<String>>;

fn timing(group: &Group<'_>) -> String {
    let launches = counted(group.launches, "launch", "launches");
    let source =
        if group.typical.outcome == outcome::TRACED { " (traced; these are not counters)" } else { "" };
    match group.typical.duration_ns.map(|time| duration(time as f64)) {
        None if source.is_empty() => format!("unknown: {launches} could not be counted"),
        None => format!("unknown: the trace has no record of {launches}"),
        Some(time) if group.launches == 1 => format!("{time}, {launches}{source}"),
        Some(time) => format!("{time} median, {} in {launches}{source}", duration(group.total_ns as f64)),
    }
}

fn shape(launch: &Launch<'_>) -> String {
    let sides = |sides: [u32; 3]| {
        let used = sides.iter().rposition(|&side| side != 1).unwrap_or(0);
        sides[..=used].iter().map(with_commas).collect::<Vec<_>>().join(" × ")
    };
    let (row, bytes) = (&launch.row, |bytes: u64| amount(bytes as f64, "byte"));
    let parts = [
        Some(format!("grid {}, block {}", sides(launch.grid()), sides(launch.block()))),
        row.registers.map(|count| format!("{count} registers")),
        row.static_shared_bytes
            .map(|_| format!("{} of shared memory", bytes(launch.shape().shared_bytes_per_block))),
        row.local_bytes_per_thread
            .filter(|&local| local > 0)
            .map(|local| format!("{} local a thread", bytes(local.into()))),
        launch.occupancy().map(|occupancy| match occupancy.waves < 0.01 {
            true => "under 0.01 waves".into(),
            false => format!("{:.2} waves", occupancy.waves),
        }),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn occupancy(launch: &Launch<'_>) -> Parts {
    let theoretical = launch.occupancy().map(|it| match it.percent < 100.0 {
        true => format!("{:.0}% theoretical, limited by {}", it.percent, it.limiter.label()),
        false => "100% theoretical".into(),
    });
    vec![launch.value(sets::OCCUPANCY).map(|share| format!("{share:.0}% achieved")), theoretical]
}

/// `None` if the metric was not asked for.
fn share(launch: &Launch<'_>, label: &str, metric: &str) -> Option<String> {
    Some(
        launch
            .find(metric)?
            .value
            .map_or_else(|| format!("{label} absent"), |share| format!("{label} {share:.0}%")),
    )
}

fn throughput(launch: &Launch<'_>) -> Parts {
    let units = [
        ("compute", sets::COMPUTE),
        ("tensor cores", sets::TENSOR),
        ("DRAM", sets::DRAM),
        ("L2", sets::L2),
        ("L1", sets::L1),
    ];
    units.map(|(label, metric)| share(launch, label, metric)).into()
}

fn memory(launch: &Launch<'_>) -> Parts {
    let traffic = launch.value(sets::DRAM_BYTES).zip(launch.dram_bandwidth());
    vec![
        traffic.map(|(bytes, rate)| {
            format!("{} of DRAM traffic at {}", amount(bytes, "byte"), amount(rate, "byte/second"))
        }),
        share(launch, "L2 hits", sets::L2_HITS),
        share(launch, "L1 hits", sets::L1_HITS),
    ]
}

fn arithmetic(launch: &Launch<'_>) -> Parts {
    let Some(found) = launch.arithmetic().filter(|found| found.operations > 0.0) else { return Vec::new() };
    vec![
        launch.per_second(Some(found.operations)).map(|rate| amount(rate, "FLOP/second")),
        found.of_peak.map(|share| format!("{share:.0}% of the {} peak", found.kind)),
        found.intensity.map(|intensity| format!("{} FLOP a DRAM byte", plain(intensity))),
    ]
}
