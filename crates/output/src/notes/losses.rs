//! A report's losses in words.

use warplight_core::text::{duration, with_commas};
use warplight_report::Exit;
use warplight_report::losses::{CutShort, How, Lost, ReportLosses, who};

/// A line for each way in which processes were cut short and yet lost nothing.
pub fn harmless_endings(losses: &ReportLosses<'_>) -> Vec<String> {
    losses.cut_short.iter().filter(|it| it.lost == Lost::Nothing).map(ending).collect()
}

/// A line for each way in which the tables may not be the whole truth.
pub fn lines(losses: &ReportLosses<'_>) -> Vec<String> {
    let mut lines: Vec<String> =
        losses.cut_short.iter().filter(|it| it.lost != Lost::Nothing).map(ending).collect();
    let mut counts = losses.counts.described();
    counts.push((losses.removed_processes, "ended processes removed to stay within `--keep-last`"));
    counts.push((losses.unfinished_ranges, "ranges still open at the end, kept and marked unfinished"));
    for (count, what) in counts {
        if count > 0 {
            lines.push(format!("{what}: {}", with_commas(count)));
        }
    }
    lines
}

fn ending(group: &CutShort<'_>) -> String {
    let how = match group.how {
        How::StoppedEarly => "recording stopped early".into(),
        How::StillRunning => "still running".into(),
        How::OutOfSight => "no end mark; it ran on another host or in another PID namespace".into(),
        How::EndedByLauncher => "was ended by warplight".into(),
        How::Signal(number) => Exit::Signal(number).to_string(),
        How::SkippedExitHandlers => "left by _exit or exec".into(),
        How::KilledOrSkipped => "was killed, or left by _exit or exec".into(),
    };
    let lost = match group.lost {
        Lost::Nothing => "; no finished range was lost",
        Lost::LastMoments => "; its last moments were only in its host's memory, and are lost",
        Lost::CudaRecords => "; CUDA records after that were not yet flushed",
        Lost::Unknown => "",
    };
    let time = duration(group.complete_up_to_ns as f64);
    let or_later = if group.processes.len() > 1 { " or later" } else { "" };
    format!("{}: complete up to {time}{or_later} ({how}{lost})", who(&group.processes))
}
