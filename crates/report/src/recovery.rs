//! Converting the logs of ended processes, at a normal finish and after a crash alike.
//!
//! A log whose writer has provably ended is converted and then deleted. Its process's JSON file is
//! written last, so a conversion that is killed simply happens again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use warplight_core::CauseId;
use warplight_core::progress::Progress;
use warplight_core::tables::TABLES;
use warplight_log::{suits_mappings, tail};

use crate::batch::Batcher;
use crate::convert::{Snapshot, open_log};
use crate::folder;
use crate::job::{self, RECEIPTS};
use crate::logs::{self, KnownExits, RawFiles};
use crate::parquet::{TableWriters, write_empty};
use crate::unconverted::{self, FoundLog};
use crate::{Error, Problem, Process, Result, Run, cause_of_write};

/// By log, why it could not be converted.
pub type Failures = HashMap<PathBuf, Problem>;

/// Converts what can be converted of whatever [`Report::open`](crate::Report::open) would read under this name.
pub fn recover(name: &Path, known: &KnownExits, progress: Progress<'_>) -> Result<Failures> {
    if let Some(report) = job::report_around(name) {
        // A rank's launcher converts only its own share, and the last one marks the whole as complete.
        return convert_ended(report, name, known, progress);
    }
    let reports = match folder::find(name) {
        Some(report) => vec![report],
        None => folder::reports_in(name),
    };
    let mut failures = Failures::new();
    for report in reports {
        failures.extend(convert_ended(&report, &report, known, progress)?);
        let may_grow =
            folder::has_launcher(&report) || folder::is_open_to_others(&report) && !known.writers_ended;
        if !may_grow {
            mark_if_complete(&report);
        }
    }
    Ok(failures)
}

/// Marks the report as complete, unless a log waits in it or has yet to come. A process that starts a log
/// removes the mark.
pub fn mark_if_complete(report: &Path) {
    let is_done = || {
        RawFiles::list(report).is_ok_and(|raw| raw.all_logs().is_empty()) && !folder::awaits_window(report)
    };
    let mark = report.join(warplight_log::COMPLETE_MARK);
    // The second look catches a log that was started before the mark was there to remove.
    if is_done() && File::create_new(&mark).is_ok() && !is_done() {
        let _ = fs::remove_file(mark);
    }
}

/// `folder` is the report, or a rank's folder in it.
fn convert_ended(
    report: &Path,
    folder: &Path,
    known: &KnownExits,
    progress: Progress<'_>,
) -> Result<Failures> {
    let files = RawFiles::list(folder)?;
    for log in files.all_logs() {
        tail::complete_log(&log);
    }
    let (mut logs, _) = unconverted::inspect(files, known)?;
    // A running flight recorder may yet remove a log to stay within its limit, which it could not do with tables.
    let is_other_reader = known.exits.is_empty() && folder::has_launcher(report);
    logs.retain(|log| log.end.is_proved() && !(log.is_capped && is_other_reader));

    let failures =
        unconverted::for_each_log(&logs, progress, |log, advance| match convert(log, report, advance) {
            Ok(()) => Ok(None),
            // A report that this user may only read is no fault.
            Err(Error::Write { error, .. }) if cause_of_write(&error) == CauseId::ReportUnwritable => {
                Ok(None)
            }
            Err(Error::Write { error, .. }) => {
                let detail =
                    format!("the log could not be converted to Parquet, and is read as it is: {error}");
                Ok(Some((log.path.clone(), Problem::new(cause_of_write(&error), detail))))
            }
            Err(error) => Err(error),
        })?;
    Ok(failures.into_iter().flatten().collect())
}

fn convert(log: &FoundLog, report: &Path, advance: &mut dyn FnMut(f64)) -> Result<()> {
    let _turn = take_turn(&log.path)?;
    let reader = open_log(&log.path)?;
    let id = reader.preamble().identity.id();
    let is_sampler = logs::is_samplers(&log.path);
    let processes = folder::descriptions(report, is_sampler);
    let process = match folder::read_json::<Process>(&folder::json(&processes, &id)) {
        Ok(converted) => converted,
        Err(_) => {
            let is_local = File::open(&log.path).is_ok_and(|file| suits_mappings(&file));
            let writers = TableWriters::new(report, &id, !is_local)?;
            let process = write_tables(&Snapshot::take(&log.path, log.end)?, writers, advance)?;
            folder::write_json(&processes, &id, &process)?;
            process
        }
    };
    if let Some(rank_dir) = log.path.ancestors().nth(2).filter(|home| *home != report)
        && !is_sampler
    {
        let receipts = rank_dir.join(RECEIPTS);
        let _ = fs::create_dir_all(&receipts).and_then(|()| File::create(receipts.join(&id)));
    }
    // What could not be read of a damaged log may yet be of use to someone.
    let _ = if process.problems.iter().any(|problem| problem.id == CauseId::LogDamaged) {
        fs::rename(&log.path, log.path.with_extension("damaged"))
    } else {
        fs::remove_file(&log.path)
    };
    Ok(())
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

fn write_tables(
    snapshot: &Snapshot,
    mut writers: TableWriters<'_>,
    advance: &mut dyn FnMut(f64),
) -> Result<Process> {
    let mut process = writers.write_all(|sink| snapshot.decode(Batcher::new(|_| true, sink), advance))?;
    for (table, checksums) in TABLES.iter().map(|table| table.name).zip(writers.finish()?) {
        if let Some(stored) = process.tables.get_mut(table) {
            stored.parts = checksums.len() as u32;
            process.checksums.insert(table.to_owned(), checksums);
        }
    }
    Ok(process)
}

/// Ends a launcher's work on a report: records its run, and gives each empty table a file.
pub fn conclude(report: &Path, run: &Run) -> Result<()> {
    folder::note_run(report, run)?;
    add_empty_tables(report, &run.id)
}

pub(crate) fn add_empty_tables(report: &Path, owner: &str) -> Result<()> {
    for (index, table) in TABLES.iter().enumerate() {
        if !folder::has_part(report, table.name) {
            write_empty(report, owner, index)?;
        }
    }
    Ok(())
}
