//! Choosing launches by name and number, and logging what became of them.

use std::sync::Arc;

use foldhash::HashMap;
use warplight_core::kernel_classes::is_communication;
use warplight_core::names;
use warplight_counters::{Request, Tally, outcome};
use warplight_cupti::{Call, Launch};
use warplight_log::records::{Metric, NONE, SelectedName, Selection};
use warplight_log::{Stream, clock};

use super::gpu::Counted;
use crate::recorder::Recorder;

/// When the remembered names exceed this, they are forgotten.
const NAME_BYTES: usize = 4 << 20;

pub struct Chooser {
    recorder: &'static Recorder,
    stream: Stream,
    tally: Tally,
    /// By mangled name.
    known: HashMap<Arc<[u8]>, Known>,
    name_bytes: usize,
}

#[derive(Clone, Copy)]
struct Known {
    matches: bool,
    collective: bool,
    /// Its number in the log, once it is there.
    logged: Option<u32>,
}

/// A launch that will be logged.
pub struct Choice {
    name: Arc<[u8]>,
    pub outcome: &'static str,
    pub record: Selection,
}

impl Chooser {
    pub fn new(recorder: &'static Recorder) -> Self {
        let stream = Stream::new(recorder.log.clone());
        Self { recorder, stream, tally: Tally::default(), known: HashMap::default(), name_bytes: 0 }
    }

    /// A launch whose kernels cannot be seen. Any of them might match, so it is listed.
    pub fn unnamed(&mut self, request: &Request, name: &str, why: &'static str) -> Option<Choice> {
        // On a copy, since this is not one of the launches that the flags count.
        { self.tally }.admits(request).then(|| Choice::new(self.look_up(request, name.as_bytes()).0, why))
    }

    /// `None` if the launch is of no interest. A collective comes back as skipped.
    pub fn consider(&mut self, request: &Request, mangled: &[u8]) -> Option<Choice> {
        let (name, known) = self.tally.admits(request).then(|| self.look_up(request, mangled))?;
        known
            .matches
            .then(|| Choice::new(name, if known.collective { outcome::NCCL } else { outcome::FAILED }))
    }

    pub fn is_collective(&mut self, request: &Request, mangled: &[u8]) -> bool {
        self.look_up(request, mangled).1.collective
    }

    /// Whether `--launch-skip` takes a launch that could be counted.
    pub fn skips(&mut self, request: &Request) -> bool {
        self.tally.skips(request)
    }

    /// Numbers a launch that was not skipped, unless `--launch-count` leaves it out.
    pub fn select(&mut self, request: &Request, choice: &mut Choice) -> bool {
        let number =
            self.tally.select(request).filter(|&number| request.count.is_none_or(|count| number < count));
        number.inspect(|&number| choice.record.launch = number as u32).is_some()
    }

    pub fn log(&mut self, mut choice: Choice, counted: Option<Counted>) {
        let name = self.log_name(&choice.name);
        if let Some(counted) = &counted {
            // The duration is the first metric of every plan.
            let duration = counted.values.first().copied().unwrap_or_default();
            (choice.outcome, choice.record.duration) = (outcome::COUNTED, duration.round() as i64);
            choice.record.passes = counted.plan.passes;
        }
        self.stream.append(name, &choice.record, choice.outcome.as_bytes());
        let Some(Counted { plan, values }) = counted else { return };
        for (metric, value) in plan.metrics.iter().zip(values) {
            let text = format!("{} {}", metric.name, metric.unit);
            self.stream.append(0, &Metric { value: value.to_bits() }, text.as_bytes());
        }
        self.recorder.log.flush();
    }

    fn look_up(&mut self, request: &Request, mangled: &[u8]) -> (Arc<[u8]>, Known) {
        if let Some((name, known)) = self.known.get_key_value(mangled) {
            return (name.clone(), *known);
        }
        if self.name_bytes > NAME_BYTES {
            (self.known, self.name_bytes) = Default::default();
        }
        let text = String::from_utf8_lossy(mangled);
        let demangled = names::demangle(&text);
        let function = names::base(&demangled);
        let collective = is_communication(&demangled);
        let known =
            Known { matches: request.matches_name(function, &demangled, &text), collective, logged: None };
        let name: Arc<[u8]> = mangled.into();
        self.known.insert(name.clone(), known);
        self.name_bytes += mangled.len() + 64;
        (name, known)
    }

    /// A name's number is `name_bytes` when it was logged, which only grows until all are forgotten.
    fn log_name(&mut self, name: &[u8]) -> u32 {
        if let Some(Known { logged: Some(number), .. }) = self.known.get(name) {
            return *number;
        }
        self.name_bytes += 1;
        let number = self.name_bytes as u32;
        self.stream.append(number, &SelectedName {}, name);
        if let Some(known) = self.known.get_mut(name) {
            known.logged = Some(number);
        }
        number
    }
}

impl Choice {
    fn new(name: Arc<[u8]>, outcome: &'static str) -> Self {
        let (launch, registers, static_shared, local_per_thread) = (NONE, NONE, NONE, NONE);
        let record = Selection { launch, registers, static_shared, local_per_thread, ..Selection::default() };
        Self { name, outcome, record }
    }

    pub fn at(mut self, call: Call<'_>, device: u32) -> Self {
        let (start, context, correlation) = (clock::realtime(), call.context_id(), call.correlation());
        self.record = Selection { start, device, context, correlation, ..self.record };
        self
    }

    pub fn shaped(mut self, launch: &Launch<'_>) -> Self {
        let Launch { grid, block, dynamic_shared, .. } = *launch;
        self.record = Selection { grid, block, dynamic_shared, ..self.record };
        self
    }

    pub fn is_selected(&self) -> bool {
        self.record.launch != NONE
    }
}
