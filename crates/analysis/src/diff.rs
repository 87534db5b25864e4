//! What changed between two runs, with noise told apart from change.

use std::collections::BTreeMap;

use warplight_core::text::duration;
use warplight_report::stacks::SourceLine;
use warplight_report::{Report, Result};

use crate::analyze::model::{Activity, Cause, Estimate, Gpu, LineRow, StepTimes, Tally};
use crate::analyze::{Analysis, Choice, PATTERN, analyze, quoted, sounds_like_a_step, step_name};

/// A change must be this many standard errors,
const ERRORS: f64 = 3.0;
/// and this share: clocks and temperature move whole runs, which no spread within one shows.
const DRIFT: f64 = 0.02;
/// Work outside the steady steps gets a note if it rose by this share of a run,
const OUTSIDE_SHARE: f64 = 0.05;
/// and by more than the steps that a recording's two edges can cut.
const OUTSIDE_STEPS: f64 = 2.0;
/// Runs differ in length if the counts of the kernels with this share of the time change by one factor,
const MOST: f64 = 0.8;
/// give or take this share.
const LEEWAY: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Slower,
    Faster,
    Appeared,
    Vanished,
    /// Within the noise.
    Same,
}

/// One figure of both runs, for a steady step or for the whole.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub before: Estimate,
    pub after: Estimate,
    /// How many instances there were before and after.
    pub counts: [f64; 2],
}

impl Change {
    pub fn difference(&self) -> f64 {
        self.after.value - self.before.value
    }

    /// Unset if there was nothing before.
    pub fn percent(&self) -> Option<f64> {
        (self.before.value > 0.0).then(|| 100.0 * self.difference() / self.before.value)
    }

    /// The noise, as a percentage of what there was before.
    pub fn noise_percent(&self) -> f64 {
        100.0 * self.noise() / self.before.value.max(1.0)
    }

    /// The largest difference that counts as none.
    pub fn noise(&self) -> f64 {
        (ERRORS * self.before.error.hypot(self.after.error)).max(DRIFT * self.before.value)
    }

    pub fn verdict(&self) -> Verdict {
        match self.counts.map(|count| count > 0.0) {
            [false, true] => Verdict::Appeared,
            [true, false] => Verdict::Vanished,
            _ if self.difference() > self.noise() => Verdict::Slower,
            _ if self.difference() < -self.noise() => Verdict::Faster,
            _ => Verdict::Same,
        }
    }
}

