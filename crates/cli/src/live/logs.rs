//! The logs of a running job, and how their writers stand.

use std::fs;
use std::path::{Path, PathBuf};

use warplight_analysis::text::for_terminal;
use warplight_log::format::Status;
use warplight_log::{Identity, LOG_EXTENSION, Liveness, LogReader, RAW_FOLDER, clock, tail};
use warplight_report::job::RANKS;

/// A writer on another host is taken for gone after this long without a write. A network file system
/// may hold its writes back for half a minute.
const SILENCE_NS: i64 = 90_000_000_000;
/// The same, on this host.
const LATE_NS: i64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    /// By a signal or a debugger.
    Stopped,
    /// On another host, with no end mark and no recent write.
    Silent,
    Exited,
    /// By a signal, `_exit` or `exec`.
    Killed,
}

impl State {
    pub fn is_alive(self) -> bool {
        matches!(self, Self::Running | Self::Stopped)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Silent => "silent",
            Self::Exited => "exited",
            Self::Killed => "killed",
        }
    }
}

pub struct JobLog {
    pub path: PathBuf,
    pub reader: LogReader,
}

/// A container can write to these folders, so a link in one is never followed.
fn entries(folder: &Path, wanted: fn(&fs::FileType) -> bool) -> impl Iterator<Item = PathBuf> + use<> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    found.filter(move |entry| entry.file_type().is_ok_and(|kind| wanted(&kind))).map(|entry| entry.path())
}

/// The folders that may have a folder of logs: the report, and those of ranks with their own launchers.
pub fn homes(report: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let seats = entries(&report.join(RANKS), fs::FileType::is_dir)
        .flat_map(|job| entries(&job, fs::FileType::is_dir));
    seats.chain([report.to_owned()])
}

pub fn folders(report: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    homes(report).map(|home| home.join(RAW_FOLDER))
}

/// Everything in those folders.
pub fn files(report: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folders(report).flat_map(|folder| entries(&folder, fs::FileType::is_file))
}

pub fn paths(report: &Path) -> Vec<PathBuf> {
    let mut logs: Vec<PathBuf> =
        files(report).filter(|path| path.extension().is_some_and(|it| it == LOG_EXTENSION)).collect();
    logs.sort();
    logs
}

/// Opens one at a time, since a job may have more logs than we may have descriptors.
pub fn all(report: &Path) -> impl Iterator<Item = JobLog> + use<> {
    paths(report).into_iter().filter_map(JobLog::open)
}

impl JobLog {
    pub fn open(path: PathBuf) -> Option<Self> {
        let mut reader = LogReader::open(&path).ok()?;
        if reader.preamble().mapped == 0 {
            tail::bring_home(&path);
            reader = LogReader::open(&path).ok()?;
        }
        Some(Self { path, reader })
    }

    pub fn identity(&self) -> &Identity {
        &self.reader.preamble().identity
    }

    pub fn time(&self, status: Status) -> Option<i64> {
        Some(self.reader.status(status).cast_signed()).filter(|&time| time != 0)
    }

    /// The last moment at which its writer is known to have been alive.
    pub fn last_seen(&self) -> i64 {
        let signs =
            [Status::ExitedAt, Status::SeenAt, Status::WrittenUpTo, Status::CudaUpTo, Status::ActiveAt];
        signs.into_iter().filter_map(|status| self.time(status)).fold(self.identity().began_ns, i64::max)
    }

    pub fn state(&self) -> State {
        let is_mapped = self.reader.preamble().mapped == 1;
        let ended = if self.time(Status::ExitedAt).is_some() { State::Exited } else { State::Killed };
        // An unmapped log loses its lock if the program closes every descriptor.
        let written = self.time(Status::WrittenUpTo).filter(|_| ended == State::Killed);
        let writes_still = written.is_some_and(|time| clock::realtime() - time < LATE_NS);
        match self.identity().liveness() {
            _ if self.reader.is_excerpt() => ended,
            Liveness::Ended => ended,
            // An exec leaves the pid alive.
            Liveness::Running if is_mapped && self.reader.is_unlocked() => ended,
            Liveness::Running if self.identity().is_stopped() => State::Stopped,
            Liveness::Running => State::Running,
            Liveness::OtherNamespace if !writes_still && self.reader.is_unlocked() => ended,
            Liveness::OtherNamespace => State::Running,
            Liveness::OtherHost if ended == State::Exited => ended,
            Liveness::OtherHost if clock::realtime() - self.last_seen() < SILENCE_NS => State::Running,
            Liveness::OtherHost => State::Silent,
        }
    }

    /// Every event from before this time is in the file. `None` if each is there at once.
    pub fn written_up_to(&self) -> Option<i64> {
        [Status::CudaUpTo, Status::WrittenUpTo].into_iter().filter_map(|status| self.time(status)).min()
    }

    /// Its process, for a message.
    pub fn who(&self) -> String {
        let identity = self.identity();
        let rank = if identity.rank >= 0 { format!(", rank {}", identity.rank) } else { String::new() };
        let place = match identity.liveness() {
            Liveness::OtherHost => format!(" on {}", for_terminal(&identity.host())),
            Liveness::OtherNamespace => " in its container".into(),
            _ => String::new(),
        };
        format!("{} (pid {}{place}{rank})", for_terminal(&identity.command()), identity.pid)
    }
}
