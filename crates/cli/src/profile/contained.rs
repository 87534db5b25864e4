//! Waiting for a container that an engine runs. The launcher's descendants say nothing about it: the
//! container is not among them, and rootless Podman leaves one that never ends.

use warplight_report::Exit;

use super::args::Wait;
use super::supervise::{Job, Outcome};
use crate::console;

pub fn wait(mut job: Job<'_>) -> Outcome {
    let Some(engine) = job.engine else { return job.wait() };
    let follows = std::mem::replace(&mut job.wait, Wait::Primary) != Wait::Primary;
    let mut outcome = job.wait();
    let mut running = engine.running();
    if let Some(id) = running.as_ref().filter(|_| follows && outcome.exit == Exit::Code(0))
        && let Some(watcher) = engine.watch(id)
    {
        console::notice(format_args!(
            "waiting for the container {id} to end. Ctrl-C stops waiting, and `--wait primary` never waits"
        ));
        job.pid = watcher;
        job.wait();
        running = engine.running();
    }
    if running.is_some() {
        let report = console::shell_word(job.report);
        console::notice(format_args!(
            "the container runs on; once it has ended, `warplight env --finish -o {report}` completes the report"
        ));
    }
    outcome.knowledge.job_ended = running.is_none();
    outcome
}
