//! Naming PyTorch's autograd threads, whose launches belong to the range that waits for them. They make no
//! NVTX call, so nothing else would tell of them.

use std::fs::File;
use std::io::Read;

use foldhash::HashSet;
use warplight_core::names::AUTOGRAD_THREAD;
use warplight_log::records::ThreadName;

use crate::recorder::Recorder;

/// Past this many threads, they are looked at afresh.
const MAX_KNOWN: usize = 10_000;

#[derive(Default)]
pub struct ThreadNames {
    latest: u32,
    known: HashSet<u32>,
}

impl ThreadNames {
    #[inline(always)]
    pub fn see(&mut self, recorder: &Recorder, thread: u32) {
        if thread != self.latest {
            self.latest = thread;
            self.look_up(recorder, thread);
        }
    }

    #[cold]
    fn look_up(&mut self, recorder: &Recorder, thread: u32) {
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        let mut name = [0; 16];
        if self.known.insert(thread)
            && let Ok(mut file) = File::open(format!("/proc/self/task/{thread}/comm"))
            && let Ok(length) = file.read(&mut name)
            && name.starts_with(AUTOGRAD_THREAD.as_bytes())
        {
            recorder.fact(0, &ThreadName { thread: thread.into() }, name[..length].trim_ascii_end());
        }
    }
}
