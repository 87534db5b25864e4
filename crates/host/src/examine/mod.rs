//! Which probes to run, and in what order. A healthy driver is started by itself, which tells its faults
//! from CUPTI's, then under the tracer, and then to read a counter. Only a slow one is started for each GPU.

mod records;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use warplight_core::CauseId;
use warplight_core::tables::Kernel;
use warplight_core::tables::roofline::DURATION;
use warplight_cupti::search::{self, Candidate};
use warplight_report::Report;

use crate::machine::{
    CounterTest, Cuda, CuptiCopy, FORMAT_VERSION, Fault, Machine, Module, Nvml, Problem, SLOW_SECONDS,
    System, Test,
};
use crate::probe::{self, Outcome};

/// The hidden subcommand that is one of these probes.
pub const PROBE: &str = "doctor-probe";
/// The wait for what should be instant, and for everything once the driver has hung.
const SHORT_WAIT: Duration = Duration::from_secs(SLOW_SECONDS as u64 + 1);

const REPORT: &str = "test";
/// How long the counter test waits for others who have the counters.
const QUEUE_SECONDS: &str = "3";

/// Given what a probe does and its timeout, makes the function that is told how long it has taken so far.
pub type ShowWait = fn(&str, Duration) -> Box<dyn FnMut(Duration)>;

struct Probes {
    show_wait: ShowWait,
    program: PathBuf,
    limit: Duration,
}

pub fn machine(named: Option<&Path>, limit: Duration, show_wait: ShowWait) -> Result<Machine> {
    let program = env::current_exe().context("cannot find warplight's own executable")?;
    let mut probes = Probes { show_wait, program, limit };
    // Before anything else wakes the driver, so that the time is the one that a program would see.
    let cuda = probes.cuda(None)?;
    let hung = matches!(cuda.fault, Some(Fault::HungForSeconds(_)));
    if hung {
        probes.limit = limit.min(SHORT_WAIT);
    }
    let (module, fault) =
        probes.ask(probe::command(&[PROBE, "module"])?, "reading /proc/driver", limit.min(SHORT_WAIT))?;
    let module = Module { fault, ..module };
    let cupti = probes.copies(named, &cuda)?;
    let test = cuda.started().then(|| probes.test(named, &cupti)).transpose()?;
    let (nvml, fault) = probes.ask(probe::command(&[PROBE, "nvml"])?, "asking NVML", probes.limit)?;
    let nvml = Nvml { fault, ..nvml };
    let mut each_gpu = Vec::new();
    if cuda.is_slow() {
        each_gpu = probes.each_gpu(&cuda, if cuda.started() { cuda.gpus.len() } else { nvml.gpus.len() })?;
    }
    let (format_version, warplight_version) = (FORMAT_VERSION, env!("CARGO_PKG_VERSION").into());
    let mut machine = Machine {
        format_version,
        warplight_version,
        system: System::gather(),
        module,
        nvml,
        cuda,
        each_gpu,
        cupti,
        test,
        counter_test: None,
    };
    let has_hung =
        machine.test.as_ref().is_some_and(|test| matches!(test.fault, Some(Fault::HungForSeconds(_))));
    if machine.counters_by_rules().answer != Some(false) && !has_hung {
        machine.counter_test = probes.counter_test(named, gpu_for_counters(&machine))?;
    }
    Ok(machine)
}

/// The first that is new enough and ran the test kernels.
fn gpu_for_counters(machine: &Machine) -> u32 {
    let tested = machine.cuda.gpus.iter().zip(machine.test.iter().flat_map(|test| &test.gpus));
    let mut numbered = (0..).zip(tested);
    let found =
        numbered.find(|(_, (gpu, test))| test.launched > 0 && !gpu.described().capability.is_retired());
    found.map_or(0, |(number, _)| number)
}

/// Two names of one file are equal under this.
fn resolved(path: &str) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

impl Probes {
    /// What the probe said last, and how it failed to finish if it did.
    fn ask<T: DeserializeOwned + Default>(
        &self,
        command: Command,
        doing: &str,
        timeout: Duration,
    ) -> Result<(T, Option<Fault>)> {
        let asked = probe::ask(command, timeout, &mut (self.show_wait)(doing, timeout));
        let Outcome { answer, fault } = asked.context("cannot start a process")?;
        Ok((answer.unwrap_or_default(), fault))
    }

    fn cuda(&self, only: Option<&str>) -> Result<Cuda> {
        let mut command = probe::command(&[PROBE, "cuda"])?;
        command.envs(only.map(|gpu| ("CUDA_VISIBLE_DEVICES", gpu)));
        let doing =
            only.map_or("waiting for cuInit".into(), |gpu| format!("timing cuInit on GPU {gpu} alone"));
        self.ask(command, &doing, self.limit).map(|(cuda, fault)| Cuda { fault, ..cuda })
    }

    /// One at a time, because starts queue behind each other in the driver.
    fn each_gpu(&self, all: &Cuda, count: usize) -> Result<Vec<Cuda>> {
        let names: Vec<String> = match &all.visible_devices {
            Some(list) => list.split(',').map(|name| name.trim().to_owned()).collect(),
            None => (0..count).map(|number| number.to_string()).collect(),
        };
        if names.len() < 2 {
            return Ok(Vec::new());
        }
        names.iter().map(|name| self.cuda(Some(name))).collect()
    }

