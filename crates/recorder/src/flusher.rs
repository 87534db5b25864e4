//! The pace of our background threads, and the thread that writes out an unmapped log.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use warplight_log::format::Status;

use crate::recorder::Recorder;

/// How soon a thread notices that the last window has closed. The launcher is waiting for it then.
pub const WINDOW_POLL: Duration = Duration::from_millis(10);

/// Waits out one flush interval, or less if the job's last window closes meanwhile or a session's
/// window waits for this process. `sleep` may end the wait by returning true, and then so does this.
pub fn wait_for_next_flush(recorder: &Recorder, mut sleep: impl FnMut(Duration) -> bool) -> bool {
    let interval = recorder.config.flush_interval;
    let Some(windows) = recorder.windows.as_ref().filter(|windows| !windows.is_finished()) else {
        return sleep(interval);
    };
    let began = Instant::now();
    while began.elapsed() < interval && !windows.is_finished() {
        if sleep(WINDOW_POLL.min(interval)) {
            return true;
        }
        if recorder.is_awaited(Status::CudaUpTo) || recorder.is_awaited(Status::WrittenUpTo) {
            break;
        }
    }
    false
}

pub fn write_out_regularly(recorder: &'static Recorder) {
    let sleep = |time| {
        std::thread::sleep(time);
        false
    };
    // With no thread, the log is still written as chunks fill and at exit, and says how far it got.
    let _ = crate::threads::spawn(c"warplight-log", move || {
        while !is_last_thread() {
            wait_for_next_flush(recorder, sleep);
            recorder.edges();
            recorder.log.flush();
        }
    });
}

/// A program whose main thread left by `pthread_exit` ends with its last thread, which must not
/// be ours. This opens no file: the program might take over the descriptor, and we would close it.
fn is_last_thread() -> bool {
    // The folder has two links of its own and one for each thread, the ended main one included.
    let two_threads = std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 4);
    two_threads
        && std::fs::read_link("/proc/self/exe").is_err_and(|error| error.kind() == ErrorKind::NotFound)
}
