//! The closing summary, on standard error: what was captured, what was lost and why, and the fix.

use std::io;
use std::path::Path;

use warplight_analysis::analyze::{Choice, analyze, events};
use warplight_analysis::summaries::{FOLDED_RANGES, KERNELS, Sum, lines, run_length};
use warplight_analysis::{Detail, gpu_busy};
use warplight_core::tables::Sample;
use warplight_core::text::{duration, for_terminal, shortened, with_commas, wrapped};
use warplight_core::{CauseId, shell};
use warplight_host::recording;
use warplight_output::grid::Align::{Left, Right};
use warplight_output::grid::Grid;
use warplight_output::notes;
use warplight_remote::away;
use warplight_report::{Exit, Report, Result, Run};

use crate::console::{self, say};

const TOP: usize = 5;
const GPUS: usize = 16;
/// The closing summary looks for findings in no more events than this, to stay quick and small.
const CLOSING_EVENTS: u64 = 1_000_000;
const CLOSING_FINDINGS: usize = 3;

pub fn print(report: &Report, run: &Run, shown: &Path, gpu_required: bool) -> Result<()> {
    let ending = match (run.ended_by, run.exit) {
        (Some(_), Some(Exit::Signal(_))) => "was ended by warplight after".into(),
        (_, Some(exit)) => exit.to_string() + " after",
        (_, None) => "was recorded for".into(),
    };
    say("");
    match report.job_ranks() {
        Some(job_ranks) => console::notice(notes::run::headline(report, job_ranks, run)),
        None => console::notice(format_args!(
            "{} {ending} {}",
            for_terminal(&run.command),
            duration((run.ended_ns - run.began_ns) as f64)
        )),
    }
    say(format_args!("  recorded  {}", notes::run::contents(report, run)));
    if let Some(line) = notes::run::sampled_line(report)? {
        say(format_args!("  sampled   {line}"));
    }
    if let Some(line) = notes::run::kept_line(report, run) {
        say(format_args!("  kept      {line}"));
    }
    if let Some(line) = notes::run::gpu_line(report) {
        say(format_args!("  GPUs      {line}"));
    }
    let gpus = if report.job_ranks().is_some() { Vec::new() } else { gpu_busy(report)? };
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
    super::memory::print_lines(report)?;
    let clocks = notes::clocks::lines(report);
    if !clocks.is_empty() {
        say(format_args!("  clocks    {}", clocks.join("\n            ")));
    }
    let losses = report.losses();
    let mut endings = Vec::from_iter(run.ended_by.map(notes::run::why_ended));
    endings.extend(notes::losses::harmless_endings(&losses));
    if !endings.is_empty() {
        say(format_args!("  ended     {}", endings.join("\n            ")));
    }
    let mut causes = recording::recorded_causes(report);
    let losses = notes::losses::lines(&losses);
    match &losses[..] {
        [] if causes.is_empty() => say("  losses    none"),
        [] => {}
        lines => say(format_args!("  losses    {}", lines.join("\n            "))),
    }
    top("Top kernels", &KERNELS, None, report)?;
    top("Top ranges", &FOLDED_RANGES, Some(run_length(std::slice::from_ref(report))?), report)?;
    top_lines(report)?;
    top_findings(report, &away::known_as(shown))?;

    if run.traces("cuda") && !report.has_gpu_work() {
        let mut cause = recording::empty_gpu_lane(report, run, &mut causes);
        if [CauseId::NoDriver, CauseId::CudaNotStarted].contains(&cause.id) {
            cause.fix += ", or add `-t nvtx` to record only NVTX";
        }
        console::cause(
            format_args!("\n{}: no GPU work was recorded: ", if gpu_required { "error" } else { "warning" }),
            &cause,
        );
    }
    causes.iter().for_each(|cause| console::cause("\nwarning: ", cause));
    for cause in recording::stack_causes(report) {
        console::cause("\nnote: ", &cause);
    }
    if let Some(line) = recording::untraced(report) {
        say(format_args!("\nnote: {line}"));
    }
    if run.traces("nvtx") && !report.has_nvtx() {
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
    super::memory::print_post_mortems(report, run)?;
    super::sign_off(report, shown, |shown| format!("warplight stats {shown}"));
    Ok(())
}

/// Shares are of `whole`, or else of the sum.
fn top(title: &str, summary: &Sum, whole: Option<i128>, report: &Report) -> Result<()> {
    let groups = summary.groups(std::slice::from_ref(report), Detail::Totals)?;
    if groups.is_empty() {
        return Ok(());
    }
    let whole = whole.unwrap_or_else(|| groups.iter().map(|group| group.total).sum()).max(1);
    let grid = Grid::new(2, [(Right, 6), (Right, 9), (Right, 11), (Right, 9), (Left, 0)]);
    let name_width = grid.room_for(4, console::width(io::stderr(), 120).saturating_sub(1)).max(30);
    say(format_args!("\n{}", grid.line(&["Share", "Total", "Count", "Average", title])));
    for group in groups.iter().take(TOP) {
        // The default domain has no name to put before a colon.
        let name = shortened(group.name.strip_prefix(':').unwrap_or(&group.name), name_width);
        let (share, total) = (100.0 * group.total as f64 / whole as f64, group.total as f64);
        let mean = total / group.count as f64;
        say(grid.line(&[
            format!("{share:.1}%"),
            duration(total),
            with_commas(group.count),
            duration(mean),
            name,
        ]));
    }
    Ok(())
}

fn top_lines(report: &Report) -> Result<()> {
    let samples: u64 = report.samplers.iter().map(|sampler| sampler.stored::<Sample>().rows).sum();
    if events(report).max(samples) > CLOSING_EVENTS {
        return Ok(());
    }
    let lines = lines::top(report)?;
    if lines.is_empty() {
        return Ok(());
    }
    let title =
        if report.has_gpu_work() { "Top lines, by their GPU work" } else { "Top lines, by their samples" };
    let grid = Grid::new(2, [(Right, 6), (Right, 9), (Left, 0)]);
    let width = grid.room_for(2, console::width(io::stderr(), 120).saturating_sub(1)).max(30);
    say(format_args!("\n{}", grid.line(&["Share", "Total", title])));
    for top in lines.iter().take(TOP) {
        let function = top.line.line.map(|_| format!(" in {}", top.line.function)).unwrap_or_default();
        let name = shortened(&format!("{}{function}", top.line), width);
        say(grid.line(&[format!("{:.1}%", 100.0 * top.share), duration(top.time_ns as f64), name]));
    }
    Ok(())
}

/// The first findings, if the report is small enough to analyse at once.
fn top_findings(report: &Report, shown: &Path) -> warplight_report::Result<()> {
    if !report.has_gpu_work() {
        return Ok(());
    }
    let command = format!("warplight analyze {}", shell::quote_path(shown));
    if events(report) > CLOSING_EVENTS {
        let limit = with_commas(CLOSING_EVENTS);
        console::say(format_args!("\n  Findings are left out here past {limit} events. For them: {command}"));
        return Ok(());
    }
    let analysis = analyze(std::slice::from_ref(report), Choice::Any)?;
    let (findings, width) = (analysis.headlines(CLOSING_FINDINGS), console::width(io::stderr(), 120));
    for doubt in &analysis.doubts {
        console::say(format_args!("\n{}", wrapped("  note: ", doubt, width)));
    }
    if !findings.is_empty() {
        console::say("\n  Top findings, with the most that each could win back");
        findings
            .iter()
            .zip(1..)
            .for_each(|(line, number)| console::say(wrapped(&format!("  {number}. "), line, width)));
        console::say(format_args!("  For the evidence and what to try: {command}"));
    }
    Ok(())
}
