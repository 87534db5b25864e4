//! Dealing with the logs in a report's `raw` folder, at a normal finish and after a crash alike.
//!
//! A log whose writer has provably ended is converted and then deleted. Its process's JSON file is
//! written last, so a conversion that is killed simply happens again. Any other log is read in place.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc;
use std::thread;

use warplight_log::{
    FAILED_EXTENSION, LOG_EXTENSION, Liveness, LogReader, RAW_FOLDER, clock, suits_mappings, tail,
};

use crate::batch::{AnyBatch, Batcher};
use crate::convert::{Fate, Snapshot, open_log};
use crate::folder::{self, PROCESSES};
use crate::job::RECEIPTS;
use crate::parquet::TableWriters;
use crate::tables::TABLES;
use crate::{Ending, Error, Exit, FORMAT_VERSION, Problem, Process, Result, cause};

/// Each conversion has two threads and its own batches, so more would cost memory.
const MAX_CONVERSIONS: usize = 4;
/// The demangler recurses.
const STACK_BYTES: usize = 64 << 20;

/// Is told the bytes of log read so far, and how many there are.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// What a launcher knows about its job that the logs do not say.
#[derive(Default)]
pub struct Knowledge {
    /// By pid: how each process that the launcher reaped ended, and when.
    pub exits: HashMap<u32, (Exit, i64)>,
    /// The launcher has no descendant left, in any PID namespace.
    pub job_ended: bool,
    /// The job has ended wherever it ran, by the word of a container engine or of the user.
    pub writers_ended: bool,
}

/// A process that has no JSON file, and its log if that can be read.
pub(crate) type Unconverted = (Process, Option<Snapshot>);

struct Job {
    path: PathBuf,
    fate: Fate,
    bytes: u64,
    /// A running flight recorder may yet remove it to stay within its limit, which it could not do with tables.
    is_held: bool,
}

/// Converts what can be converted, and describes the rest. `homes` are the folders that have a `raw`
/// folder: the report, and the seats of its ranks.
pub(crate) fn recover(
    report: &Path,
    homes: &[PathBuf],
    knowledge: &Knowledge,
    progress: Progress<'_>,
) -> Result<Vec<Unconverted>> {
    let (mut jobs, mut unconverted) = (Vec::new(), Vec::new());
    let mut last_images = HashMap::new();
    let has_launcher = folder::has_launcher(report);
    let is_other_reader = has_launcher && knowledge.exits.is_empty();
    let logs = homes.iter().map(|home| folder::files(&home.join(RAW_FOLDER)));
    for path in logs.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        if let Some(errno) = extension.strip_prefix(FAILED_EXTENSION).and_then(|errno| errno.parse().ok()) {
            let error = io::Error::from_raw_os_error(errno);
            let problem = Problem::new(
                cause::of_write(&error),
                format!("the process could not create its log: {error}"),
            );
            unconverted.push((known_by_name(&path, problem), None));
        } else if extension == LOG_EXTENSION {
            tail::bring_home(&path);
            match open_log(&path) {
                Ok(reader) => {
                    let identity = reader.preamble().identity;
                    let last = last_images.entry((identity.host, identity.pid)).or_insert(0);
                    *last = identity.began_ns.max(*last);
                    let bytes = fs::metadata(&path).map_or(0, |meta| meta.len());
                    let is_held = is_other_reader && reader.is_live() && !reader.is_excerpt();
                    jobs.push((identity, Job { fate: fate(&reader, knowledge), path, bytes, is_held }));
                }
                Err(error @ Error::Damaged { .. }) => {
                    unconverted.push((known_by_name(&path, Problem::new(cause::LOG_DAMAGED, error)), None))
                }
                Err(_) if !path.exists() => {}
                Err(error) => return Err(error),
            }
        }
    }
    for (identity, job) in &mut jobs {
        // An image that was followed by another left by exec, not by the exit that was seen.
        if job.fate.exit.is_some() && last_images[&(identity.host, identity.pid)] != identity.began_ns {
            job.fate = Fate { exit: None, alive_until: None, ..job.fate };
        }
    }
    let jobs: Vec<Job> = jobs.into_iter().map(|(_, job)| job).collect();
    unconverted.extend(run_all(report, &jobs, progress)?);
    // A rank's launcher opens only its own share, and the last one marks the whole.
    let may_grow = has_launcher || folder::is_open_to_others(report) && !knowledge.writers_ended;
    if homes.iter().any(|home| home == report) && !may_grow {
        folder::mark_if_complete(report);
    }
    Ok(unconverted)
}

