//! Turning a stretch of a running job's capped logs into a report of its own.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warplight_core::progress::ProgressDisplay;
use warplight_core::text::long_duration;
use warplight_log::{Excerpt, RAW_FOLDER};
use warplight_report::folder::{MARKER, RUNS};
use warplight_report::logs::{self, JobLog, WriterState};
use warplight_report::{KnownExits, Report, Run};

const POLL: Duration = Duration::from_millis(5);
/// How long processes may hand over nothing, unless the user sets a limit. One whose GPU is working
/// through a long queue is waited for.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long processes get to hand over their records, and from when.
#[derive(Clone, Copy)]
pub struct HandoverTimeout {
    in_all: Duration,
    since: Instant,
    restarts_on_progress: bool,
}

impl HandoverTimeout {
    pub fn of(timeout: Option<Duration>) -> Self {
        Self {
            in_all: timeout.unwrap_or(DEFAULT_TIMEOUT),
            since: Instant::now(),
            restarts_on_progress: timeout.is_none(),
        }
    }
}

/// A report whose logs are in place.
pub struct Saved {
    pub shown: PathBuf,
    pub path: PathBuf,
    pub run: Run,
    /// A sentence for each process that is stopped, or did not hand over all its records in time.
    pub unanswered: Vec<String>,
}

/// Copies the logs under `sources` into `report`, each as soon as it holds all that happened before
/// `moment`. `choose` says what to take of a log, if anything, and is told whether it is that complete.
pub fn copy_logs(
    sources: &[PathBuf],
    report: &Path,
    (moment, mut time_limit): (i64, HandoverTimeout),
    mut choose: impl FnMut(&JobLog, bool) -> Option<Excerpt>,
) -> Result<Vec<String>> {
    let raw = report.join(RAW_FOLDER);
    let unwritable = || format!("cannot write the report {}", report.display());
    // Somebody may have tidied the folder away since it was claimed.
    fs::create_dir_all(&raw).and_then(|()| fs::create_dir_all(report.join(RUNS))).with_context(unwritable)?;
    File::options().append(true).create(true).open(report.join(MARKER)).with_context(unwritable)?;

    let mut waiting: Vec<PathBuf> =
        sources.iter().flat_map(|source| logs::RawFiles::of_running_job(source).all_logs()).collect();
    let (mut unanswered, mut reached) = (Vec::new(), HashMap::new());
    let mut samplers = 0;
    while !waiting.is_empty() {
        let out_of_time = time_limit.since.elapsed() >= time_limit.in_all;
        for mut log in std::mem::take(&mut waiting).into_iter().filter_map(JobLog::open) {
            let state = log.state();
            // One that has just ended may have written more since its header was read.
            log.reader.refresh().with_context(|| format!("cannot read {}", log.path.display()))?;
            let behind = log.written_up_to().filter(|&time| time <= moment && state.is_alive());
            if behind.is_some() && state == WriterState::Running && !out_of_time {
                let has_moved =
                    reached.insert(log.path.clone(), behind).is_some_and(|before| before != behind);
                if has_moved && time_limit.restarts_on_progress {
                    time_limit.since = Instant::now();
                }
                waiting.push(log.path);
                continue;
            }
            let Some(mut excerpt) = choose(&log, behind.is_none()).filter(|_| log.reader.is_capped()) else {
                continue;
            };
            if (behind.is_some() || state == WriterState::Stopped) && !logs::is_samplers(&log.path) {
                unanswered.push(unanswered_line(
                    &log,
                    state,
                    behind.map(|time| moment - time),
                    time_limit.in_all,
                ));
            }
            // A copy is named after its process and its beginning, and one process may have several logs.
            if logs::is_samplers(&log.path) {
                samplers += 1;
                excerpt.from = excerpt.from.saturating_sub(samplers);
            }
            copy(Excerpt { alive: state.is_alive(), stands_alone: true, ..excerpt }, &mut log, &raw)
                .with_context(unwritable)?;
        }
        std::thread::sleep(if waiting.is_empty() { Duration::ZERO } else { POLL });
    }
    // A process that could not make a log has left an empty file, whose name says why.
    for (path, _) in sources.iter().flat_map(|source| logs::RawFiles::of_running_job(source).failures) {
        File::create(raw.join(path.file_name().unwrap_or_default())).with_context(unwritable)?;
    }
    Ok(unanswered)
}

fn copy(excerpt: Excerpt, log: &mut JobLog, raw: &Path) -> io::Result<()> {
    let draft = raw.join(format!(".{}.draft", log.identity().id()));
    let identity = File::create(&draft).and_then(|file| excerpt.copy(&mut log.reader, &file));
    let done = identity.and_then(|it| {
        fs::rename(&draft, raw.join(it.id()).with_extension(log.path.extension().unwrap_or_default()))
    });
    done.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn unanswered_line(
    log: &JobLog,
    state: WriterState,
    missing_ns: Option<i64>,
    time_limit: Duration,
) -> String {
    let why = match state {
        WriterState::Stopped => format!("it is stopped (`kill -CONT {}` resumes it)", log.identity().pid),
        _ => {
            format!(
                "it or its GPU work is stuck, or needs more than `--timeout {}`",
                time_limit.as_secs_f64()
            )
        }
    };
    let outcome = missing_ns.map_or("All that it recorded was saved".into(), |missing| {
        format!("Its records of the last {} may be missing", long_duration(missing))
    });
    format!("{} did not answer: {why}. {outcome}", log.who())
}

impl Saved {
    /// Converts the logs, and completes the report.
    pub fn convert(&self, known: &KnownExits, display: ProgressDisplay) -> Result<Report> {
        let mut report = open_report(&self.path, known, display)?;
        let _ = fs::remove_dir(self.path.join(RAW_FOLDER));
        warplight_report::conclude(&self.path, &self.run)?;
        warplight_report::mark_if_complete(&self.path);
        report.runs = vec![self.run.clone()];
        Ok(report)
    }
}

/// Converts the logs of a report's ended processes, and opens it.
pub fn open_report(
    path: &Path,
    known: &KnownExits,
    display: ProgressDisplay,
) -> warplight_report::Result<Report> {
    display.show("converting the recording", |progress| Report::recover_and_open(path, known, progress))
}
