//! The logs in a report's folders, and how their writers stand. Whoever lists logs, or asks whether a
//! process still writes one, asks here.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use warplight_core::text::for_terminal;
use warplight_core::{Identity, Liveness};
use warplight_log::format::Status;
use warplight_log::{
    FAILED_EXTENSION, LOG_EXTENSION, Lock, LogReader, RAW_FOLDER, SAMPLER_EXTENSION, clock, tail,
};

use crate::folder::RANKS;
use crate::{Ending, Exit, Result, folder};

/// A writer on another host is taken for gone after this long without a write. A network file system
/// may hold its writes back for half a minute.
const SILENCE_NS: i64 = 90_000_000_000;
/// The same, on this host.
const LATE_NS: i64 = 2_000_000_000;

/// The folders that may have a folder of logs: those of ranks with their own launchers, and the report.
pub fn recording_folders(report: &Path) -> Vec<PathBuf> {
    let jobs = subfolders(&report.join(RANKS));
    let mut folders: Vec<PathBuf> = jobs.iter().flat_map(|job| subfolders(job)).collect();
    folders.push(report.to_owned());
    folders
}

/// A container can write to a report's folders, so a link in one is never followed.
fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()).collect()
}

/// What the `raw` folders of a report hold.
#[derive(Default)]
pub struct RawFiles {
    pub logs: Vec<PathBuf>,
    /// The logs of samplers, which are no processes of the job.
    pub samplers: Vec<PathBuf>,
    /// The empty files of processes that could not start a log, each with its error number.
    pub failures: Vec<(PathBuf, i32)>,
}

impl RawFiles {
    /// It fails if a folder cannot be read.
    pub(crate) fn list(report: &Path) -> Result<Self> {
        let mut found = Self::default();
        for folder in recording_folders(report) {
            found.add(folder::files(&folder.join(RAW_FOLDER))?);
        }
        Ok(found)
    }

    /// For a running job: it passes over folders that cannot be read, and over links.
    pub fn of_running_job(report: &Path) -> Self {
        let mut found = Self::default();
        for folder in recording_folders(report) {
            let mut files = folder::files(&folder.join(RAW_FOLDER)).unwrap_or_default();
            files.retain(|path| path.symlink_metadata().is_ok_and(|it| it.is_file()));
            found.add(files);
        }
        found
    }

    fn add(&mut self, files: Vec<PathBuf>) {
        for path in files {
            if let Some(errno) = failure_number(&path) {
                self.failures.push((path, errno));
            } else if path.extension().is_some_and(|it| it == LOG_EXTENSION) {
                self.logs.push(path);
            } else if is_samplers(&path) {
                self.samplers.push(path);
            }
        }
    }

    /// Those of processes, and then those of samplers.
    pub fn all_logs(&self) -> Vec<PathBuf> {
        [&self.logs[..], &self.samplers].concat()
    }
}

pub fn is_samplers(log: &Path) -> bool {
    log.extension().is_some_and(|it| it == SAMPLER_EXTENSION)
}

/// The error number in the name of the file that stands for a log that could not be made.
pub fn failure_number(path: &Path) -> Option<i32> {
    path.extension()?.to_str()?.strip_prefix(FAILED_EXTENSION)?.parse().ok()
}

/// The paths of a running job's logs.
pub fn paths(report: &Path) -> Vec<PathBuf> {
    RawFiles::of_running_job(report).logs
}

/// Opens one at a time, since a job may have more logs than we may have descriptors.
pub fn all(report: &Path) -> impl Iterator<Item = JobLog> + use<> {
    paths(report).into_iter().filter_map(JobLog::open)
}

/// The logs whose writers are [alive](WriterState::is_alive).
pub fn alive(report: &Path) -> impl Iterator<Item = JobLog> + use<> {
    all(report).filter(|log| log.state().is_alive())
}

/// A process of this machine that is recording into the report. While there is one, nothing may delete it.
pub fn local_writer(report: &Path) -> Option<Identity> {
    let mut writers = alive(report).map(|log| *log.identity());
    writers.find(|writer| writer.liveness() != Liveness::OtherHost)
}

/// The likeliest state of a log's writer. A log is converted and deleted only on the proof of [`WriterEnd`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriterState {
    Running,
    /// By a signal or a debugger.
    Stopped,
    /// On another host, with no end mark and no recent write.
    Silent,
    Exited,
    /// By a signal, `_exit` or `exec`.
    Killed,
}

impl WriterState {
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

impl JobLog {
    /// An unmapped log is first completed from its tail, if its writer has ended on this host.
    pub fn open(path: PathBuf) -> Option<Self> {
        let log = Self::open_as_it_is(path)?;
        if log.reader.is_mapped() {
            return Some(log);
        }
        tail::complete_log(&log.path);
        Self::open_as_it_is(log.path)
    }