fn fate(reader: &LogReader, knowledge: &Knowledge) -> Fate {
    let identity = &reader.preamble().identity;
    let unmarked = |unmarked| Fate { unmarked, exit: None, alive_until: None };
    match identity.liveness() {
        Liveness::Ended => {
            let reaped = knowledge.exits.get(&identity.pid).filter(|(_, time)| *time >= identity.began_ns);
            Fate {
                unmarked: Ending::Cut,
                exit: reaped.map(|(exit, _)| *exit),
                alive_until: reaped.map(|(_, time)| *time),
            }
        }
        _ if reader.is_excerpt() => unmarked(Ending::Cut),
        Liveness::Running => Fate { alive_until: Some(clock::realtime()), ..unmarked(Ending::Running) },
        _ if knowledge.writers_ended && !reader.is_locked() => unmarked(Ending::Cut),
        Liveness::OtherNamespace if knowledge.job_ended && reader.is_abandoned() => unmarked(Ending::Cut),
        Liveness::OtherNamespace | Liveness::OtherHost => unmarked(Ending::Unknown),
    }
}

/// A process of which nothing is left but a file name.
pub(crate) fn known_by_name(path: &Path, problem: Problem) -> Process {
    let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut parts = id.rsplitn(3, '-');
    let began_ns = parts.next().and_then(|hex| i64::from_str_radix(hex, 16).ok()).unwrap_or(0);
    let pid = parts.next().and_then(|pid| pid.parse().ok()).unwrap_or(0);
    let host = parts.next().unwrap_or_default().to_owned();
    Process {
        format_version: FORMAT_VERSION,
        id,
        host,
        pid,
        began_ns,
        ended_ns: began_ns,
        problems: vec![problem],
        ..Process::default()
    }
}

fn run_all(report: &Path, jobs: &[Job], progress: Progress<'_>) -> Result<Vec<Unconverted>> {
    let (next, done) = (AtomicUsize::new(0), AtomicU64::new(0));
    let total = jobs.iter().map(|job| job.bytes).sum();
    let work = || {
        let mut unconverted = Vec::new();
        while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
            let mut advance = |share: f64| {
                let bytes = (share * job.bytes as f64) as u64;
                progress((done.fetch_add(bytes, Relaxed) + bytes).min(total), total);
            };
            match job.run(report, &mut advance) {
                // Another reader has converted it meanwhile.
                Err(Error::Read { .. }) if !job.path.exists() => {}
                outcome => unconverted.extend(outcome?),
            }
        }
        Ok(unconverted)
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let workers: Vec<_> =
            (0..cores.div_ceil(2).min(MAX_CONVERSIONS).min(jobs.len())).filter_map(spawn).collect();
        let results: Vec<Result<Vec<Unconverted>>> = workers.into_iter().map(join).collect();
        // If no thread could start, the jobs are still there.
        Ok(results.into_iter().chain([work()]).collect::<Result<Vec<_>>>()?.concat())
    })
}

