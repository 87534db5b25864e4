//! Waiting for a job that an engine runs. The launcher's descendants say nothing about it: the
//! container is not among them, and rootless Podman leaves one that never ends.

use warplight_report::Exit;

use super::args::Wait;
use super::supervise::{GRACE, Job, Outcome};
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
        console::notice(format_args!(
            "waiting for {what} {id} to end. Ctrl-C stops waiting, and `--wait primary` never waits"
        ));
        job.pid = watcher;
        outcome.ended_by = outcome.ended_by.or(job.wait().ended_by);
        running = engine.running();
    }
    outcome.knowledge.job_ended = running.is_none();
    if let Engine::Exec(exec) = engine {
        if running.is_some() {
            console::notice("the command runs on in its container; the report has what it did until now");
        } else if exec.has_left_any() {
            console::notice(
                "not waiting for what the command left running in its container; `--wait all` would",
            );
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
