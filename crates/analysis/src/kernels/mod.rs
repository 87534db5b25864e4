//! What `warplight kernels` shows: each selected launch with its counters, or with what tracing knows of it.
//!
//! `readings` turns a launch into named figures, and `verdict` judges them.

mod groups;
pub mod readings;
mod verdict;

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::tables::{Counter, Kernel, Selection};
use warplight_core::{names, select};
use warplight_counters::{Request, Tally, outcome};
use warplight_report::{Device, Process, Report, Result, TextPool};

pub use self::groups::{Group, groups};
pub use self::verdict::Verdict;
use crate::occupancy::{self, Occupancy, Shape};

/// One selected launch.
pub struct Launch<'a> {
    pub process: &'a Process,
    pub name: Rc<str>,
    pub mangled_name: Rc<str>,
    /// `counted`, `traced` or `failed`.
    pub outcome: &'static str,
    /// Its texts mean nothing, having outlived their batch.
    pub row: Selection,
    /// From its counters or from the trace.
    pub duration_ns: Option<i64>,
    pub metrics: Vec<Value>,
}

pub struct Value {
    pub metric: Rc<str>,
    pub unit: Rc<str>,
    pub value: Option<f64>,
}

#[derive(Default)]
pub struct Launches<'a> {
    /// In order of time.
    pub selected: Vec<Launch<'a>>,
    /// By why, and name.
    pub skipped: BTreeMap<(Rc<str>, Rc<str>), u64>,
}

impl<'a> Launches<'a> {
    /// What `warplight kernels` selected.
    pub fn of_selections(report: &'a Report) -> Result<Self> {
        let (mut all, mut pool) = (Self::default(), TextPool::default());
        for process in &report.processes {
            let mut own: Vec<Launch<'a>> = Vec::new();
            report.scan_whole::<Selection>(process, |batch| {
                for &row in &batch.rows {
                    let (name, said) = (pool.get(&batch.texts[row.name]), &batch.texts[row.outcome]);
                    if row.launch.is_none() {
                        *all.skipped.entry((pool.get(said), name)).or_default() += 1;
                        continue;
                    }
                    let known = [outcome::COUNTED, outcome::TRACED].into_iter().find(|known| *known == said);
                    let outcome = known.unwrap_or(outcome::FAILED);
                    let (mangled_name, metrics) = (pool.get(&batch.texts[row.mangled_name]), Vec::new());
                    let duration_ns = (outcome == outcome::COUNTED).then_some(row.duration_ns);
                    own.push(Launch { process, name, mangled_name, outcome, row, duration_ns, metrics });
                }
            })?;
            add_counters(report, process, &mut own, &mut pool)?;
            add_traces(report, process, &mut own)?;
            all.selected.append(&mut own);
        }
        all.selected.sort_by_key(|launch| launch.row.start_ns);
        Ok(all)
    }

    /// The kernels of a timeline whose names match, as if each had been selected and traced.
    pub fn of_timeline(report: &'a Report, request: &Request) -> Result<Self> {
        let (mut all, mut pool) = (Self::default(), TextPool::default());
        for process in &report.processes {
            report.scan_whole::<Kernel>(process, |batch| {
                let mut named = HashMap::default();
                for kernel in &batch.rows {
                    let found = named.entry((kernel.name, kernel.mangled_name)).or_insert_with(|| {
                        let (name, mangled) = (&batch.texts[kernel.name], &batch.texts[kernel.mangled_name]);
                        // What is skipped before matching is counted among all launches.
                        let wanted = request.matches_name(names::base(name), name, mangled);
                        (wanted || request.skip_before_match > 0).then(|| (pool.get(name), pool.get(mangled)))
                    });
                    let Some((name, mangled_name)) = found.clone() else { continue };
                    let Kernel { start_ns, device, context, stream, correlation, .. } = *kernel;
                    let row =
                        Selection { start_ns, device, context, stream, correlation, ..Selection::default() };
                    let (outcome, duration_ns, metrics) = (outcome::TRACED, None, Vec::new());
                    let mut launch =
                        Launch { process, name, mangled_name, outcome, row, duration_ns, metrics };
                    launch.take_trace(kernel);
                    all.selected.push(launch);
                }
            })?;
        }
        all.selected.sort_by_key(|launch| launch.row.start_ns);
        Ok(all)
    }