pub struct Diff {
    /// The range that marks a step, if the figures are for a step.
    pub step: Option<String>,
    /// How many steps each run has, and how many are warm-up.
    pub steps: [(usize, usize); 2],
    pub gpus: [usize; 2],
    /// Busy time, summed over the GPUs.
    pub gpu_time: Change,
    /// A step's median, or the span, as a mean over the GPUs.
    pub elapsed: Change,
    /// The slowest GPU's time and the mean step, by name. They show what a mean of medians hides.
    pub other_elapsed: Vec<(&'static str, Change)>,
    /// Each activity's time, summed over the GPUs. Their spread is not known.
    pub parts: [[f64; 2]; Activity::ALL.len()],
    /// Busy time in warm-up and outside the steps, where that is left out.
    pub outside: [f64; 2],
    /// Largest difference first.
    pub kernels: Vec<(String, Change)>,
    pub ranges_on_gpu: Vec<(String, Change)>,
    pub ranges_on_cpu: Vec<(String, Change)>,
    /// The user's lines, by the work that they launched and by the launching threads' samples.
    pub lines_on_gpu: Vec<(String, Change)>,
    pub lines_on_cpu: Vec<(String, Change)>,
    /// The highest peak of any process on any GPU, in bytes, if both runs have one of the same kind.
    pub memory: Option<[i64; 2]>,
    pub notes: Vec<String>,
}

/// Analyses both runs, so that they agree on what a step is if they can.
pub fn analyze_both(runs: [&Report; 2], steps: Choice) -> Result<[Analysis; 2]> {
    let of = |run: usize, steps| analyze(std::slice::from_ref(runs[run]), steps);
    let before = of(0, steps.clone())?;
    if !matches!(steps, Choice::Any) {
        return Ok([before, of(1, steps)?]);
    }
    let after = of(1, step_range(&before).map_or(steps, |range| Choice::Preferably(range.to_owned())))?;
    let mut both = [before, after];
    // A run of one or two steps cannot show what its step is, and the other run can.
    for (run, other) in [(1, 0), (0, 1)] {
        let wanted = step_range(&both[other]).filter(|&range| step_range(&both[run]) != Some(range));
        let Some(range) = wanted
            .filter(|&range| range == PATTERN || both[run].ranges.iter().any(|(name, _)| name == range))
        else {
            continue;
        };
        let again = of(run, Choice::Only(range.to_owned()))?;
        let in_steps = again.gpus.iter().flat_map(|gpu| &gpu.steps).flat_map(|steps| &steps.all);
        if 2.0 * in_steps.map(|step| step.busy as f64).sum::<f64>() >= busy(&again) {
            both[run] = again;
        }
    }
    Ok(both)
}

fn busy(run: &Analysis) -> f64 {
    run.gpus.iter().map(|gpu| gpu.busy.value).sum()
}

/// Unset unless nearly all the work is on GPUs that have steps.
fn step_range(run: &Analysis) -> Option<&str> {
    if let Some(steps) = run.cpu_steps() {
        return Some(&steps.range);
    }
    let stepped = || run.gpus.iter().filter(|gpu| gpu.steps.is_some());
    let is_most = stepped().map(|gpu| gpu.busy.value).sum::<f64>() >= 0.95 * busy(run);
    if is_most { stepped().find_map(|gpu| Some(gpu.steps.as_ref()?.range.as_str())) } else { None }
}

impl Diff {
    /// Compares steady steps if both runs have the same ones. `whole` says that none were wanted.
    pub fn new(runs: &[Analysis; 2], whole: bool) -> Self {
        let found = runs.each_ref().map(step_range);
        let step = match found {
            [Some(before), Some(after)]
                if before == after || [before, after].into_iter().all(sounds_like_a_step) =>
            {
                Some(before.to_owned())
            }
            _ => None,
        };
        let per_step = step.is_some();
        let gpus = |run: usize| runs[run].gpus.iter().filter(move |gpu| !per_step || gpu.steps.is_some());
        let summed = |figure: &dyn Fn(&Gpu, usize) -> Estimate| {
            let [before, after] = [0, 1].map(|run| {
                let mut sum = Estimate::default();
                gpus(run).for_each(|gpu| sum += figure(gpu, gpus(run).count()));
                sum
            });
            Change { before, after, counts: [1.0; 2] }
        };
        let elapsed = |gpu: &Gpu, gpus: usize| {
            let span = Estimate { value: gpu.whole.recorded() as f64, error: gpu.busy.error };
            let Estimate { value, error } = match &gpu.steps {
                Some(steps) if per_step => steps.median,
                _ => span,
            };
            Estimate { value: value / gpus as f64, error: error / gpus as f64 }
        };
        let part = |gpu: &Gpu, activity: Activity| {
            let (times, count) = match &gpu.steps {
                Some(steps) if per_step => (&gpu.steady, steps.steady().len()),
                _ => (&gpu.whole, 1),
            };
            let unrecorded = if activity == Activity::Idle { times.idle[Cause::Unrecorded] } else { 0 };
            (times.parts[activity] - unrecorded) as f64 / count as f64
        };
        let outside =
            |gpu: &Gpu| (gpu.whole.busy() - gpu.steps.as_ref().map_or(0, |_| gpu.steady.busy())) as f64;
        let steps = |run: &Analysis| run.steps().map(|it| (it.all.len(), it.warm_up));
        let on_cpu = |run: &Analysis| match run.cpu_steps() {
            Some(steps) if per_step => Some(steps.median),
            _ => run.cpu.as_ref().map(|cpu| Estimate { value: (cpu.span.1 - cpu.span.0) as f64, error: 0.0 }),
        };
        let slowest =
            |run: usize| gpus(run).map(|gpu| elapsed(gpu, 1)).max_by(|a, b| a.value.total_cmp(&b.value));
        let mean_step = |run: usize| {
            let steps = gpus(run).flat_map(|gpu| &gpu.steps).chain(runs[run].cpu_steps());
            steps.map(|steps| steps.mean).max_by(|a, b| a.value.total_cmp(&b.value))
        };
        let has_several = gpus(0).chain(gpus(1)).count() > 2;
        let mut other_elapsed = Vec::new();
        if has_several {
            other_elapsed.push(("The slowest GPU's time", [0, 1].map(slowest)));
        }
        if per_step {
            other_elapsed.push(("The mean step", [0, 1].map(mean_step)));
        }
        let other_elapsed = other_elapsed.into_iter().filter_map(|(what, [before, after])| {
            Some((what, Change { before: before?, after: after?, counts: [1.0; 2] }))
        });
        let elapsed = match runs.each_ref().map(on_cpu) {
            [Some(before), Some(after)] => Change { before, after, counts: [1.0; 2] },
            _ => summed(&elapsed),
        };
        let lines = named_lines(runs);
        let lines = lines.each_ref().map(Vec::as_slice);
        let mut diff = Self {
            step,
            steps: runs.each_ref().map(|run| steps(run).unwrap_or_default()),
            gpus: runs.each_ref().map(|run| run.gpus.len()),
            gpu_time: summed(&|gpu, _| if per_step { gpu.busy_per_step } else { gpu.busy }),
            elapsed,
            other_elapsed: other_elapsed.collect(),
            parts: Activity::ALL
                .map(|activity| [0, 1].map(|run| gpus(run).map(|gpu| part(gpu, activity)).sum())),
            outside: runs
                .each_ref()
                .map(|run| if per_step { run.gpus.iter().map(outside).sum() } else { 0.0 }),
            kernels: paired(runs.each_ref().map(|run| &run.kernels[..]), |row| &row.time, per_step),
            ranges_on_gpu: paired(runs.each_ref().map(|run| &run.ranges[..]), |row| &row.gpu, per_step),
            ranges_on_cpu: paired(runs.each_ref().map(|run| &run.ranges[..]), |row| &row.cpu, per_step),
            lines_on_gpu: paired(lines, |row| &row.gpu, per_step),
            lines_on_cpu: paired(lines, |row| &row.cpu, per_step),
            memory: None,
            notes: Vec::new(),
        };
        diff.ranges_on_gpu.retain(|(_, change)| change.before.value + change.after.value > 0.0);
        diff.add_notes(runs, found, whole);
        match runs.each_ref().map(|run| run.memory_peak) {
            [Some(before), Some(after)] if before.is_of_tensors == after.is_of_tensors => {
                diff.memory = Some([before.bytes, after.bytes]);
            }
            [Some(_), Some(_)] => diff.notes.push(
                "Memory is not compared: one run has tensors, and the other what the driver gave.".into(),
            ),
            _ => {}
        }
        diff
    }

