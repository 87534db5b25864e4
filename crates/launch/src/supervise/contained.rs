//! Waiting for a job that an engine runs. The launcher's descendants say nothing about it: the
//! container is not among them, and rootless Podman leaves one that never ends.

use warplight_core::shell;
use warplight_report::Exit;

use super::{GRACE, Outcome, Supervisor};
use crate::container::Engine;
use crate::plan::Wait;

pub fn wait(mut job: Supervisor<'_>, engine: &Engine) -> Outcome {
    if let Engine::Exec(exec) = engine {
        job.tree.set_aside(exec.shell_pid);
        if job.wait == Wait::Recording {
            exec.wait_only_for_recording();
        }
    }
    let follows = job.wait != Wait::Primary;
    let mut outcome = job.wait_for_descendants();
    // `docker exec` exits with 0 on Ctrl-C, and with its command's status whatever that has left running.
    let may_go_on = match engine {
        Engine::Exec(_) => !outcome.told_to_end,
        _ => !outcome.told_to_end && outcome.exit == Exit::Code(0),
    };
    let follows = follows && may_go_on;
    if follows && let Engine::Exec(exec) = engine {
        exec.wait_for_late_starter(GRACE);
    }
    let mut running = engine.running();
    if follows
        && let Some(id) = &running
        && let Some(watcher) = engine.watch(id)
    {
        let what = if let Engine::Exec(_) = engine { "the command in" } else { "the container" };
        log::info!("waiting for {what} {id} to end. Ctrl-C stops waiting, and `--wait primary` never waits");
        job.pid = watcher;
        outcome.ended_by = outcome.ended_by.or(job.wait_for_descendants().ended_by);
        running = engine.running();
    }
    outcome.known.job_ended = running.is_none();
    if let Engine::Exec(exec) = engine {
        if running.is_some() {
            log::info!("the command runs on in its container; the report has what it did until now");
        } else if exec.has_left_any() {
            log::info!("not waiting for what the command left running in its container; `--wait all` would",);
        }
        exec.collect(job.logs);
        // Nothing writes to the copies.
        outcome.known.job_ended = true;
    } else if running.is_some() {
        let report = shell::quote_path(job.report);
        log::info!(
            "the container runs on; once it has ended, `warplight env --finish -o {report}` completes the report"
        );
    }
    outcome
}
