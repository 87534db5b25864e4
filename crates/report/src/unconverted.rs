//! The logs that a report still holds, and reading them where they are. Nothing here writes to a report.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{fs, io, thread};

use warplight_core::CauseId;
use warplight_core::progress::Progress;

use crate::batch::Batcher;
use crate::convert::{Snapshot, open_log};
use crate::logs::{self, KnownExits, RawFiles, WriterEnd};
use crate::threads::run_on_threads;
use crate::{Error, FORMAT_VERSION, Problem, Process, Result, Sampler, cause_of_write};

/// Each conversion has two threads and its own batches, so more would cost memory.
const MAX_AT_ONCE: usize = 4;

/// A process that has no JSON file, and its log if that can be read.
pub(crate) type Unconverted = (Process, Option<Snapshot>);

pub(crate) struct FoundLog {
    pub path: PathBuf,
    pub end: WriterEnd,
    /// It is being written within a cap, or was.
    pub is_capped: bool,
    bytes: u64,
}

/// The logs that can be read, and a process for each of the others.
pub(crate) fn inspect(files: RawFiles, known: &KnownExits) -> Result<(Vec<FoundLog>, Vec<Process>)> {
    let logs = files.all_logs();
    let mut unreadable = Vec::new();
    for (path, errno) in files.failures {
        let error = io::Error::from_raw_os_error(errno);
        let detail = format!("the process could not create its log: {error}");
        unreadable.push(known_by_name(&path, Problem::new(cause_of_write(&error), detail)));
    }

    let mut found = Vec::new();
    let mut last_images = HashMap::new();
    for path in logs {
        match open_log(&path) {
            Ok(reader) => {
                let identity = *reader.identity();
                let last = last_images.entry((identity.host, identity.pid)).or_insert(0);
                if !logs::is_samplers(&path) {
                    *last = identity.began_ns.max(*last);
                }
                let log = FoundLog {
                    end: WriterEnd::of(&reader, known),
                    is_capped: reader.is_capped() && !reader.is_excerpt(),
                    bytes: fs::metadata(&path).map_or(0, |meta| meta.len()),
                    path,
                };
                found.push((identity, log));
            }
            Err(error @ Error::Damaged { .. }) => {
                unreadable.push(known_by_name(&path, Problem::new(CauseId::LogDamaged, error)));
            }
            Err(_) if !path.exists() => {}
            Err(error) => return Err(error),
        }
    }
    for (identity, log) in &mut found {
        // An image that was followed by another left by exec, not by the exit that was seen.
        if log.end.exit.is_some() && last_images[&(identity.host, identity.pid)] != identity.began_ns {
            log.end = WriterEnd { exit: None, alive_until: None, ..log.end };
        }
    }
    Ok((found.into_iter().map(|(_, log)| log).collect(), unreadable))
}

/// Describes every process under `folder` that has no tables yet. `problems` are those of conversions, by log.
pub(crate) fn read(
    folder: &Path,
    known: &KnownExits,
    problems: &HashMap<PathBuf, Problem>,
    progress: Progress<'_>,
) -> Result<Vec<Unconverted>> {
    let (logs, unreadable) = inspect(RawFiles::list(folder)?, known)?;
    let mut all = for_each_log(&logs, progress, |log, advance| {
        let snapshot = Snapshot::take(&log.path, log.end)?;
        let mut process = snapshot.decode(Batcher::new(|_| false, &mut |_| Ok(())), advance)?;
        process.problems.extend(problems.get(&log.path).cloned());
        Ok((process, Some(snapshot)))
    })?;
    all.extend(unreadable.into_iter().map(|process| (process, None)));
    Ok(all)
}

/// Works on several logs at once. `work` tells its second argument the share of the log that each step reads.
pub(crate) fn for_each_log<T: Send>(
    logs: &[FoundLog],
    progress: Progress<'_>,
    work: impl Fn(&FoundLog, &mut dyn FnMut(f64)) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let done = AtomicU64::new(0);
    let total = logs.iter().map(|log| log.bytes).sum();
    let take_logs = || {
        let mut results = Vec::new();
        while let Some(log) = logs.get(next.fetch_add(1, Relaxed)) {
            let mut advance = |share: f64| {
                let bytes = (share * log.bytes as f64) as u64;
                progress((done.fetch_add(bytes, Relaxed) + bytes).min(total), total);
            };
            match work(log, &mut advance) {
                // Another reader has converted it meanwhile.
                Err(Error::Read { .. }) if !log.path.exists() => {}
                outcome => results.push(outcome?),
            }
        }
        Ok(results)
    };
    if logs.is_empty() {
        return Ok(Vec::new());
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.div_ceil(2).min(MAX_AT_ONCE).min(logs.len());
    let results: Vec<Vec<T>> = run_on_threads(threads, take_logs).into_iter().collect::<Result<_>>()?;
    Ok(results.into_iter().flatten().collect())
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
        sampler: logs::is_samplers(path).then(Sampler::default),
        ..Process::default()
    }
}