    /// The change of the peak of memory, in percent. It is infinite if nothing was held before.
    pub fn memory_percent(&self) -> Option<f64> {
        let [before, after] = self.memory?.map(|bytes| bytes as f64);
        Some(if before == after { 0.0 } else { 100.0 * (after - before) / before })
    }

    /// What [`Self::elapsed`] is the time of.
    pub fn subject(&self) -> &'static str {
        if self.step.is_some() { "Step time" } else { "The span" }
    }

    pub fn has_gpus(&self) -> bool {
        self.gpus != [0; 2]
    }

    /// Whether a run has nothing from which to tell the noise of its time.
    pub fn lacks_noise(&self) -> bool {
        if self.step.is_some() {
            self.steps.iter().any(|(all, warm_up)| all - warm_up < 2)
        } else {
            !self.has_gpus()
        }
    }

    fn add_notes(&mut self, runs: &[Analysis; 2], found: [Option<&str>; 2], whole: bool) {
        let are_filtered_alike = runs[0].filters == runs[1].filters;
        if are_filtered_alike {
            self.notes.extend(runs[0].filters.clone());
        }
        for (run, which) in runs.iter().zip(["Before", "After"]) {
            let filters = if are_filtered_alike { None } else { run.filters.as_ref() };
            self.notes.extend(filters.into_iter().chain(&run.doubts).map(|note| format!("{which}: {note}")));
        }
        let shown = self.elapsed.percent().unwrap_or(0.0).max(0.0);
        for (what, change) in self.other_elapsed.iter().filter(|(_, it)| it.verdict() == Verdict::Slower) {
            let percent = change.percent().filter(|percent| *percent > shown + 100.0 * LEEWAY);
            self.notes.extend(percent.map(|percent| format!("{what} rose by {percent:.1}%.")));
        }
        self.notes.extend(self.step.as_ref().and_then(|_| longer_warm_up(runs)));
        let why = match found {
            _ if whole || self.step.is_some() => None,
            [Some(before), Some(after)] => {
                Some(format!("The runs' steps differ ({} and {})", step_name(before), step_name(after)))
            }
            [None, None] => Some("No steps were found".into()),
            _ => Some("Only one run has steps".into()),
        };
        let advice = "so whole runs are compared, which is fair only if they do the same work. \
                      Put each step in an NVTX range, or name one with --step.";
        self.notes.extend(why.map(|why| format!("{why}, {advice}")));
        if let (Some(_), [Some(before), Some(after)]) = (&self.step, found)
            && before != after
        {
            self.notes.push(format!("A step is {} before and {} after.", quoted(before), quoted(after)));
        }
        self.notes.extend(if self.step.is_some() {
            self.rise_outside_steps(runs)
        } else {
            self.other_length()
        });
        if self.step.is_some() && self.steps.iter().any(|(all, warm_up)| all - warm_up < 5) {
            self.notes.push("With fewer than 5 steady steps, noise is hard to tell from change.".into());
        }
        let [before, after] = runs.each_ref().map(|run| run.gpus.first().and_then(|gpu| gpu.name.as_deref()));
        if let Some((before, after)) = before.zip(after).filter(|(before, after)| before != after) {
            self.notes.push(format!("The GPUs differ: {} and {}.", quoted(before), quoted(after)));
        }
        if self.gpus[0] != self.gpus[1] {
            self.notes.push(format!(
                "The runs use {} and {} GPUs, and GPU time is summed over them.",
                self.gpus[0], self.gpus[1]
            ));
        }
    }

