//! Why it is slow: where each GPU's time went, and what could be won back.
//!
//! Processes that share a GPU are read into memory together, as a [`timeline`], reduced to the few figures
//! of [`model`], and dropped. So memory follows the largest rank, not the job.

pub mod condition;
mod cpu;
mod damage;
pub mod filters;
mod findings;
mod idle;
mod idle_stacks;
pub mod model;
mod names;
mod notes;
mod pattern;
mod process_groups;
pub mod roofline;
mod sampled;
mod steps;
mod stretches;
mod study;
mod sweep;
mod tally;
mod timeline;
mod verdict;
mod work;
pub mod worth;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warplight_core::tables::{ApiCall, Range, Selection};
use warplight_core::text;

use warplight_report::{Report, Result};

pub(crate) use self::idle_stacks::idle_by_stack;
pub use self::model::Analysis;
use self::model::{CpuRun, Finding, Gpu, KernelRow};
pub(crate) use self::names::sounds_like_a_step;
pub use self::names::{quoted, shortened_kernel, step_name};
pub(crate) use self::notes::malformed_shapes;
pub use self::pattern::PATTERN;
pub use self::steps::Choice;
use self::steps::Steps;
use self::tally::Tallies;
use self::timeline::LoadedTimeline;
use crate::memory;

/// How many events an analysis would read. It holds about 60 bytes for each.
pub fn events(report: &Report) -> u64 {
    report.gpu_work_rows() + report.rows::<ApiCall>() + report.rows::<Range>()
}

pub fn analyze(reports: &[Report], steps: Choice) -> Result<Analysis> {
    let mut progress = Progress { choice: steps, ..Progress::default() };
    for (input, report) in reports.iter().enumerate() {
        progress.is_replayed = report.rows::<Selection>() > 0;
        // Processes with no GPU of their own, such as data loaders, go by the first GPU's steps.
        let mut first_steps: Option<Steps> = None;
        for group in process_groups::process_groups(report)? {
            let timeline = LoadedTimeline::load(report, &group)?;
            progress.malformed_shapes += timeline.operators.malformed;
            if !progress.is_replayed {
                progress.damage.add(&timeline);
            }
            if progress.gpus.is_empty() && group.gpus == 0 {
                first_steps = first_steps.or(progress.study_cpu(group.members[0].0, &timeline));
            }
            let mut counted = vec![false; timeline.cpus.len()];
            for gpu in (0..group.gpus).filter(|&gpu| !timeline.gpus[gpu].is_empty()) {
                let (process, steps) = progress.study((input, report), &group, &timeline, gpu)?;
                if !std::mem::replace(&mut counted[process], true) {
                    progress.tallies.add_cpu_time(&timeline, &timeline.cpus[process], steps.as_ref());
                }
                first_steps = first_steps.or(steps);
            }
            for (cpu, _) in timeline.cpus.iter().zip(counted).filter(|(_, counted)| !counted) {
                progress.tallies.add_cpu_time(&timeline, cpu, first_steps.as_ref());
            }
        }
    }
    progress.finish(reports)
}

/// What is kept from one timeline to the next.
#[derive(Default)]
struct Progress {
    choice: Choice,
    /// The input in hand is from `warplight kernels`.
    is_replayed: bool,
    gpus: Vec<Gpu>,
    cpu: Option<CpuRun>,
    damage: damage::Damage,
    findings: Vec<Finding>,
    communication: findings::Communication,
    malformed_shapes: u64,
    tallies: Tallies,
    /// Each note, with the GPUs that it is about.
    notes: BTreeMap<study::Lack, Vec<usize>>,
}

