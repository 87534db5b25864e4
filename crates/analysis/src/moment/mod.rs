//! The events of a short stretch of one GPU and its process, in few enough slices to draw.

mod frames;
mod lanes;

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::tables::{ApiCall, Operation, Range};
use warplight_core::{for_each_gpu_table, names, select};
use warplight_report::stacks::{StackId, Stacks};
use warplight_report::{Process, Report, Result, TextPool};

use self::frames::Sighting;
use crate::analyze::model::{Analysis, StepTime, StepTimes};
use crate::projection::Launches;

/// The slices of all moments together, and of any one.
const MAX_SLICES: usize = 30_000;
const MAX_SLICES_OF_ONE: usize = 15_000;
const MIN_MARGIN_NS: i64 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The steady step of this number, whose length is nearest the median.
    TypicalStep(u32),
    /// There are no steps.
    Whole,
    /// A place among the findings.
    Finding(usize),
}

/// Times count from the beginning of the recording.
pub struct Moment {
    pub subject: Subject,
    /// A place among the GPUs, unless there are none.
    pub gpu: Option<usize>,
    /// What it is about, and the wider stretch that is drawn.
    pub focus: (i64, i64),
    pub span: (i64, i64),
    pub lanes: BTreeMap<Lane, Vec<Slice>>,
    /// The quietest lanes, of too many.
    pub lanes_left_out: usize,
}

/// In the order in which they are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Thread(u32, Layer),
    Stream(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Ranges,
    Frames,
    Calls,
}

#[derive(Clone, Debug)]
pub struct Slice {
    pub start: i64,
    pub end: i64,
    pub row: usize,
    pub name: Rc<str>,
    /// Above one, it stands for so many short events, and has the name of the first.
    pub count: u32,
    /// For GPU work, the thread and the time of the call that launched it.
    pub launch: Option<(u32, i64)>,
    pub line: Option<Rc<str>>,
}

impl Slice {
    fn new(start: i64, end: i64, name: Rc<str>) -> Self {
        Self { start, end, row: 0, name, count: 1, launch: None, line: None }
    }
}

impl Moment {
    fn new(subject: Subject, gpu: Option<usize>, focus: (i64, i64), margin: i64) -> Self {
        let span = (focus.0.saturating_sub(margin), focus.1.saturating_add(margin.max(1)));
        Self { subject, gpu, focus, span, lanes: BTreeMap::new(), lanes_left_out: 0 }
    }

    fn meets(&self, start: i64, end: i64) -> bool {
        start < self.span.1 && end >= self.span.0
    }
}

/// A typical step, and then each finding's clearest instance.
pub fn moments(reports: &[Report], analysis: &Analysis) -> Result<Vec<Moment>> {
    let mut moments = Vec::from_iter(typical(analysis));
    for (place, finding) in analysis.findings.iter().enumerate() {
        let margin = (finding.place.1.saturating_sub(finding.place.0) / 2).max(MIN_MARGIN_NS);
        moments.push(Moment::new(Subject::Finding(place), Some(finding.gpus[0]), finding.place, margin));
    }
    let most = (MAX_SLICES / moments.len().max(1)).min(MAX_SLICES_OF_ONE);
    let mut by_gpu: BTreeMap<Option<usize>, Vec<&mut Moment>> = BTreeMap::new();
    for moment in &mut moments {
        by_gpu.entry(moment.gpu).or_default().push(moment);
    }
    for (gpu, mut moments) in by_gpu {
        let gpu = gpu.map(|place| &analysis.gpus[place]);
        let is_wanted = |input: usize, process: &Process| match (gpu, &analysis.cpu) {
            (Some(gpu), _) => {
                (input, process.pid, process.rank, &process.host) == (gpu.input, gpu.pid, gpu.rank, &gpu.host)
            }
            (None, cpu) => cpu.as_ref().is_some_and(|cpu| (cpu.pid, cpu.rank) == (process.pid, process.rank)),
        };
        for (input, report) in reports.iter().enumerate() {
            for process in report.processes.iter().filter(|process| is_wanted(input, process)) {
                Reader::new(report, process, &mut moments).read(gpu.map(|gpu| gpu.device))?;
            }
        }
        moments.into_iter().for_each(|moment| lanes::arrange(moment, most));
    }
    Ok(moments)
}

fn typical(analysis: &Analysis) -> Option<Moment> {
    let of_finding = analysis.findings.first().map(|finding| finding.gpus[0]);
    let with_steps = || analysis.gpus.iter().position(|gpu| gpu.steps.is_some());
    let gpu = of_finding.or_else(with_steps).or((!analysis.gpus.is_empty()).then_some(0));
    let (steps, whole) = match gpu {
        Some(place) => (&analysis.gpus[place].steps, analysis.gpus[place].span),
        None => analysis.cpu.as_ref().map(|cpu| (&cpu.steps, cpu.span))?,
    };
    let (subject, focus) = match steps.as_ref().and_then(nearest_the_median) {
        Some(step) => (Subject::TypicalStep(step.number), (step.start, step.start + step.duration)),
        None => (Subject::Whole, whole),
    };
    Some(Moment::new(subject, gpu, focus, focus.1.saturating_sub(focus.0) / 20))
}

