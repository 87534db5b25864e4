//! A command's folder on the host, `STORE/jobs/ID`:
//!
//! ```text
//! to-the-client/    the report and other outputs
//! running           locked by the agent for as long as the command runs
//! left              there once the client has gone, or another wants to take its place
//! stdout, stderr    what the command has printed since
//! ```

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use warplight_report::{KnownExits, logs, recover};

use crate::wire::{Kept, Stream};
use crate::{JOBS, OUTGOING, REPORT, fetch};

const RUNNING: &str = "running";
const LEFT: &str = "left";
/// A binary that has not been used for this long is deleted. A recording never is.
const UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Job(PathBuf);

impl Job {
    /// The job counts as running until the file is closed.
    pub fn create(store: &Path, id: &str) -> io::Result<(Self, File)> {
        let job = Self(store.join(JOBS).join(fetch::job(id).map_err(io::Error::other)?));
        fs::create_dir_all(job.outgoing())?;
        let running = File::create_new(job.0.join(RUNNING))?;
        // Some cluster file systems have no locks. There `settle` still keeps a live recording.
        let _ = running.lock();
        Ok((job, running))
    }

    pub fn find(stores: &[OsString], id: &str) -> Option<Self> {
        stores.iter().flat_map(|store| all_in(store.as_ref())).find(|job| job.0.ends_with(id))
    }

    pub fn outgoing(&self) -> PathBuf {
        self.0.join(OUTGOING)
    }

    pub fn spill(&self, stream: Stream) -> PathBuf {
        self.0.join(if stream == Stream::Output { "stdout" } else { "stderr" })
    }

    pub fn is_running(&self) -> bool {
        let file = File::open(self.0.join(RUNNING));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// A file and no signal, since the other agent may be on another login node.
    pub fn hang_up(&self) {
        let _ = File::create(self.0.join(LEFT));
    }

    pub fn is_hung_up(&self) -> bool {
        self.0.join(LEFT).exists()
    }

    /// The command has ended with no client. A recording waits for one.
    pub fn leave(&self) {
        match self.outgoing().join(REPORT).exists() {
            true => self.hang_up(),
            false => _ = self.delete(),
        }
    }

    pub fn delete(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0).or_else(|error| if self.0.exists() { Err(error) } else { Ok(()) })
    }

    /// Converts what a killed launcher left, which only this host can prove to be finished, and says
    /// whether a process is still recording.
    pub fn settle(&self) -> bool {
        let report = self.outgoing().join(REPORT);
        let still_written = logs::local_writer(&report).is_some();
        if !logs::RawFiles::of_running_job(&report).all_logs().is_empty() {
            let _ = recover(&report, &KnownExits::default(), &|_, _| {});
        }
        still_written
    }

    /// What there is to send, parents first: each name, and a file's size.
    pub fn entries(&self) -> io::Result<Vec<(PathBuf, Option<u64>)>> {
        let (mut entries, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.outgoing().join(&folder))? {
                let entry = entry?;
                let (name, facts) = (folder.join(entry.file_name()), entry.metadata()?);
                if facts.is_dir() {
                    folders.push(name.clone());
                    entries.push((name, None));
                } else if facts.is_file() {
                    entries.push((name, Some(facts.len())));
                }
            }
        }
        Ok(entries)
    }
}

pub fn list(stores: &[OsString]) -> Vec<Kept> {
    let describe = |job: Job| Kept {
        job: job.0.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        bytes: job.entries().unwrap_or_default().iter().filter_map(|(_, bytes)| *bytes).sum(),
        age_s: age(&job.0.join(RUNNING)).as_secs(),
        running: job.is_running(),
    };
    let jobs = stores.iter().flat_map(|store| all_in(store.as_ref()));
    let mut kept: Vec<Kept> = jobs.filter(|job| job.outgoing().join(REPORT).exists()).map(describe).collect();
    kept.sort_by_key(|kept| kept.age_s);
    kept
}

pub fn count_left(store: &Path) -> usize {
    all_in(store).filter(Job::is_hung_up).count()
}

/// Marks our own binary as used, and deletes those of the store that have long not been.
pub fn tidy(store: &Path, own: &Path) {
    let is_hash = |folder: &PathBuf| folder.file_name().is_some_and(|name| name.len() == 64);
    for folder in children(store).filter(is_hash) {
        if own.parent().and_then(Path::file_name) == folder.file_name() {
            let _ = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        } else if age(&folder) > UNUSED {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

/// A store in a shared folder such as /tmp counts only if it is this user's.
fn all_in(store: &Path) -> impl Iterator<Item = Job> + use<> {
    use std::os::unix::fs::MetadataExt;
    let is_ours = fs::symlink_metadata(store).is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
    children(&store.join(JOBS)).filter(move |_| is_ours).map(Job)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn age(path: &Path) -> Duration {
    fs::metadata(path)
        .and_then(|it| it.modified())
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}
