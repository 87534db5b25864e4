//! Other profilers' traces, as the tables of a report in a temporary folder.
//!
//! An importer reads its file once and gives rows to a [`store::Store`], in whatever order they
//! come. The store keeps them on disk, and writes the tables when the whole file is known.

mod copier;
mod impossible;
mod input;
mod json;
mod nsight;
mod pytorch;
mod read_ahead;
mod scratch;
mod sorted_rows;
mod stacks;
mod store;
mod strings;

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{fs, thread};

use warplight_core::progress::Progress;

use self::input::Content;
pub use self::input::stem;
use self::read_ahead::ReadAhead;
pub(crate) use self::scratch::Scratch;
use self::store::{Refusal, Store};
use crate::threads::join;
use crate::{Error, Process, Result, folder};

const MAX_NAME_BYTES: usize = 1 << 20;
/// Each import has its own buffers, so more at once would cost memory.
const MAX_IMPORTS: usize = 4;
/// The share of an import's time that goes to reading the file. The rest is writing tables.
const READING_SHARE: f64 = 0.8;

/// Is told the share of a step that has just been done.
type Advance<'a> = &'a (dyn Fn(f64) + Sync);

pub(crate) struct Imported {
    pub processes: Vec<Process>,
    /// Where their tables are.
    pub scratch: Scratch,
    /// The reports of our own that the folder holds.
    pub reports: Vec<PathBuf>,
    pub passed_over: Vec<PassedOver>,
}

/// An entry of a folder that adds nothing, or not all that it holds.
#[derive(Clone, Debug)]
pub struct PassedOver {
    pub path: PathBuf,
    /// Such as `it is a folder`.
    pub reason: String,
}

impl PassedOver {
    pub(crate) fn copy(path: &Path, original: &Path, is_whole: bool) -> Self {
        let name = original.file_name().unwrap_or_default().display();
        let reason = match is_whole {
            true => format!("it repeats {name}"),
            false => format!("it repeats a part of {name}, and only its other processes count"),
        };
        Self { path: path.to_owned(), reason }
    }
}

type Outcome = std::result::Result<Vec<Process>, Refusal>;

/// Imports a file, or the files directly in a folder.
pub(crate) fn import(name: &Path, progress: Progress<'_>) -> Result<Imported> {
    let is_folder = fs::metadata(name).map_err(Error::read(name))?.is_dir();
    let (mut files, mut reports, mut passed_over) = (Vec::new(), Vec::new(), Vec::new());
    for path in if is_folder { folder::files(name)? } else { Vec::new() } {
        if path.is_dir() && folder::is_report(&path) {
            reports.push(path);
        } else if let Some(reason) = input::reason_to_pass_over(&path) {
            passed_over.push(PassedOver { path, reason });
        } else {
            files.push(path);
        }
    }
    for entry in fs::read_dir(name).into_iter().flatten().flatten() {
        if !folder::is_shown(&entry) && input::is_named_like_a_trace(&entry.path()) {
            passed_over.push(PassedOver { path: entry.path(), reason: "it is hidden".into() });
        }
    }
    files.extend((!is_folder).then(|| name.to_owned()));
    let scratch = Scratch::create()?;
    let mut processes = Vec::new();
    for (outcome, path) in import_all(&files, scratch.path(), progress)?.into_iter().zip(files) {
        match outcome {
            Ok(more) => processes.extend(more),
            Err(Refusal::NoTrace(reason)) if is_folder => passed_over.push(PassedOver { path, reason }),
            Err(Refusal::NoTrace(reason) | Refusal::GpuWork(reason)) => {
                return Err(Error::NotAReport { path, reason });
            }
        }
    }
    if processes.is_empty() && reports.is_empty() {
        // What was meant is likeliest to be an archive, or a trace in a closed format.
        return Err(match passed_over.into_iter().find(|it| input::may_hold_a_trace(&it.path)) {
            Some(PassedOver { path, reason }) => Error::NotAReport { path, reason },
            None => {
                let reason = "the folder holds no recording or trace (folders inside it are not searched)";
                Error::NotAReport { path: name.to_owned(), reason: reason.into() }
            }
        });
    }
    Ok(Imported { processes, scratch, reports, passed_over })
}

fn import_all(files: &[PathBuf], tables: &Path, progress: Progress<'_>) -> Result<Vec<Outcome>> {
    let sizes: Vec<u64> = files.iter().map(|path| fs::metadata(path).map_or(0, |meta| meta.len())).collect();
    let (next, done, total) = (AtomicUsize::new(0), AtomicU64::new(0), sizes.iter().sum());
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let import = |number: usize| {
            let advance = |share: f64| {
                let bytes = (share * sizes[number] as f64) as u64;
                progress((done.fetch_add(bytes, Relaxed) + bytes).min(total), total);
            };
            let outcome = import_file(&files[number], tables, &advance);
            (number, outcome.inspect_err(|_| next.store(files.len(), Relaxed)))
        };
        numbers.take_while(|&number| number < files.len()).map(import).collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut outcomes = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..cores.min(MAX_IMPORTS).min(files.len())).filter_map(spawn).collect();
        let mut outcomes = work();
        outcomes.extend(others.into_iter().flat_map(join));
        outcomes
    });
    outcomes.sort_by_key(|(number, _)| *number);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

fn import_file(path: &Path, tables: &Path, advance: Advance<'_>) -> Result<Outcome> {
    let reading = |share| advance(share * READING_SHARE);
    let content = input::open(path, &reading)?;
    let mut store = Store::new(path, tables)?;
    let found = match content {
        // A thread that waits for a pipe could not be ended after an error.
        Content::Json { bytes, is_packed } if is_packed && path.is_file() => thread::scope(|scope| {
            let bytes = ReadAhead::start(scope, bytes).map_err(Error::read(path))?;
            pytorch::read(json::Reader::new(path, Box::new(bytes)), &mut store)
        })?,
        Content::Json { bytes, .. } => pytorch::read(json::Reader::new(path, bytes), &mut store)?,
        Content::Sqlite => nsight::read(path, &mut store, &reading)?,
    };
    Ok(match found {
        Ok(trace) => Ok(store.finish(trace, &|share| advance(share * (1.0 - READING_SHARE)))?),
        Err(refusal) => Err(refusal),
    })
}

fn name_too_long(path: &Path) -> Error {
    Error::PastLimit { path: path.to_owned(), detail: "it has a name longer than 1 MiB".into() }
}
