//! Looking at every thread of a tree of processes at intervals, into a log of the sampler's own.
//!
//! It runs in the launcher, which may read its descendants, or else on a thread of a process that has started CUDA.

mod activity;
mod cgroup;
mod control;
mod output;
mod proc_file;
mod process;
mod processes;
mod thread;

use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use warplight_core::config::{Config, Sampling};
use warplight_core::{CauseId, procfs, sandbox};
use warplight_log::clock;

use self::cgroup::Cgroup;
pub use self::control::Control;
use self::output::Output;
use self::processes::Processes;
pub use self::processes::Root;

/// The name of a sampler's thread. Another sampler leaves a process that has one, and its descendants, alone.
pub const THREAD_NAME: &std::ffi::CStr = c"warplight-stack";

const SECOND: i64 = 1_000_000_000;
/// Reads cost about twenty times more there.
const GVISOR_FREQUENCY: u32 = 10;
/// Outside capture windows, samples serve only `warplight now`.
const IDLE_PERIOD_NS: i64 = SECOND / 4;
const WINDOW_POLL_NS: i64 = SECOND / 100;
/// The sampler takes no more than one part in this many of a core, but for a burst of this length.
const CORE_SHARE: i64 = 20;
const BURST_NS: i64 = SECOND / 10;
const MAX_PERIOD_NS: i64 = SECOND;
/// After a longer pause, such as Ctrl-Z, the sample before it says nothing of the time between.
const MAX_PAUSE_NS: i64 = 2 * SECOND;

/// Whether Yama lets a process read its descendants. The kernel logs every refusal, so it is asked first.
pub fn may_read_descendants() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(scope.trim(), "2" | "3")
}

pub struct Sampler {
    output: Output,
    processes: Processes,
    cgroup: Option<Cgroup>,
    period_ns: i64,
    /// The CPU time that may still be spent without slowing down.
    credit_ns: i64,
}

impl Sampler {
    /// Starts a log in the folder `raw`. `windows` is the job's file of those, and `logs_symbols` is as for a
    /// [`Tree`](crate::tree::Tree).
    pub fn new(
        config: &Config,
        sampling: Sampling,
        root: Root,
        raw: &Path,
        windows: Option<&Path>,
        logs_symbols: bool,
    ) -> io::Result<Self> {
        let mut frequency = sampling.frequency;
        if sandbox::is_gvisor() {
            frequency = frequency.min(GVISOR_FREQUENCY);
        }
        let is_inside = matches!(root, Root::ThisProcess);
        Ok(Self {
            output: Output::create(config, raw, windows, frequency, is_inside, logs_symbols)?,
            processes: Processes::new(root, sampling.has_python),
            cgroup: Cgroup::of_this_process(),
            period_ns: SECOND / i64::from(frequency),
            credit_ns: BURST_NS,
        })
    }

    /// Samples until it is told to stop.
    pub fn run(mut self, control: &Control) {
        let _running = control.running();
        if !procfs::is_ours() {
            self.output.tree.problem(CauseId::StackReadRefused, "/proc is that of another PID namespace");
            return self.output.close();
        }
        let (mut last, mut due) =
            (clock::realtime(), clock::monotonic() + self.period_ns.min(WINDOW_POLL_NS));
        let mut spent = cpu_time();
        loop {
            let mut wait = (due - clock::monotonic()).max(0);
            if self.output.log.has_windows() {
                wait = wait.min(WINDOW_POLL_NS);
            }
            let is_stopped = control.wait(Duration::from_nanos(wait as u64));
            let has_crossed_edge = self.output.log.follow_windows();
            if !is_stopped && !has_crossed_edge && clock::monotonic() < due {
                continue;
            }
            let (now, began) = (clock::realtime(), clock::monotonic());
            let has_paused = !(0..MAX_PAUSE_NS).contains(&(now - last));
            if is_stopped || has_crossed_edge || has_paused || self.output.log.is_flush_due(now) {
                self.processes
                    .end_runs(if has_paused { last + self.period_ns } else { now }, &mut self.output);
                self.output.flush(now);
                spent = cpu_time();
            }
            if let Some(cgroup) = &mut self.cgroup {
                cgroup.look(now, &mut self.output);
            }
            if is_stopped {
                return self.output.close();
            }
            self.processes.sample(now, &mut self.output);
            let cost = cpu_time() - spent;
            spent += cost;
            due = began + self.next_period((now - last).clamp(0, MAX_PAUSE_NS), cost, began);
            last = now;
        }
    }

    /// The time until the next sample. It varies, so that samples do not fall in step with a loop.
    fn next_period(&mut self, elapsed: i64, cost: i64, seed: i64) -> i64 {
        self.credit_ns = (self.credit_ns + elapsed / CORE_SHARE - cost).clamp(-MAX_PERIOD_NS, BURST_NS);
        let usual =
            if self.output.log.is_in_window() { self.period_ns } else { self.period_ns.max(IDLE_PERIOD_NS) };
        let period = usual.max(-self.credit_ns * CORE_SHARE).min(MAX_PERIOD_NS);
        let random = (seed.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33).cast_signed();
        period * 3 / 4 + random % (period / 2)
    }
}

fn cpu_time() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * SECOND + time.tv_nsec
}
