//! The launcher's part in capture windows: the delay, the duration and the shutdown.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warplight_core::config::Trigger;
use warplight_core::shell;
use warplight_log::Windows;
use warplight_report::logs::{self, JobLog};
use warplight_report::{EndedBy, Window};

use crate::plan::Capture;

/// How long the processes get to flush before the kill. It outlasts their own timeout for a busy GPU.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Schedule {
    pub file: PathBuf,
    windows: Windows,
    /// The program opens the windows, and not the clock.
    triggered: bool,
    duration: Option<Duration>,
    kill: Option<i32>,
    kill_after_last_window: bool,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Delayed { until: Instant },
    Armed,
    Recording { since: Instant },
    Flushing { since: Instant, reason: EndedBy },
    Over,
}

impl Schedule {
    /// `None` if the whole run is to be recorded.
    pub fn new(capture: &Capture, file: PathBuf) -> io::Result<Option<Self>> {
        if !capture.has_windows() {
            return Ok(None);
        }
        let Capture { delay, duration, kill, range_end: end, .. } = *capture;
        let triggered = capture.trigger != Trigger::None;
        let kill_after_last_window = triggered && end.shutdown;
        let windows = Windows::create(&file, if triggered { end.windows } else { 1 }, end.ignored)?;
        let stage = Stage::Delayed { until: Instant::now() + delay.unwrap_or_default() };
        let mut schedule = Self { file, windows, triggered, duration, kill, kill_after_last_window, stage };
        if kill.is_some() && kill_after_last_window {
            schedule.windows.announce_kill();
        }
        if delay.is_none() {
            schedule.arm();
        }
        Ok(Some(schedule))
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// Moves on if it is time to, and gives a signal and the reason when the program is to be ended.
    pub fn tick(&mut self, report: &Path, logs: &Path) -> Option<(i32, EndedBy)> {
        match self.stage {
            Stage::Delayed { until } if Instant::now() >= until => self.arm(),
            Stage::Armed if self.windows.edges() > 0 => {
                self.stage = Stage::Recording { since: Instant::now() }
            }
            Stage::Recording { .. } if self.windows.is_finished() => {
                self.stop(self.kill_after_last_window.then_some(EndedBy::CaptureRange), report)
            }
            Stage::Recording { since }
                if self.duration.is_some_and(|duration| since.elapsed() >= duration) =>
            {
                self.stop(Some(EndedBy::Duration), report)
            }
            Stage::Flushing { since, reason }
                if since.elapsed() > FLUSH_TIMEOUT || self.all_flushed(logs) =>
            {
                self.stage = Stage::Over;
                return self.kill.map(|signal| (signal, reason));
            }
            _ => {}
        }
        None
    }

    fn arm(&mut self) {
        self.windows.arm();
        if !self.triggered {
            self.windows.hold();
        }
        self.stage = Stage::Armed;
    }

    fn stop(&mut self, shutdown: Option<EndedBy>, report: &Path) {
        if let Some(reason) = shutdown
            && self.kill.is_some()
        {
            self.windows.announce_kill();
            self.stage = Stage::Flushing { since: Instant::now(), reason };
        } else {
            let report = shell::quote_path(report);
            log::info!(
                "recording has stopped and the program runs on; `warplight stats {report}` works already"
            );
            self.stage = Stage::Over;
        }
        self.windows.finish();
    }

    fn all_flushed(&self, report: &Path) -> bool {
        let closed = self.windows.edge(self.windows.edges() - 1);
        let is_behind = |log: JobLog| log.written_up_to().is_some_and(|time| time < closed);
        !logs::alive(report).any(is_behind)
    }

    pub fn forget(&self, holds: u64) {
        self.windows.forget(holds);
    }

    /// The windows that there were. None opens after this, in any process that outlives the launcher.
    pub fn conclude(&self, job_ended: bool) -> Vec<Window> {
        let edges: Vec<i64> = (0..self.windows.edges()).map(|index| self.windows.edge(index)).collect();
        if !job_ended {
            self.windows.finish();
        }
        Window::between(&edges)
    }
}
