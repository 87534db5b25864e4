//! A job that has ended: converting its logs, and completing its report.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use warplight_analysis::{GpuBusy, gpu_busy};
use warplight_core::progress::ProgressDisplay;
use warplight_log::{RAW_FOLDER, Windows};
use warplight_report::{Busy, Exit, KnownExits, Report, Run, folder, mark_if_complete};

use crate::claim::Output;
use crate::container::Container;
use crate::library;
use crate::plan::{Lane, Plan};
use crate::session::SessionOwner;
use crate::session::save::open_report;
use crate::session::window::SavedWindow;
use crate::supervise::recording::Recording;

/// Until it is [closed](Finished::close), the report and the session are still this launcher's.
pub struct Finished {
    pub(super) plan: Plan,
    pub(super) exit: Exit,
    pub(super) run: Run,
    pub(super) known: KnownExits,
    pub(super) container: Option<Container>,
    pub(super) session: SessionOwner,
    pub(super) recording: Option<Recording>,
    /// From the launcher's own folder, which may have been renamed.
    pub(super) windows_file: Option<PathBuf>,
    pub(super) output: Output,
}

/// What a launcher has to show.
pub enum Collected {
    /// The whole job's report.
    Report { summary: Box<Summary>, is_required_met: bool },
    /// The job was a session that records on demand. This is the window that was open at its end, if any.
    Session(Option<Box<SavedWindow>>),
    /// Another rank shows the report.
    LeftToOthers { is_required_met: bool },
}

pub struct Summary {
    pub report: Report,
    pub run: Run,
    /// The report, as the user would write it.
    pub shown: PathBuf,
    /// Why the run could not be noted in the report.
    pub warning: Option<warplight_report::Error>,
}

impl Finished {
    /// Converts this launcher's logs. Call it once.
    pub fn collect(&mut self, display: ProgressDisplay) -> Result<Collected> {
        if self.session.is_on_demand() {
            let window = self.session.save_last_window(&self.run, &self.known);
            self.container = None;
            return Ok(Collected::Session(window.map(Box::new)));
        }

        // One rank's word on its progress is enough.
        let own_display =
            if self.run.rank.is_some_and(|rank| rank > 0) { ProgressDisplay::HIDDEN } else { display };
        let mut report = self.convert(own_display)?;
        let Self { plan, run, output, .. } = self;
        let is_left_out = report.processes.is_empty() && run.is_left_out();
        let is_required_met = is_left_out || plan.required.iter().all(|&lane| has_rows(&report, lane));
        if output.rank_dir.is_some() {
            let brief =
                |gpu: GpuBusy| Busy { device: gpu.device, busy_ns: gpu.busy_ns, span_ns: gpu.span_ns };
            run.gpus = gpu_busy(&report)?.into_iter().map(brief).collect();
        }
        let warning = warplight_report::conclude(&output.path, run).err();

        let is_ours_to_show = match &output.rank_dir {
            Some(rank_dir) => {
                if !is_required_met {
                    log::error!("rank {} left a lane of --require empty", rank_dir.member.rank);
                }
                rank_dir.leave()?
            }
            None => !is_left_out,
        };
        if !is_ours_to_show {
            return Ok(Collected::LeftToOthers { is_required_met });
        }
        if !folder::is_open_to_others(&output.own) {
            mark_if_complete(&output.path);
        }
        // Which ranks are missing can be told only now, and from the whole report.
        if output.rank_dir.is_some() || plan.ranks.is_some() {
            report = open_report(&output.path, &KnownExits::default(), display)?;
        }
        report.add_run(run);
        let summary = Summary { report, run: run.clone(), shown: output.shown.clone(), warning };
        Ok(Collected::Report { summary: Box::new(summary), is_required_met })
    }

    fn convert(&mut self, display: ProgressDisplay) -> Result<Report> {
        let own = &self.output.own;
        let container = self.container.take();
        let report = open_report(own, &self.known, display)?;
        if let Some(container) = container {
            let problem = container.problem(&report, &self.run, self.known.job_ended);
            self.run.problems.extend(problem);
            container.close(own, self.known.job_ended);
        }
        if self.known.job_ended {
            let _ = fs::remove_dir_all(own.join(library::FOLDER));
            let _ = fs::remove_dir(own.join(RAW_FOLDER));
        }
        Ok(report)
    }

    /// Lets go of the report and the session, and says how the command ended.
    pub fn close(self) -> Exit {
        drop((self.session, self.recording));
        if let Some(file) = &self.windows_file {
            Windows::remove(&self.output.own.join(file));
        }
        self.exit
    }
}

fn has_rows(report: &Report, lane: Lane) -> bool {
    match lane {
        Lane::Cuda => report.has_gpu_work(),
        Lane::Nvtx => report.has_nvtx(),
    }
}