    /// Each in a process of its own: a copy can never be unloaded, and some crash with no driver.
    fn copies(&self, named: Option<&Path>, cuda: &Cuda) -> Result<Vec<CuptiCopy>> {
        let mut capabilities: Vec<[u32; 2]> = cuda.gpus.iter().map(|gpu| gpu.capability).collect();
        capabilities.sort_unstable();
        capabilities.dedup();
        let inspect = |candidate: Candidate, named: bool| -> Result<Option<CuptiCopy>> {
            let mut command = probe::command(&[PROBE, "cupti"])?;
            command
                .arg("--")
                .arg(&candidate.path)
                .args(capabilities.as_flattened().iter().map(u32::to_string));
            let (copy, fault): (CuptiCopy, _) = self.ask(command, "loading a CUPTI", self.limit)?;
            let path =
                if copy.path.is_empty() { candidate.path.display().to_string() } else { copy.path.clone() };
            let is_absent = !named && candidate.is_bare_name() && copy.version.is_none() && fault.is_none();
            Ok((!is_absent).then_some(CuptiCopy { path, named, fault, ..copy }))
        };
        let as_file =
            |path: &Path| std::path::absolute(path).ok().filter(|it| it.exists()).unwrap_or(path.into());
        let named = named.map(|path| (Candidate::new(as_file(path)), true));
        let candidates = named.into_iter().chain(search::candidates().map(|candidate| (candidate, false)));
        thread::scope(|scope| {
            let running: Vec<_> =
                candidates.map(|(it, named)| scope.spawn(move || inspect(it, named))).collect();
            let mut copies: Vec<CuptiCopy> = Vec::new();
            for probe in running {
                let is_new =
                    |copy: &CuptiCopy| copies.iter().all(|it| resolved(&it.path) != resolved(&copy.path));
                let copy = probe.join().expect("a probe's thread does not panic")?.filter(is_new);
                copies.extend(copy);
            }
            Ok(copies)
        })
    }

    /// Runs the test kernels exactly as a user's program would be run.
    fn test(&self, named: Option<&Path>, copies: &[CuptiCopy]) -> Result<Test> {
        let Some(folder) = scratch_folder() else {
            let detail = "no temporary, home or current folder has room for a test report".into();
            return Ok(Test {
                problems: vec![Problem { id: CauseId::ReportUnwritable, detail }],
                ..Test::default()
            });
        };
        let mut command = self.recording(&["profile", "--wait=primary"], folder.path(), named)?;
        command.args([PROBE, "kernel"]);
        let (test, fault) = self.ask(command, "tracing a test kernel", self.limit)?;
        let mut test = Test { fault, ..test };
        if let Some(report) = report_in(folder.path()) {
            test.problems = records::problems(&report);
            test.recorded = report.rows::<Kernel>();
            records::place_kernels(&report, &mut test.gpus)?;
            let used = report.processes.iter().find_map(|process| process.cuda.as_ref()?.cupti_path.clone());
            let listed = |used: &String| copies.iter().find(|copy| resolved(&copy.path) == resolved(used));
            test.cupti = used.map(|used| listed(&used).map_or(used.clone(), |copy| copy.path.clone()));
        }
        Ok(test)
    }

    /// Reads a counter exactly as `kernels` does for a user, in its turn.
    fn counter_test(&self, named: Option<&Path>, gpu: u32) -> Result<Option<CounterTest>> {
        let Some(folder) = scratch_folder() else { return Ok(None) };
        let words = ["kernels", "--launch-count=1", "--metrics", DURATION, "--queue-timeout", QUEUE_SECONDS];
        let mut command = self.recording(&words, folder.path(), named)?;
        command.args([PROBE, "kernel", &gpu.to_string()]);
        let (Test { error, .. }, fault) = self.ask(command, "reading a counter", self.limit)?;
        let mut test = CounterTest { gpu, error, fault, ..CounterTest::default() };
        if let Some(report) = report_in(folder.path()) {
            test.problems = records::problems(&report);
            test.read = records::has_a_counter(&report)?;
        }
        Ok(Some(test))
    }

    /// One of our commands, recording this program into `folder`. It lacks only the program's arguments.
    fn recording(&self, words: &[&str], folder: &Path, named: Option<&Path>) -> Result<Command> {
        let mut command = probe::command(words)?;
        // A percent sign in an output name would start a pattern.
        command.arg("--output").arg(folder.join(REPORT).to_string_lossy().replace('%', "%%"));
        command.envs(named.map(|path| ("WARPLIGHT_CUPTI", path)));
        // Under `srun`, each task examines its own node and waits for no other.
        command.env("WARPLIGHT_JOB", "none");
        command.arg("--").arg(&self.program);
        Ok(command)
    }
}

fn report_in(folder: &Path) -> Option<Report> {
    Report::open(&folder.join(REPORT), &|_, _| {}).ok()
}

/// A bad temporary folder must not pass for a machine that cannot trace.
fn scratch_folder() -> Option<tempfile::TempDir> {
    const ROOM: u64 = 16_000_000;
    let has_room = |root: &PathBuf| {
        rustix::fs::statvfs(root)
            .is_ok_and(|disk| disk.f_blocks == 0 || disk.f_bavail.saturating_mul(disk.f_frsize) > ROOM)
    };
    let roots = [Some(env::temp_dir()), Some("/dev/shm".into()), env::home_dir(), env::current_dir().ok()];
    roots
        .into_iter()
        .flatten()
        .filter(has_room)
        .find_map(|root| tempfile::TempDir::with_prefix_in("warplight-doctor-", root).ok())
}
