//! Opening an input: a report, one rank's share of it, another profiler's trace, or a folder of those.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use warplight_core::progress::Progress;

use crate::folder::{self, PROCESSES};
use crate::inventory::Inventory;
use crate::job::{self, JobRanks, RECEIPTS};
use crate::recovery::{Failures, recover};
use crate::table_reader::TableReader;
use crate::timeline::Source;
use crate::unconverted::{self, Unconverted};
use crate::{Alignment, Error, KnownExits, Process, Report, Result, Run, import};

/// What is known about the logs of an input that is being opened.
struct Reading<'a> {
    known: &'a KnownExits,
    failures: Failures,
    progress: Progress<'a>,
}

impl Reading<'_> {
    fn unconverted(&self, folder: &Path) -> Result<Vec<Unconverted>> {
        unconverted::read(folder, self.known, &self.failures, self.progress)
    }
}

impl Report {
    /// Opens a report by its folder or by the name that made it. It writes nothing there: logs are read in place.
    /// Another profiler's trace, or a folder of traces and reports, opens as one report. A rank's [folder](job)
    /// opens as that rank's share of the report around it.
    pub fn open(name: &Path, progress: Progress<'_>) -> Result<Self> {
        Self::open_with(name, &Reading { known: &KnownExits::default(), failures: Failures::new(), progress })
    }

    /// As [`Report::open`], after converting the logs that ended processes have left.
    pub fn recover_and_open(name: &Path, known: &KnownExits, progress: Progress<'_>) -> Result<Self> {
        let failures = recover(name, known, progress)?;
        Self::open_with(name, &Reading { known, failures, progress })
    }

    fn open_with(name: &Path, reading: &Reading<'_>) -> Result<Self> {
        if let Some(report) = job::report_around(name) {
            return Self::open_rank_dir(report, name, reading);
        }
        let mut report = match folder::find(name) {
            Some(folder) => Self::open_own(folder, reading)?,
            None => Self::open_other(name, reading)?,
        };
        Self::combine(std::slice::from_mut(&mut report), Alignment::Collectives);
        Ok(report)
    }

    fn open_own(folder: PathBuf, reading: &Reading<'_>) -> Result<Self> {
        let job_ranks = JobRanks::of(&folder)?;

        // A part that is listed first has a log or a JSON file afterwards, whoever is converting it.
        let inventory = Inventory::take(&folder)?;
        let unconverted = reading.unconverted(&folder)?;
        let mut processes = folder::processes(&folder)?;
        processes.extend(folder::samplers(&folder)?);
        let known = processes.iter().chain(unconverted.iter().map(|(process, _)| process));
        let orphans = inventory.without_json(&known.map(|process| &*process.id).collect())?;
        processes.extend(orphans);
        let runs = folder::runs(&folder)?;
        let sources = vec![Source::new(&folder, job_ranks, &runs)];
        Ok(Self { sources, ..Self::of_own(folder, processes, unconverted, runs)? })
    }

    fn open_rank_dir(report: &Path, rank_dir: &Path, reading: &Reading<'_>) -> Result<Self> {
        let unconverted = reading.unconverted(rank_dir)?;
        let process = |receipt: &PathBuf| {
            let id = receipt.file_name().unwrap_or_default().to_string_lossy();
            folder::read_json(&folder::json(&report.join(PROCESSES), &id))
        };
        let processes =
            folder::files(&rank_dir.join(RECEIPTS))?.iter().map(process).collect::<Result<_>>()?;
        Self::of_own(report.to_owned(), processes, unconverted, Vec::new())
    }

    fn of_own(
        folder: PathBuf,
        mut processes: Vec<Process>,
        unconverted: Vec<Unconverted>,
        runs: Vec<Run>,
    ) -> Result<Self> {
        if let Some(process) = processes.iter().find(|process| process.id.contains('/')) {
            return Err(Error::damaged(&folder, format!("a process has the id {:?}", process.id)));
        }
        let mut known: HashSet<String> = processes.iter().map(|process| process.id.clone()).collect();
        let mut logs = HashMap::new();
        for (process, snapshot) in unconverted {
            if known.insert(process.id.clone()) {
                logs.extend(snapshot.map(|snapshot| (process.id.clone(), snapshot)));
                processes.push(process);
            }
        }
        Ok(Self::new(TableReader { folder, logs, ..TableReader::default() }, processes, runs))
    }

    fn open_other(name: &Path, reading: &Reading<'_>) -> Result<Self> {
        let import::Imported { mut processes, scratch, reports, passed_over } =
            import::import(name, reading.progress)?;
        let mut tables = TableReader { folder: name.to_owned(), ..TableReader::default() };
        for process in &processes {
            tables.other_folders.insert(process.id.clone(), scratch.path().to_owned());
        }
        let mut runs: Vec<Run> = Vec::new();
        let mut sources = Vec::new();
        for (number, folder) in reports.into_iter().enumerate() {
            let mut report = Self::open_own(folder, reading)?;
            for mut process in report.processes.into_iter().chain(report.samplers) {
                let log = report.tables.logs.remove(&process.id);
                if tables.other_folders.contains_key(&process.id) {
                    let unique = format!("{}/{number}", process.id);
                    tables.stored_ids.insert(unique.clone(), std::mem::replace(&mut process.id, unique));
                }
                tables.logs.extend(log.map(|log| (process.id.clone(), log)));
                tables.other_folders.insert(process.id.clone(), report.tables.folder.clone());
                processes.push(process);
            }
            let new_runs: Vec<Run> =
                report.runs.into_iter().filter(|run| runs.iter().all(|it| it.id != run.id)).collect();
            runs.extend(new_runs);
            sources.extend(report.sources);
        }
        let mut report =
            Self { sources, passed_over, scratch: Some(scratch), ..Self::new(tables, processes, runs) };
        Self::drop_copies(&mut [&mut report])?;
        Ok(report)
    }
}
