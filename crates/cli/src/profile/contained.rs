//! Waiting for a job that an engine runs. The launcher's descendants say nothing about it: the
//! container is not among them, and rootless Podman leaves one that never ends.

use warplight_report::Exit;

use super::args::Wait;
use super::supervise::{Job, Outcome};
use crate::console;
use crate::container::Engine;

pub fn wait(mut job: Job<'_>) -> Outcome {
    let Some(engine) = job.engine else { return job.wait() };
    if let Engine::Exec(exec) = engine {
        job.family.set_aside(exec.shell_pid);
        if job.wait == Wait::Recording {
            exec.wait_only_for_recording();
        }
    }
    let follows = job.wait != Wait::Primary;
    let mut outcome = job.wait();
    let mut running = engine.running();
    // `docker exec` exits with 0 on Ctrl-C.
    if follows
        && outcome.exit == Exit::Code(0)
        && !outcome.told_to_end
        && let Some(id) = &running
        && let Some(watcher) = engine.watch(id)
    {
        let what = if let Engine::Exec(_) = engine { "the command in" } else { "the container" };
        console::notice(format_args!(
            "waiting for {what} {id} to end. Ctrl-C stops waiting, and `--wait primary` never waits"
        ));
        job.pid = watcher;
        job.wait();
        running = engine.running();
    }
    outcome.knowledge.job_ended = running.is_none();
    if let Engine::Exec(exec) = engine {
        if running.is_some() {
            console::notice("the command runs on in its container; the report has what it did until now");
        }
        exec.collect(job.logs);
        // Nothing writes to the copies.
        outcome.knowledge.job_ended = true;
    } else if running.is_some() {
        let report = console::shell_word(job.report);
        console::notice(format_args!(
            "the container runs on; once it has ended, `warplight env --finish -o {report}` completes the report"
        ));
    }
    outcome
}
