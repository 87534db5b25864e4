//! The closing summary, on standard error: what was captured, what was lost and why, and the fix.

use std::io;
use std::path::Path;

use warplight_analysis::summaries::{FOLDED_RANGES, KERNELS, Sum};
use warplight_analysis::text::{counted, duration, for_terminal, shortened, with_commas};
use warplight_analysis::{Detail, gpu_busy};
use warplight_report::tables::{ApiCall, Graph, Kernel, Mark, Memcpy, Memset, Range};
use warplight_report::{EndedBy, Exit, Report, Result, Run};

use super::ranks;
use crate::console::{self, say};
use crate::{clocks, diagnosis};

const TOP: usize = 5;
const GPUS: usize = 16;

pub fn print(report: &Report, run: &Run, shown: &Path, gpu_required: bool) -> Result<()> {
    let ending = match (run.ended_by, run.exit) {
        (Some(_), Some(Exit::Signal(_))) => "was ended by warplight after".into(),
        (_, Some(exit)) => diagnosis::describe_exit(exit) + " after",
        (_, None) => "was recorded for".into(),
    };
    say("");
    match report.roll() {
        Some(roll) => console::notice(ranks::headline(report, roll, run)),
        None => console::notice(format_args!(
            "{} {ending} {}",
            for_terminal(&run.command),
            duration((run.ended_ns - run.began_ns) as f64)
        )),
    }
    say(format_args!("  recorded  {}", contents(report, run)));
    crate::live::kept_line(report, run).inspect(|line| say(format_args!("  kept      {line}")));
    ranks::gpu_line(report).inspect(|line| say(format_args!("  GPUs      {line}")));
    let gpus = if report.roll().is_some() { Vec::new() } else { gpu_busy(report)? };
    for gpu in gpus.iter().take(GPUS) {
        let share = 100.0 * gpu.busy_ns as f64 / gpu.span_ns.max(1) as f64;
        let name = gpu.name.as_ref().map(|name| format!(" ({})", for_terminal(name))).unwrap_or_default();
        say(format_args!(
            "  GPU {:<4}  busy {share:.1}% of the {} from its first work to its last{name}",
            gpu.device,
            duration(gpu.span_ns as f64)
        ));
    }
    if gpus.len() > GPUS {
        say(format_args!("            and {} more GPUs", gpus.len() - GPUS));
    }
    let clocks = clocks::lines(report);
    if !clocks.is_empty() {
        say(format_args!("  clocks    {}", clocks.join("\n            ")));
    }
    let endings: Vec<String> =
        run.ended_by.map(why_ended).into_iter().chain(diagnosis::harmless_endings(report)).collect();
    if !endings.is_empty() {
        say(format_args!("  ended     {}", endings.join("\n            ")));
    }
    let mut causes = diagnosis::recorded_causes(report);
    let losses = diagnosis::losses(report);
    match &losses[..] {
        [] if causes.is_empty() => say("  losses    none"),
        [] => {}
        lines => say(format_args!("  losses    {}", lines.join("\n            "))),
    }
    top("Top kernels", &KERNELS, report)?;
    top("Top ranges", &FOLDED_RANGES, report)?;
    crate::analyze::closing(report, &crate::remote::known_as(shown))?;

    let traced = |lane: &str| run.traced.iter().any(|traced| traced == lane);
    if traced("cuda") && !diagnosis::has_gpu_work(report) {
        let cause = diagnosis::empty_gpu_lane(report, run, &mut causes);
        console::cause(
            format_args!("\n{}: no GPU work was recorded: ", if gpu_required { "error" } else { "warning" }),
            &cause,
        );
    }
    causes.iter().for_each(|cause| console::cause("\nwarning: ", cause));
    if let Some(line) = diagnosis::untraced(report) {
        say(format_args!("\nnote: {line}"));
    }
    if traced("nvtx") && !diagnosis::has_nvtx(report) {
        let why = match &run.windows {
            Some(windows)
                if windows.is_empty() && report.processes.iter().any(|it| !it.problems.is_empty()) =>
            {
                "no capture window ever opened, and the warning above may be why"
            }
            Some(windows) if windows.is_empty() => {
                "no capture window ever opened; check `--delay`, `--capture-range` and `-p`"
            }
            Some(_) => "no process called NVTX inside a capture window",
            None if causes.is_empty() && run.problems.is_empty() => {
                "no process called NVTX; `with nvtx.annotate(\"step\"):` (pip install nvtx) marks a phase"
            }
            None => "either no process called NVTX, or the warning above is why",
        };
        say(format_args!("\nnote: no NVTX range was recorded: {why}"));
    }
    if crate::remote::travels(shown) {
        crate::remote::sign_off(report, shown);
        return Ok(());
    }
    let shown = console::shell_word(shown);
    say(format_args!("\nThe report is {shown}. For more: warplight stats {shown}"));
    Ok(())
}

fn why_ended(reason: EndedBy) -> String {
    let when = match reason {
        EndedBy::Duration => "`--duration` had passed",
        EndedBy::CaptureRange => "the last capture range had closed",
    };
    format!("warplight sent its signal once {when}; `--kill none` lets the program run on")
}

fn contents(report: &Report, run: &Run) -> String {
    let counts = [
        (report.rows::<Kernel>(), "kernel", "kernels"),
        (report.rows::<Graph>(), "graph launch", "graph launches"),
        (report.rows::<Memcpy>(), "copy", "copies"),
        (report.rows::<Memset>(), "memset", "memsets"),
        (report.rows::<ApiCall>(), "API call", "API calls"),
        (report.rows::<Range>(), "range", "ranges"),
        (report.rows::<Mark>(), "mark", "marks"),
    ];
    let present: Vec<String> = counts
        .iter()
        .filter(|(count, ..)| *count > 0)
        .map(|&(count, one, many)| counted(count, one, many))
        .collect();
    if present.is_empty() {
        return "nothing".into();
    }
    let windows = run
        .windows
        .as_ref()
        .map(|windows| format!(", in {}", counted(windows.len() as u64, "window", "windows")));
    format!(
        "{} from {}{}",
        present.join(", "),
        counted(report.processes.len() as u64, "process", "processes"),
        windows.unwrap_or_default()
    )
}

fn top(title: &str, summary: &Sum, report: &Report) -> Result<()> {
    let groups = summary.groups(std::slice::from_ref(report), Detail::Totals)?;
    if groups.is_empty() {
        return Ok(());
    }
    let whole = groups.iter().map(|group| group.total).sum::<i128>().max(1);
    let name_width = console::width(io::stderr(), 120).saturating_sub(46).max(30);
    say(format_args!("\n  {:>6}  {:>9}  {:>11}  {:>9}  {title}", "Share", "Total", "Count", "Average"));
    for group in groups.iter().take(TOP) {
        // The default domain has no name to put before a colon.
        let name = shortened(group.name.strip_prefix(':').unwrap_or(&group.name), name_width);
        let (share, total) = (100.0 * group.total as f64 / whole as f64, group.total as f64);
        say(format_args!(
            "  {share:>5.1}%  {:>9}  {:>11}  {:>9}  {name}",
            duration(total),
            with_commas(group.count),
            duration(total / group.count as f64)
        ));
    }
    Ok(())
}