    /// Only a note, since launching everything twice can be the regression itself.
    fn other_length(&self) -> Option<String> {
        let changes = || self.kernels.iter().map(|(_, change)| change);
        let factor = |change: &Change| change.counts[1] / change.counts[0];
        let usual = factor(changes().max_by(|a, b| a.before.value.total_cmp(&b.before.value))?);
        let alike = changes().filter(|change| (factor(change) / usual - 1.0).abs() <= LEEWAY);
        let is_most = alike.map(|change| change.before.value).sum::<f64>()
            > MOST * changes().map(|change| change.before.value).sum::<f64>();
        (is_most && (usual - 1.0).abs() > LEEWAY).then(|| {
            let percent = 100.0 * (self.gpu_time.after.value / usual / self.gpu_time.before.value - 1.0);
            format!(
                "The main kernels ran {usual:.2} times as often, so the runs may differ in length. For as many \
                 launches, GPU time changes by {percent:+.1}%."
            )
        })
    }

    /// A regression there would otherwise pass for no change at all.
    fn rise_outside_steps(&self, [before, after]: &[Analysis; 2]) -> Option<String> {
        // A step that now counts as warm-up brings its usual work along.
        let moved = self.steps[1].1.saturating_sub(self.steps[0].1).saturating_sub(1) as f64;
        let rise = self.outside[1] - self.outside[0] - moved * self.gpu_time.after.value;
        if rise <= (OUTSIDE_SHARE * busy(after)).max(OUTSIDE_STEPS * self.gpu_time.after.value) {
            return None;
        }
        let had: BTreeMap<&str, f64> =
            before.kernels.iter().map(|(name, row)| (name.as_str(), row.time.outside_steps)).collect();
        let (name, most) = (after.kernels.iter())
            .map(|(name, row)| (name, row.time.outside_steps - had.get(name.as_str()).unwrap_or(&0.0)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(format!(
            "GPU time in warm-up and outside the steps rose by {}, and that of {} by {}. The comparison and \
             --fail-above leave that out; --whole includes it.",
            duration(rise),
            quoted(name),
            duration(most),
        ))
    }
}

/// A note, if warm-up has more steps and its cost rose by more than a few steps' time.
fn longer_warm_up(runs: &[Analysis; 2]) -> Option<String> {
    let (before, after) = (runs[0].steps()?, runs[1].steps()?);
    let excess = |steps: &StepTimes| -> f64 {
        steps.all[..steps.warm_up].iter().map(|step| step.duration as f64 - steps.median.value).sum()
    };
    let rise = excess(after) - excess(before);
    (after.warm_up > before.warm_up + 1 && rise > OUTSIDE_STEPS * after.median.value).then(|| {
        format!(
            "Warm-up went from {} to {} steps, and costs {} more. The comparison and --fail-above leave that out; \
             --whole includes it.",
            before.warm_up,
            after.warm_up,
            duration(rise),
        )
    })
}

/// Both runs' lines, under names that they share. An edit moves lines, so where a function has as many in both
/// runs, they are paired in order.
fn named_lines(runs: &[Analysis; 2]) -> [Vec<(String, LineRow)>; 2] {
    // Samples land on lines by chance, so only those that launch work say how a function has moved.
    let mut launching: BTreeMap<(&str, &str), [Vec<u32>; 2]> = BTreeMap::new();
    for (run, analysis) in runs.iter().enumerate() {
        for (line, _) in analysis.lines.iter().filter(|(_, row)| row.gpu.count > 0) {
            launching.entry((&line.file, &line.function)).or_default()[run].extend(line.line);
        }
    }
    let name = |run: usize, line: &SourceLine| {
        let Some(number) = line.line else { return line.to_string() };
        let moved = launching
            .get(&(&*line.file, &*line.function))
            .filter(|[before, after]| before.len() == after.len());
        let pair = moved.and_then(|both| {
            both[run].binary_search(&number).ok().map(|place| (both[0][place], both[1][place]))
        });
        match pair {
            Some((before, after)) if before != after => {
                format!("{}:{before} → {after} in {}", line.file, line.function)
            }
            _ => format!("{line} in {}", line.function),
        }
    };
    [0, 1].map(|run| runs[run].lines.iter().map(|(line, row)| (name(run, line), *row)).collect())
}

fn paired<R>(runs: [&[(String, R)]; 2], tally: fn(&R) -> &Tally, per_step: bool) -> Vec<(String, Change)> {
    let mut changes: BTreeMap<&str, Change> = BTreeMap::new();
    for (run, rows) in runs.into_iter().enumerate() {
        for (name, tally) in rows.iter().map(|(name, row)| (name, tally(row))) {
            let (count, time) = if per_step {
                (tally.count_per_step, tally.per_step)
            } else {
                (tally.count as f64, tally.whole)
            };
            if count > 0.0 {
                let change = changes.entry(name).or_default();
                change.counts[run] = count;
                *[&mut change.before, &mut change.after][run] = time;
            }
        }
    }
    let mut changes: Vec<_> = changes.into_iter().map(|(name, change)| (name.to_owned(), change)).collect();
    changes.sort_by(|a, b| b.1.difference().abs().total_cmp(&a.1.difference().abs()));
    changes
}
