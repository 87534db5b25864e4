//! Saying how the hosts' clocks were brought together, and how far to trust the result.

use warplight_core::text::{counted, duration, for_terminal};
use warplight_report::{Basis, HostClock, Report};

/// A line for the hosts that collectives aligned, and one for those that stay on their wall clocks.
pub fn lines(report: &Report) -> Vec<String> {
    let others = report
        .alignment()
        .clocks
        .iter()
        .map(AsRef::as_ref)
        .filter(|it: &&HostClock| it.basis != Basis::Reference);
    let (plain, refined): (Vec<&HostClock>, Vec<_>) =
        others.partition(|clock| clock.basis == Basis::WallClock);
    let mut lines = Vec::new();
    if let Some(furthest) = refined.iter().map(|clock| clock.offset_ns).max_by_key(|by| by.unsigned_abs()) {
        let (up_to, furthest) =
            if refined.len() > 1 { ("up to ", furthest.saturating_abs()) } else { ("", furthest) };
        lines.push(format!(
            "{} by matching NCCL collectives: moved by {up_to}{}, {}",
            who(&refined),
            duration(furthest as f64),
            uncertainty(&refined).unwrap_or_default()
        ));
    }
    if !plain.is_empty() {
        let unknown = || "uncertain by an unknown amount: no time service is known to have set it".to_owned();
        lines.push(format!(
            "{} by wall clock alone: {}",
            who(&plain),
            uncertainty(&plain).unwrap_or_else(unknown)
        ));
    }
    lines
}

fn who(clocks: &[&HostClock]) -> String {
    let first = clocks[0];
    let hosts = match clocks.len() {
        1 => for_terminal(&first.host).into_owned(),
        count => counted(count as u64, "host", "hosts"),
    };
    let same = clocks.iter().all(|clock| clock.against == first.against);
    format!("{hosts} aligned to {}", if same { for_terminal(&first.against) } else { "their peers".into() })
}

fn uncertainty(clocks: &[&HostClock]) -> Option<String> {
    let worst = clocks.iter().try_fold(0, |worst: i64, clock| Some(worst.max(clock.uncertainty_ns?)))?;
    Some(format!("uncertain by ±{}", duration(worst as f64)))
}
