//! The sentences that the terminal and the page share.

use warplight_core::text::{counted, duration, percent};
use warplight_report::stacks::SourceLine;

use super::findings::{COMPUTE_BOUND, MIGRATIONS, RETRIES, STRAGGLER};
use super::model::{Activity, Analysis, Cause, Finding, Gpu, KernelRow, Scope};
use super::names::{line_name, quoted_kernel, step_name};
use super::study::MIN_WINDOW_NS;
use super::{listed, quoted};

/// From this share on, one late rank is the story, unless another finding is twice as large.
const STRAGGLING: f64 = 0.15;

const SHOWN_LINES: usize = 3;

/// A way in which a GPU loses time.
struct Loss {
    headline: &'static str,
    /// The findings that can explain it. A verdict names it only if one of them does.
    findings: &'static [&'static str],
}

const fn loss(headline: &'static str, findings: &'static [&'static str]) -> Loss {
    Loss { headline, findings }
}

const COMMUNICATION: Loss = loss("Held back by communication", &["exposed-communication"]);
const COPIES: Loss = loss(
    "Held back by copies",
    &["pageable-copies", "exposed-copies", "tiny-copies", "device-copies", MIGRATIONS],
);
const OF_THE_CPU: &[&str] = &[
    "cpu-bound",
    "launch-bound",
    "sync-in-loop",
    "allocation-in-loop",
    "slow-calls",
    "slow-steps",
    "starved-loader",
    "gil-contention",
    "too-few-cores",
];
const OF_LAUNCHES: &[&str] = &["launch-bound", "launch-gaps", "slow-calls", "sync-in-loop"];

/// Each cause of idle time, with the end of a sentence.
const IDLE: [(Cause, Loss, &str); 6] = [
    (Cause::Cpu, loss("Held back by the CPU", OF_THE_CPU), "because the CPU has not launched the next work"),
    (
        Cause::Sync,
        loss("Held back by synchronisation", &["sync-in-loop", "slow-calls"]),
        "inside blocking synchronisations and copies",
    ),
    (
        Cause::Allocation,
        loss("Held back by allocation", &["allocation-in-loop", RETRIES, "slow-calls"]),
        "while the CPU allocates or frees memory",
    ),
    (
        Cause::StreamWait,
        loss("Held back by waits between streams", &["stream-waits"]),
        "while work waits on another stream",
    ),
    (Cause::Launch, loss("Held back by launches", OF_LAUNCHES), "between a launch and the start of its work"),
    (Cause::Unknown, loss("Often idle", &[]), "for reasons that the trace does not show"),
];

fn top_kernel(rows: &[(String, KernelRow)]) -> Option<String> {
    let kernels = || rows.iter().filter(|(_, row)| row.computes);
    let all: f64 = kernels().map(|(_, row)| row.time.whole.value).sum();
    if all <= 0.0 {
        return None;
    }
    let (name, row) = kernels().next()?;
    Some(format!(
        " The largest, {}, is {} of their time.",
        quoted_kernel(name),
        percent(row.time.whole.value / all)
    ))
}

impl Analysis {
    /// What limits the program, in a few words and then in a sentence.
    pub fn verdict(&self) -> (&'static str, String) {
        let sum = |time: &dyn Fn(&Gpu) -> i64| self.gpus.iter().map(|gpu| time(gpu) as f64).sum::<f64>();
        let all = sum(&|gpu| gpu.steady.recorded());
        if self.gpus.is_empty() && !self.counted.is_empty() {
            let launches =
                counted(self.counted.iter().map(|(_, row)| row.time.count).sum(), "launch", "launches");
            let largest = top_kernel(&self.counted).unwrap_or_default();
            let more = "`warplight kernels -i` gives each kernel's verdict.";
            return (
                "Counters only",
                format!("There is no timeline, but the counters of {launches}.{largest} {more}"),
            );
        } else if all == 0.0 {
            return (
                "No GPU work",
                format!(
                    "No kernel, copy or memset took any time.{}",
                    self.cpu_in_words().unwrap_or_default()
                ),
            );
        }
        if !self.is_judged() {
            return ("Too little to judge", format!("The GPU work lasts only {}.", duration(all)));
        }
        if self.gpus.iter().all(|gpu| gpu.is_replayed) {
            let (time, largest) =
                (sum(&|gpu| gpu.whole.computing()), top_kernel(&self.kernels).unwrap_or_default());
            return ("Kernels only", format!("The traced kernels compute for {}.{largest}", duration(time)));
        }
        let part = |activity| sum(&|gpu| gpu.steady.parts[activity]);
        let cause = |cause| sum(&|gpu| gpu.steady.idle[cause]);
        let (compute, idle) =
            (sum(&|gpu| gpu.steady.computing()), part(Activity::Idle) - cause(Cause::Unrecorded));
        let (exposed, copies) = (part(Activity::Exposed), part(Activity::Copies));
        let mut causes: Vec<(f64, &Loss, &str)> =
            IDLE.iter().map(|(it, loss, why)| (cause(*it), loss, *why)).collect();
        causes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let why = match causes[..] {
            [(most, _, first), (next, _, second), ..] if most <= idle / 2.0 => {
                format!(": {} {first}, and {} {second}", percent(most / all), percent(next / all))
            }
            _ => format!(", mostly {}", causes[0].2),
        };
        let has_steps = self.gpus.iter().all(|gpu| gpu.steps.is_some());
        let when = if has_steps { "After warm-up, the" } else { "The" };
        let subject = if self.gpus.len() > 1 { "GPUs are" } else { "GPU is" };
        let losses = [
            (exposed, format!(" Exposed communication takes {}.", percent(exposed / all))),
            (copies, format!(" Copies with no kernel running take {}.", percent(copies / all))),
            (idle, format!(" The {subject} idle for {}{why}.", percent(idle / all))),
        ];
        let losses: String =
            losses.into_iter().filter(|(time, _)| *time >= 0.05 * all).map(|(_, words)| words).collect();
        let subject = if self.gpus.len() > 1 { "GPUs run" } else { "GPU runs" };
        let kernels = format!("{when} {subject} compute kernels {} of the time.", percent(compute / all));
        let most = self.findings.first().map_or(0.0, |first| first.saving);
        let is_late = |it: &&Finding| it.id == STRAGGLER && it.share >= STRAGGLING && 2.0 * it.saving >= most;
        if let Some(late) = self.findings.iter().find(is_late) {
            return ("Held back by one GPU", format!("{}. {kernels}{losses}", late.title));
        } else if compute >= COMPUTE_BOUND * all {
            let stalls = self.findings.iter().find(|finding| finding.id == MIGRATIONS);
            let stalls =
                stalls.map(|it| format!(" They wait for pages to migrate for up to {}.", percent(it.share)));
            let largest = top_kernel(&self.kernels).unwrap_or_default();
            return ("Bound by kernels", format!("{kernels}{largest}{}{losses}", stalls.unwrap_or_default()));
        }
        let candidates = [(copies, &COPIES), (exposed, &COMMUNICATION), (causes[0].0, causes[0].1)];
        let (_, largest) = candidates.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or(candidates[0]);
        let is_explained =
            largest.findings.is_empty() || self.findings.iter().any(|it| largest.findings.contains(&it.id));
        (if is_explained { largest.headline } else { "No single cause" }, kernels + &losses)
    }

    /// Where a run with no GPU work spends most time.
    fn cpu_in_words(&self) -> Option<String> {
        let cpu = self.cpu.as_ref()?;
        let (range, time) =
            cpu.by_range.iter().find_map(|(range, time)| Some((range.as_ref()?, *time as f64)))?;
        Some(format!(
            " The CPU spends {} of its time in {}.",
            percent(time / cpu.recorded() as f64),
            quoted(range)
        ))
    }

    /// Whether any GPU has enough work to look for findings in.
    pub fn is_judged(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.steady.recorded() >= MIN_WINDOW_NS)
    }

    /// The steps of the first GPU that has any.
    pub fn steps_in_words(&self) -> Option<String> {
        let (steps, gpu) = (self.steps()?, self.gpus.iter().find(|gpu| gpu.steps.is_some()));
        let whose = match gpu {
            Some(gpu) if self.gpus.len() > 1 => format!(" on {}", gpu.label),
            _ => String::new(),
        };
        let count = counted(steps.all.len() as u64, "step", "steps");
        let range = step_name(&steps.range);
        let mut words = match (steps.all.len(), duration(steps.median.value)) {
            (1, time) => format!("{count} of {range}{whose}, {time}."),
            (_, time) => format!("{count} of {range}{whose}, typically {time} each."),
        };
        if steps.warm_up > 0 {
            let time = duration(steps.all[..steps.warm_up].iter().map(|step| step.duration as f64).sum());
            words += &format!(" Warm-up: {}, {time}.", counted(steps.warm_up as u64, "step", "steps"));
        }
        let slow = || steps.all.iter().filter(|step| step.is_slow).map(|step| step.duration);
        if let Some(worst) = slow().max() {
            words += &format!(
                " Slow: {}, up to {}.",
                counted(slow().count() as u64, "step", "steps"),
                duration(worst as f64)
            );
        }
        Some(words)
    }

    /// The memory and the power of the GPU that holds most.
    pub fn condition_in_words(&self) -> Option<String> {
        let gpu = self.gpus.iter().rev().max_by_key(|gpu| gpu.condition.peak.map(|peak| peak.bytes))?;
        let words = gpu.condition.in_words()?;
        Some(if self.gpus.len() > 1 { format!("{}: {words}", gpu.label) } else { words })
    }

    pub fn heading(&self, scope: Scope) -> &'static str {
        match (scope, self.scopes().len()) {
            (_, 1) => "Where the time went",
            (Scope::Steady, _) => "Where the steady state went",
            (Scope::Whole, _) => "The whole span, with start-up",
        }
    }

    /// What `--step` could name.
    pub fn repeating_ranges(&self) -> String {
        let repeating = self.ranges.iter().filter(|(_, row)| row.cpu.count > 1).take(8);
        let names: Vec<String> = repeating.map(|(name, _)| quoted(name)).collect();
        if names.is_empty() {
            "no range repeats at all".into()
        } else {
            format!("the longest that repeat are {}", names.join(", "))
        }
    }

    /// The average over its GPU's steady steps.
    pub fn saving_per_step(&self, finding: &Finding) -> Option<f64> {
        Some(finding.saving / self.gpus[finding.gpus[0]].steps.as_ref()?.steady().len() as f64)
    }

    /// Such as `up to 12 ms a step (30%), 240 ms in all`.
    pub fn bound_in_words(&self, finding: &Finding) -> String {
        if finding.saving == 0.0 {
            return "it costs no time yet".into();
        }
        let (all, share) = (duration(finding.saving), percent(finding.share));
        match self.saving_per_step(finding) {
            Some(each) if each < finding.saving => {
                format!("up to {} a step ({share}), {all} in all", duration(each))
            }
            Some(_) => format!("up to {all} a step ({share})"),
            None => format!("up to {all} ({share})"),
        }
    }

    /// Each of a finding's first lines, such as ``train.py:42 in `main`, 31 ms a step``.
    pub fn source_in_words(&self, finding: &Finding) -> Vec<String> {
        let steps = self.gpus[finding.gpus[0]]
            .steps
            .as_ref()
            .map(|steps| steps.steady().len())
            .filter(|&count| count > 1);
        let line = |(line, time): &(SourceLine, f64)| {
            let function =
                if line.line.is_some() { format!(" in {}", quoted(&line.function)) } else { String::new() };
            if *time == 0.0 {
                return format!("{}{function}", line_name(line));
            }
            let time =
                steps.map_or(duration(*time), |count| format!("{} a step", duration(time / count as f64)));
            format!("{}{function}, {time}", line_name(line))
        };
        finding.source.iter().take(SHOWN_LINES).map(line).collect()
    }

    /// Whose figures a finding has, and who else has it. Unset with one GPU.
    pub fn gpus_in_words(&self, finding: &Finding) -> Option<String> {
        if self.gpus.len() < 2 {
            return None;
        }
        let (first, others) = finding.gpus.split_first()?;
        let label = &self.gpus[*first].label;
        Some(if others.is_empty() {
            label.clone()
        } else {
            format!("{label}; also found on {}", listed(&self.gpus, others))
        })
    }

    /// The filters that show a finding's clearest instance, with a little on each side.
    pub fn filters(finding: &Finding) -> String {
        let (from, to) = (finding.place.0 as f64, finding.place.1 as f64);
        let margin = ((to - from) / 2.0).max(200_000.0);
        let places = (10.0 - margin.log10().floor()).clamp(0.0, 9.0) as usize;
        format!(
            "--from {:.places$} --to {:.places$}",
            ((from - margin) / 1e9).max(0.0),
            ((to + margin) / 1e9).max(1e-3)
        )
    }

    /// A line for each of the first findings, and for those that are not about time.
    pub fn headlines(&self, most: usize) -> Vec<String> {
        let line = |finding: &Finding| {
            let first = finding.source.first().map(|(line, _)| line_name(line));
            let place = first.filter(|line| !finding.title.contains(line)).map(|line| format!(", at {line}"));
            format!("{}: {}{}", finding.title, self.bound_in_words(finding), place.unwrap_or_default())
        };
        let shown = self
            .findings
            .iter()
            .enumerate()
            .filter(|(place, finding)| *place < most || finding.saving == 0.0);
        shown.map(|(_, finding)| line(finding)).collect()
    }

    /// What the findings' percentages are of.
    pub fn findings_in_words(&self) -> &'static str {
        if self.findings.is_empty() {
            "Nothing was found that could win back 5% of the time."
        } else if self.gpus.iter().all(|gpu| gpu.steps.is_some()) {
            "Savings are upper bounds, as shares of the steady state. They overlap, so do not add them."
        } else {
            "Savings are upper bounds, as shares of the span. They overlap, so do not add them."
        }
    }
}