impl Job {
    fn run(&self, report: &Path, advance: &mut dyn FnMut(f64)) -> Result<Option<Unconverted>> {
        let mut problem = None;
        if self.fate.unmarked == Ending::Cut && !self.is_held {
            match self.convert(report, advance) {
                Ok(()) => return Ok(None),
                Err(Error::Write { error, .. }) if cause::of_write(&error) == cause::UNWRITABLE => {}
                Err(Error::Write { error, .. }) => {
                    let detail =
                        format!("the log could not be converted to Parquet, and is read as it is: {error}");
                    problem = Some(Problem::new(cause::of_write(&error), detail));
                }
                Err(error) => return Err(error),
            }
        }
        let snapshot = Snapshot::take(&self.path, self.fate)?;
        let mut process = snapshot.decode(Batcher::new(|_| false, &mut |_| Ok(())), advance)?;
        process.problems.extend(problem);
        Ok(Some((process, Some(snapshot))))
    }

    fn convert(&self, report: &Path, advance: &mut dyn FnMut(f64)) -> Result<()> {
        let _turn = take_turn(&self.path)?;
        let reader = open_log(&self.path)?;
        let (id, processes) = (reader.preamble().identity.id(), report.join(PROCESSES));
        let process = match folder::read_json::<Process>(&folder::json(&processes, &id)) {
            Ok(converted) => converted,
            Err(_) => {
                let is_local = File::open(&self.path).is_ok_and(|log| suits_mappings(&log));
                let writers = TableWriters::new(report, &id, !is_local)?;
                let process = write_tables(&Snapshot::take(&self.path, self.fate)?, writers, advance)?;
                folder::write_json(&processes, &id, &process)?;
                process
            }
        };
        if let Some(seat) = self.path.ancestors().nth(2).filter(|home| *home != report) {
            let receipts = seat.join(RECEIPTS);
            let _ = fs::create_dir_all(&receipts).and_then(|()| File::create(receipts.join(&id)));
        }
        // What could not be read of a damaged log may yet be of use to someone.
        let _ = if process.problems.iter().any(|problem| problem.id == cause::LOG_DAMAGED) {
            fs::rename(&self.path, self.path.with_extension("damaged"))
        } else {
            fs::remove_file(&self.path)
        };
        Ok(())
    }
}

/// Makes other readers wait while this one converts the log. The lock is on a file of its own,
/// because a forked child of the writer may still hold the log's.
struct Turn(PathBuf, #[allow(dead_code, reason = "closing it unlocks it")] File);

fn take_turn(log: &Path) -> Result<Turn> {
    let path = log.with_extension("lock");
    // A container can write to this folder, so a link in it is never written through.
    let file = File::create_new(&path).or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists if path.is_symlink() => Err(error),
        io::ErrorKind::AlreadyExists => File::options().append(true).create(true).open(&path),
        _ => Err(error),
    });
    let file = file.map_err(Error::write(&path))?;
    // Where the file system has no locks, both readers write the same bytes.
    let _ = file.lock();
    Ok(Turn(path, file))
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Decodes on this thread while another encodes.
fn write_tables(
    snapshot: &Snapshot,
    mut writers: TableWriters<'_>,
    advance: &mut dyn FnMut(f64),
) -> Result<Process> {
    let (sender, receiver) = mpsc::sync_channel::<Box<dyn AnyBatch>>(1);
    let here = Path::new("a conversion thread");
    let mut process = thread::scope(|scope| {
        let encode = || receiver.into_iter().try_for_each(|batch| writers.write(&*batch));
        let encoder = thread::Builder::new().spawn_scoped(scope, encode).map_err(Error::write(here))?;
        let mut send =
            move |batch| sender.send(batch).map_err(|_| Error::write(here)(io::ErrorKind::BrokenPipe.into()));
        let decoded = snapshot.decode(Batcher::new(|_| true, &mut send), advance);
        drop(send);
        join(encoder).and(decoded)
    })?;
    for ((table, _), checksums) in TABLES.iter().zip(writers.finish()?) {
        if let Some(stored) = process.tables.get_mut(*table) {
            stored.parts = checksums.len() as u32;
            process.checksums.insert((*table).to_owned(), checksums);
        }
    }
    Ok(process)
}

pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