impl Progress {
    fn finish(mut self, reports: &[Report]) -> Result<Analysis> {
        label(&mut self.gpus);
        self.findings.extend(findings::straggler(&self.gpus, &self.communication));
        self.findings.extend(findings::slow_clock(&self.gpus));
        self.findings.extend(findings::of_collectives(&self.gpus, &self.communication));
        let (filters, doubts) = (filters::note(reports), self.damage.notes());
        let mut notes: Vec<String> = filters.iter().chain(&doubts).cloned().collect();
        notes.extend(malformed_shapes(self.malformed_shapes));
        // The verdict says so if no GPU has enough work.
        self.notes.retain(|lack, gpus| *lack != study::Lack::Time || gpus.len() < self.gpus.len());
        for (lack, gpus) in &self.notes {
            let whose = if gpus.len() < self.gpus.len() {
                format!("{}: ", listed(&self.gpus, gpus))
            } else {
                String::new()
            };
            notes.push(format!("{whose}{}", lack.words()));
        }
        let mut gpus: Vec<(usize, Gpu)> = self.gpus.into_iter().enumerate().collect();
        gpus.sort_by_key(|(_, gpu)| (gpu.rank, gpu.input, gpu.host.clone(), gpu.device));
        let mut places = vec![0; gpus.len()];
        for (place, (was, _)) in gpus.iter().enumerate() {
            places[*was] = place;
        }
        self.findings.iter_mut().flat_map(|finding| &mut finding.gpus).for_each(|gpu| *gpu = places[*gpu]);
        let longest_first = |rows| {
            let mut rows: Vec<(String, KernelRow)> = Vec::from_iter(rows);
            rows.sort_by_key(|(_, row)| Reverse(row.time.whole.value as i64));
            rows
        };
        let mut ranges = Vec::from_iter(self.tallies.ranges);
        ranges.sort_by_key(|(_, row)| Reverse(row.cpu.whole.value.max(row.gpu.whole.value) as i64));
        let has_only_cpu = gpus.is_empty() && reports.iter().all(|it| it.rows::<Selection>() == 0);
        let mut analysis = Analysis {
            cpu: if has_only_cpu { self.cpu } else { None },
            filters,
            doubts,
            gpus: gpus.into_iter().map(|(_, gpu)| gpu).collect(),
            findings: findings::merged(self.findings),
            notes,
            kernels: longest_first(self.tallies.kernels),
            counted: longest_first(tally::counted_launches(reports)?),
            ranges,
            lines: Vec::from_iter(self.tallies.lines),
            rooflines: roofline::rooflines(reports)?,
            memory_peak: None,
        };
        analysis.notes.extend(notes::of_inputs(reports, &analysis));
        let peaks = memory::peaks(reports)?;
        analysis.memory_peak = peaks.first().map(|it| it.peak);
        for report in reports {
            analysis.notes.extend(memory::post_mortems(report)?.iter().map(memory::PostMortem::in_words));
        }
        Ok(analysis)
    }
}

/// Gives each GPU the shortest kind of label that tells them all apart.
fn label(gpus: &mut [Gpu]) {
    let several = gpus.len() > 1;
    type Form<'a> = &'a dyn Fn(usize, &Gpu) -> Option<String>;
    let forms: [Form<'_>; 5] = [
        &|_, gpu| gpu.rank.filter(|&rank| several || rank > 0).map(|rank| format!("Rank {rank}")),
        &|_, gpu| Some(format!("GPU {}", gpu.device)),
        &|_, gpu| gpu.rank.map(|rank| format!("Rank {rank} GPU {}", gpu.device)),
        &|_, gpu| {
            Some(format!(
                "{} GPU {}",
                text::shortened(Some(&gpu.host).filter(|it| !it.is_empty())?, 24),
                gpu.device
            ))
        },
        &|place, gpu| Some(format!("GPU {} (#{})", gpu.device, place + 1)),
    ];
    let labels = forms.iter().find_map(|form| {
        let labels: Vec<String> =
            gpus.iter().enumerate().map(|(place, gpu)| form(place, gpu)).collect::<Option<_>>()?;
        (labels.iter().collect::<foldhash::HashSet<_>>().len() == gpus.len()).then_some(labels)
    });
    gpus.iter_mut().zip(labels.unwrap_or_default()).for_each(|(gpu, label)| gpu.label = label);
}

/// Such as `Rank 0, Rank 1 and 6 more`.
fn listed(gpus: &[Gpu], places: &[usize]) -> String {
    let labels: Vec<&str> =
        places.iter().take(if places.len() > 4 { 3 } else { 4 }).map(|&it| &*gpus[it].label).collect();
    match (&labels[..], places.len() - labels.len()) {
        ([others @ .., last], 0) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        (_, 0) => labels.concat(),
        (_, more) => format!("{} and {more} more", labels.join(", ")),
    }
}