    /// Applies a request's names, devices, skips and count, to each process by itself.
    pub fn narrow(&mut self, request: &Request) {
        let mut tallies: HashMap<&str, Tally> = HashMap::default();
        self.selected.retain(|launch| {
            let (process, name): (&'a Process, _) = (launch.process, &launch.name);
            let tally = tallies.entry(&process.id).or_default();
            request.matches_device(launch.row.device)
                && tally.admits(request)
                && request.matches_name(names::base(name), name, &launch.mangled_name)
                && tally.select(request).is_some()
        });
    }

    pub fn count(&self, outcome: &str) -> u64 {
        self.selected.iter().filter(|launch| launch.outcome == outcome).count() as u64
    }
}

fn add_counters(
    report: &Report,
    process: &Process,
    own: &mut [Launch<'_>],
    pool: &mut TextPool,
) -> Result<()> {
    let places: HashMap<Option<u32>, usize> = own.iter().map(|launch| launch.row.launch).zip(0..).collect();
    report.scan_process(process, select!(Counter { launch, metric, unit, value }), |batch| {
        for row in batch.rows() {
            let (metric, unit) = (pool.get(&batch.texts[row.metric]), pool.get(&batch.texts[row.unit]));
            if let Some(&place) = places.get(&Some(row.launch)) {
                own[place].metrics.push(Value { metric, unit, value: row.value });
            }
        }
    })
}

fn add_traces(report: &Report, process: &Process, own: &mut [Launch<'_>]) -> Result<()> {
    let traced =
        own.iter().zip(0..).filter(|(it, _)| it.outcome == outcome::TRACED && it.row.correlation != 0);
    let places: HashMap<u32, usize> = traced.map(|(launch, place)| (launch.row.correlation, place)).collect();
    report.scan_whole::<Kernel>(process, |batch| {
        for kernel in &batch.rows {
            if let Some(&place) = places.get(&kernel.correlation) {
                own[place].take_trace(kernel);
            }
        }
    })
}

impl<'a> Launch<'a> {
    fn take_trace(&mut self, kernel: &Kernel) {
        let Kernel { grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_shared_bytes, .. } = *kernel;
        self.duration_ns = Some(kernel.duration_ns);
        self.row = Selection {
            grid_x,
            grid_y,
            grid_z,
            block_x,
            block_y,
            block_z,
            dynamic_shared_bytes,
            // No kernel runs without registers, so this import did not have them.
            registers: Some(kernel.registers).filter(|&registers| registers != 0),
            static_shared_bytes: Some(kernel.static_shared_bytes),
            local_bytes_per_thread: Some(kernel.local_bytes_per_thread),
            ..self.row
        };
    }

    pub fn device(&self) -> Option<&'a Device> {
        self.process.device(self.row.device)
    }

    pub fn grid(&self) -> [u32; 3] {
        [self.row.grid_x, self.row.grid_y, self.row.grid_z]
    }

    pub fn block(&self) -> [u32; 3] {
        [self.row.block_x, self.row.block_y, self.row.block_z]
    }

    /// Registers and static shared memory that are not known count as none.
    pub fn shape(&self) -> Shape {
        let shared = [self.row.static_shared_bytes.unwrap_or(0), self.row.dynamic_shared_bytes];
        Shape::new(self.grid(), self.block(), self.row.registers.unwrap_or(0), shared)
    }

    pub fn occupancy(&self) -> Option<Occupancy> {
        self.row.registers.and(self.row.static_shared_bytes)?;
        occupancy::theoretical(self.device()?, &self.shape())
    }

    /// A hardware metric, by any of the names in `names`, which has `|` between them.
    pub fn find(&self, names: &str) -> Option<&Value> {
        self.metrics.iter().find(|value| names.split('|').any(|name| *name == *value.metric))
    }

    pub fn value(&self, name: &str) -> Option<f64> {
        self.find(name)?.value
    }
}