fn nearest_the_median(steps: &StepTimes) -> Option<&StepTime> {
    steps.steady().iter().min_by_key(|step| step.duration.abs_diff(steps.median.value as i64))
}

/// Reads one process once, for all the moments that show it.
struct Reader<'a, 'b> {
    report: &'a Report,
    process: &'a Process,
    moments: &'a mut [&'b mut Moment],
    names: TextPool,
    stacks: Stacks,
    /// By thread.
    sightings: HashMap<u32, Vec<Sighting>>,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(report: &'a Report, process: &'a Process, moments: &'a mut [&'b mut Moment]) -> Self {
        let (names, stacks, sightings) = Default::default();
        Self { report, process, moments, names, stacks, sightings }
    }

    fn read(mut self, device: Option<u32>) -> Result<()> {
        let (report, process) = (self.report, self.process);
        let ids = self.stacks.load(report, process)?;
        report.scan_process(
            process,
            select!(Range { name, domain, thread, start_ns, duration_ns }),
            |batch| {
                for row in batch.rows() {
                    // Python's frames are in the samples too, where their paths can be made short.
                    if let Some((start, end)) = self.times_if_shown(row.start_ns, row.duration_ns)
                        && &batch.texts[row.domain] != names::PYTHON_DOMAIN
                    {
                        let name = self.names.get(&names::folded(&batch.texts[row.name]));
                        self.add(Lane::Thread(row.thread, Layer::Ranges), &Slice::new(start, end, name));
                    }
                }
            },
        )?;
        report.scan_process(
            process,
            select!(ApiCall { name, thread, start_ns, duration_ns, stack }),
            |batch| {
                for row in batch.rows() {
                    let Some((start, end)) = self.times_if_shown(row.start_ns, row.duration_ns) else {
                        continue;
                    };
                    let stack = ids.get(row.stack);
                    let slice = Slice::new(start, end, self.names.get(&batch.texts[row.name]));
                    let slice = Slice { line: self.line_of(stack), ..slice };
                    self.add(Lane::Thread(row.thread, Layer::Calls), &slice);
                    if stack != StackId::default() {
                        self.sightings.entry(row.thread).or_default().push(Sighting { start, end, stack });
                    }
                }
            },
        )?;
        let launches = Launches::of(report, process)?;
        for_each_gpu_table!(Work => {
            report.scan_process(process, Operation::columns::<Work>().and(select!(Work { name } => name)), |batch| {
                for (work, name) in batch.rows().filter(|(work, _)| Some(work.stream.device) == device) {
                    let length = work.end_ns.saturating_sub(work.start_ns);
                    let Some((start, end)) = self.times_if_shown(work.start_ns, length) else { continue };
                    let launch = launches.call_of(&work).map(|call| (call.thread, call.start_ns - report.origin_ns()));
                    let line = self.line_of(ids.get(launches.stack_of(&work)));
                    let slice = Slice { launch, line, ..Slice::new(start, end, self.names.get(&batch.texts[name])) };
                    self.add(Lane::Stream(work.stream.id), &slice);
                }
            })?;
        });
        self.read_samples()?;
        for (thread, sightings) in std::mem::take(&mut self.sightings) {
            for slice in frames::slices(sightings, &self.stacks, &mut self.names) {
                self.add(Lane::Thread(thread, Layer::Frames), &slice);
            }
        }
        Ok(())
    }

    fn read_samples(&mut self) -> Result<()> {
        let (report, process) = (self.report, self.process);
        for owner in report.sample_owners().filter(|owner| report.shares_pids(owner, process)) {
            let ids = self.stacks.load(report, owner)?;
            report.scan_samples(owner, |row, _| {
                let stack = ids.get(row.stack);
                if let Some((start, end)) = self.times_if_shown(row.start_ns, row.duration_ns)
                    && row.pid == process.pid
                    && crate::stacked::is_of_interest(row, &self.stacks, stack)
                    && stack != StackId::default()
                {
                    self.sightings.entry(row.thread).or_default().push(Sighting { start, end, stack });
                }
            })?;
        }
        Ok(())
    }

    fn times_if_shown(&self, start_ns: i64, duration_ns: i64) -> Option<(i64, i64)> {
        let start = start_ns.saturating_sub(self.report.origin_ns());
        let end = start.saturating_add(duration_ns.max(0));
        self.moments.iter().any(|moment| moment.meets(start, end)).then_some((start, end))
    }

    fn line_of(&mut self, stack: StackId) -> Option<Rc<str>> {
        let line = self.stacks.line(self.stacks.line_of(stack)?);
        Some(self.names.get(&line.to_string()))
    }

    fn add(&mut self, lane: Lane, slice: &Slice) {
        for moment in self.moments.iter_mut().filter(|moment| moment.meets(slice.start, slice.end)) {
            moment.lanes.entry(lane).or_default().push(slice.clone());
        }
    }
}