    pub fn open_as_it_is(path: PathBuf) -> Option<Self> {
        Some(Self { reader: LogReader::open(&path).ok()?, path })
    }

    pub fn identity(&self) -> &Identity {
        self.reader.identity()
    }

    pub fn time(&self, status: Status) -> Option<i64> {
        self.reader.time(status)
    }

    /// The last moment at which its writer is known to have been alive.
    pub fn last_seen(&self) -> i64 {
        let signs =
            [Status::ExitedAt, Status::SeenAt, Status::WrittenUpTo, Status::CudaUpTo, Status::ActiveAt];
        signs.into_iter().filter_map(|status| self.time(status)).fold(self.identity().began_ns, i64::max)
    }

    pub fn state(&self) -> WriterState {
        let has_end_mark = self.time(Status::ExitedAt).is_some();
        let ended = if has_end_mark { WriterState::Exited } else { WriterState::Killed };
        let is_unlocked = || self.reader.lock() == Lock::Free;
        // An unmapped log loses its lock if the program closes every descriptor.
        let was_just_written = !has_end_mark
            && self.time(Status::WrittenUpTo).is_some_and(|time| clock::realtime() - time < LATE_NS);
        match self.identity().liveness() {
            _ if self.reader.is_excerpt() => ended,
            _ if is_closed_sampler(&self.reader) => ended,
            Liveness::Ended => ended,
            // An exec leaves the pid alive.
            Liveness::Running if self.reader.is_mapped() && is_unlocked() => ended,
            Liveness::Running if self.identity().is_stopped() => WriterState::Stopped,
            Liveness::Running => WriterState::Running,
            Liveness::OtherNamespace if !was_just_written && is_unlocked() => ended,
            Liveness::OtherNamespace => WriterState::Running,
            Liveness::OtherHost if has_end_mark => ended,
            Liveness::OtherHost if clock::realtime() - self.last_seen() < SILENCE_NS => WriterState::Running,
            Liveness::OtherHost => WriterState::Silent,
        }
    }

    /// Every event from before this time is in the file. `None` if each is there at once.
    pub fn written_up_to(&self) -> Option<i64> {
        [Status::CudaUpTo, Status::WrittenUpTo, Status::SampledUpTo]
            .into_iter()
            .filter_map(|status| self.time(status))
            .min()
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

/// A sampler writes nothing after its end mark, even if its process lives on.
fn is_closed_sampler(reader: &LogReader) -> bool {
    reader.time(Status::SampledUpTo).is_some() && reader.time(Status::ExitedAt).is_some()
}

/// What a launcher knows about its job that the logs do not say.
#[derive(Clone, Default)]
pub struct KnownExits {
    /// By pid: how each process that the launcher reaped ended, and when.
    pub exits: HashMap<u32, (Exit, i64)>,
    /// The launcher has no descendant left, in any PID namespace.
    pub job_ended: bool,
    /// The job has ended wherever it ran, by the word of a container engine or of the user.
    pub writers_ended: bool,
}

/// What can be proved about the end of a log's writer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WriterEnd {
    /// What to call it if the log has no end mark.
    pub unmarked: Ending,
    pub exit: Option<Exit>,
    /// When it was last known to be alive, in real time.
    pub alive_until: Option<i64>,
}

impl WriterEnd {
    /// A free lock alone proves nothing across namespaces: a sandbox may keep its locks to itself.
    pub fn of(reader: &LogReader, known: &KnownExits) -> Self {
        let identity = reader.identity();
        let unmarked = |unmarked| Self { unmarked, exit: None, alive_until: None };
        match identity.liveness() {
            Liveness::Ended => match known.exits.get(&identity.pid) {
                Some(&(exit, time)) if time >= identity.began_ns => {
                    Self { unmarked: Ending::Cut, exit: Some(exit), alive_until: Some(time) }
                }
                _ => unmarked(Ending::Cut),
            },
            _ if reader.is_excerpt() || is_closed_sampler(reader) => unmarked(Ending::Cut),
            Liveness::Running => Self { alive_until: Some(clock::realtime()), ..unmarked(Ending::Running) },
            _ if known.writers_ended && reader.lock() != Lock::Held => unmarked(Ending::Cut),
            Liveness::OtherNamespace
                if known.job_ended && reader.is_mapped() && reader.lock() == Lock::Free =>
            {
                unmarked(Ending::Cut)
            }
            Liveness::OtherNamespace | Liveness::OtherHost => unmarked(Ending::Unknown),
        }
    }

    pub fn is_proved(&self) -> bool {
        self.unmarked == Ending::Cut
    }
}
