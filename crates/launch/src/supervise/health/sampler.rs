//! The launcher's side of the child that asks NVML: it never waits for it, and logs what it has said.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Stdio};

use warplight_core::CauseId;
use warplight_core::config::Config;
use warplight_core::metrics::Metric;
use warplight_core::tables::{GpuMetric, Texts};
use warplight_core::text::duration;
use warplight_host::nvml::sampler::{COMMAND, INTERVAL, Message};
use warplight_host::probe;
use warplight_log::{RAW_FOLDER, SamplerLog, clock, records};
use warplight_report::gpu_uuid;

use crate::process::tree::ProcessTree;

const MAX_GPUS: usize = 128;
/// Outside capture windows, samples serve only `warplight now`.
const IDLE_INTERVAL_NS: i64 = 1_000_000_000;
/// A child that says nothing for this long is taken to hang.
const SILENCE_NS: i64 = 3_000_000_000;

pub struct Sampler {
    log: SamplerLog,
    /// Unset once the child has ended. Closing them ends it.
    pipes: Option<(ChildStdin, ChildStdout)>,
    unread: Vec<u8>,
    gpus: Vec<u128>,
    /// When the child last spoke, and when it took the last sample and the last one that was logged.
    heard_ns: i64,
    sampled_ns: i64,
    logged_ns: i64,
    has_problem: bool,
}

impl Sampler {
    pub fn start(config: &Config, tree: &ProcessTree) -> io::Result<Self> {
        let log = SamplerLog::create(config, &config.report.join(RAW_FOLDER), config.windows.as_deref())?;
        let now = clock::realtime();
        let mut sampler = Self {
            log,
            pipes: None,
            unread: Vec::new(),
            gpus: Vec::new(),
            heard_ns: now,
            sampled_ns: now,
            logged_ns: 0,
            has_problem: false,
        };
        match spawn(tree) {
            Ok(pipes) => sampler.pipes = pipes,
            Err(error) => sampler.problem(&format!("the process that asks NVML could not start: {error}")),
        }
        sampler.flush(now);
        Ok(sampler)
    }

    pub fn add_gpu(&mut self, uuid: u128) {
        if let Some((input, _)) = &mut self.pipes
            && self.gpus.len() < MAX_GPUS
            && !self.gpus.contains(&uuid)
        {
            let device = records::Device {
                id: self.gpus.len() as u32,
                uuid: uuid.to_be_bytes(),
                ..Default::default()
            };
            self.log.fact(0, &device, b"");
            self.gpus.push(uuid);
            // The pipe has room for all of them.
            let _ = input.write_all(format!("{}\n", gpu_uuid(uuid)).as_bytes());
        }
    }

    pub fn look(&mut self) {
        let now = clock::realtime();
        let was_in_window = self.log.is_in_window();
        let has_met_window = self.log.follow_windows() || was_in_window;
        // It stops at an error when nothing more is waiting.
        let has_ended =
            self.pipes.as_mut().is_some_and(|(_, output)| output.read_to_end(&mut self.unread).is_ok());
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.unread.drain(..=end).collect();
            self.heard_ns = now;
            match probe::parse(&String::from_utf8_lossy(&line)) {
                Some(Message::Samples { time_ns, gpus }) => self.take(time_ns, gpus, has_met_window),
                Some(Message::Problem(problem)) => self.problem(&problem),
                None => {}
            }
        }
        if has_ended {
            self.pipes = None;
            self.problem("the process that asks NVML has crashed");
        }
        if self.log.is_flush_due(now) {
            self.flush(now);
        }
    }

    fn take(&mut self, time_ns: i64, gpus: Vec<Vec<(String, f64)>>, is_wanted: bool) {
        let earliest = time_ns - 2 * INTERVAL.as_nanos() as i64;
        let start_ns = std::mem::replace(&mut self.sampled_ns, time_ns).clamp(earliest, time_ns);
        if !is_wanted && (0..IDLE_INTERVAL_NS).contains(&(time_ns - self.logged_ns)) {
            return;
        }
        self.logged_ns = time_ns;
        let mut texts = Texts::default();
        for (gpu, values) in (0..).zip(gpus) {
            for (metric, value) in
                values.into_iter().filter_map(|(name, value)| Some((Metric::named(&name)?, value)))
            {
                let (name, unit) = (texts.add(metric.name().as_bytes()), texts.add(metric.unit().as_bytes()));
                self.log.append(
                    GpuMetric { start_ns, duration_ns: time_ns - start_ns, name, gpu, value, unit },
                    &texts,
                );
            }
        }
    }

    /// Nobody is to wait for these samples.
    fn flush(&mut self, now: i64) {
        self.log.flush(now, i64::MAX);
    }

    /// Only the first is logged.
    fn problem(&mut self, evidence: &str) {
        if !std::mem::replace(&mut self.has_problem, true) {
            let text = format!("{} {evidence}", CauseId::NvmlUnavailable);
            self.log.fact(0, &records::StackProblem {}, text.as_bytes());
        }
    }

    pub fn close(mut self) {
        self.look();
        let silence = clock::realtime() - self.heard_ns;
        if silence > SILENCE_NS {
            self.problem(&format!("NVML gave no answer for the last {}", duration(silence as f64)));
        }
        self.log.close(self.has_problem);
    }
}

/// It has none of the user's streams, and gets none of the terminal's signals.
fn spawn(tree: &ProcessTree) -> io::Result<Option<(ChildStdin, ChildStdout)>> {
    let mut command = probe::command(&[COMMAND])?;
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = tree.spawn_aside(&mut command)?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    if let Some((_, output)) = &pipes {
        rustix::io::ioctl_fionbio(output, true)?;
    }
    Ok(pipes)
}
