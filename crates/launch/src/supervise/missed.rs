//! Noticing the processes of a job that cannot record, and cannot say so in the report either.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Instant;

use warplight_core::CauseId;
use warplight_core::config::Launcher;
use warplight_core::text::for_terminal;
use warplight_log::{RAW_FOLDER, contact};
use warplight_report::{Problem, folder, logs};

use crate::process::tree::ProcessTree;

/// Any user of the host can write to the socket, so it is not trusted with more files than this.
const MOST_FAILURES: usize = 10_000;
/// The launcher spends at most one part in this many of its time on listing processes.
const IDLE_RATIO: u32 = 100;

pub struct Missed {
    socket: Option<UnixDatagram>,
    failures: usize,
    /// Set if the job can become another user, who cannot read the library.
    next_listing: Option<Instant>,
    /// A process of each such user.
    other_users: BTreeMap<u32, String>,
}

impl Missed {
    pub fn new(launcher: Option<&Launcher>, library: &Path) -> Self {
        let is_closed = |folder: &Path| fs::metadata(folder).is_ok_and(|it| it.mode() & 0o001 == 0);
        let is_at_risk = rustix::process::geteuid().is_root() && library.ancestors().any(is_closed);
        Self {
            socket: launcher.and_then(|launcher| contact::listen(launcher).ok()),
            failures: 0,
            next_listing: is_at_risk.then(Instant::now),
            other_users: BTreeMap::new(),
        }
    }

    /// Makes the file that each process which could not start a log would have left.
    pub fn collect_failures(&mut self, report: &Path) {
        let mut message = [0; 255];
        while self.failures < MOST_FAILURES
            && let Some(Ok(length)) = self.socket.as_ref().map(|socket| socket.recv(&mut message))
        {
            self.failures += 1;
            let inside = Path::new(RAW_FOLDER).join(&*String::from_utf8_lossy(&message[..length]));
            let is_failure = logs::failure_number(&inside).is_some();
            if is_failure && inside.parent() == Some(Path::new(RAW_FOLDER)) && folder::is_own_file(&inside) {
                let _ = File::create_new(report.join(inside));
            }
        }
    }

    pub fn look_for_other_users(&mut self, tree: &ProcessTree) {
        let began = Instant::now();
        if self.next_listing.is_none_or(|next| began < next) {
            return;
        }
        for member in tree.members() {
            let user = fs::metadata(format!("/proc/{}", member.pid)).map_or(0, |it| it.uid());
            if user != 0 && !self.other_users.contains_key(&user) && lacks_library(member.pid) {
                self.other_users.insert(user, format!("{} (pid {})", for_terminal(&member.name), member.pid));
            }
        }
        self.next_listing = Some(began + began.elapsed() * IDLE_RATIO);
    }

    pub fn problem(&self) -> Option<Problem> {
        let (user, process) = self.other_users.first_key_value()?;
        let detail =
            format!("{process} ran as user {user}; whatever it did with CUDA or NVTX is not recorded");
        Some(Problem::new(CauseId::OtherUser, detail))
    }
}

/// One that has the library tells of its own failure. One in a container has been given a copy.
fn lacks_library(pid: u32) -> bool {
    let mounts = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let is_contained = mounts(&pid.to_string()).is_some_and(|theirs| Some(theirs) != mounts("self"));
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    !is_contained && !String::from_utf8_lossy(&maps).contains(crate::library::NAME)
}
