//! The layout of a report's folder, and writing into it by temporary name and rename.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use warplight_core::tables::TABLES;
use warplight_log::{COMPLETE_MARK, RAW_FOLDER};

use crate::{Error, FORMAT_VERSION, Process, Result, Run};

pub const EXTENSION: &str = "warplight";
/// An empty file that marks a folder as a report. A launcher keeps it locked while it runs.
pub const MARKER: &str = "WARPLIGHT";
pub const PROCESSES: &str = "processes";
pub const SAMPLERS: &str = "samplers";
pub const RUNS: &str = "runs";
pub const RANKS: &str = "ranks";
/// Begins the name of the empty file by which a `torchrun` agent knows the reports of its attempts.
pub const AGENT_PREFIX: &str = "agent-";
const PENDING_EXTENSION: &str = "pending";
/// Extensions that scripts give their reports for other profilers.
const BORROWED_EXTENSIONS: [&str; 3] = ["nsys-rep", "qdrep", "ncu-rep"];

/// The folder that a name stands for: `run`, `run.warplight` and `run.nsys-rep` are one report.
pub fn named(name: &Path) -> PathBuf {
    let name: PathBuf = name.components().collect();
    let known = |extension: &std::ffi::OsStr| {
        BORROWED_EXTENSIONS.iter().chain([&EXTENSION]).any(|known| extension.eq_ignore_ascii_case(known))
    };
    if name.extension().is_some_and(known) {
        name.with_extension(EXTENSION)
    } else {
        name.with_added_extension(EXTENSION)
    }
}

/// The entries of a report's folder that are warplight's. Anything else is the user's.
pub fn own_entries() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|table| table.name).chain([PROCESSES, SAMPLERS, RUNS, RAW_FOLDER, RANKS, COMPLETE_MARK])
}

/// Whether warplight wrote the file at this path within a report. Users keep files in its folders too.
pub fn is_own_file(inside: &Path) -> bool {
    let name = inside.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let (stem, extension) = name.trim_start_matches('.').rsplit_once('.').unwrap_or_default();
    match inside.parent().and_then(Path::to_str).unwrap_or_default() {
        "" => name == COMPLETE_MARK,
        _ if name.starts_with('.') && extension == "draft" => {
            is_id(stem) || stem.rsplit_once('-').is_some_and(|(process, _)| is_id(process))
        }
        PROCESSES | SAMPLERS => is_id(stem) && extension == "json",
        RUNS => is_id(stem) && ["json", "windows"].contains(&extension) || name.starts_with(AGENT_PREFIX),
        RAW_FOLDER => is_id(stem),
        _ if inside.starts_with(RANKS) => {
            inside.iter().nth(1).is_some_and(|job| is_hash(&job.to_string_lossy()))
        }
        _ if inside.starts_with(RUNS) => name.starts_with("libwarplight"),
        table => !table.contains('/') && part_named(inside).is_some(),
    }
}

fn is_hash(text: &str) -> bool {
    text.len() == 16 && u64::from_str_radix(text, 16).is_ok()
}

/// A host, a pid and a time in hexadecimal.
fn is_id(text: &str) -> bool {
    let mut parts = text.rsplitn(3, '-');
    let is_time = parts.next().is_some_and(|time| time.len() > 8 && u64::from_str_radix(time, 16).is_ok());
    is_time && parts.next().is_some_and(|pid| pid.parse::<u32>().is_ok()) && parts.next().is_some()
}

/// The process and the number in the name of a Parquet part.
pub(crate) fn part_named(path: &Path) -> Option<(&str, u32)> {
    let (process, number) = path.file_name()?.to_str()?.strip_suffix(".parquet")?.rsplit_once('-')?;
    is_id(process).then_some((process, number.parse().ok()?))
}

pub fn is_report(folder: &Path) -> bool {
    let is_ours = |path: &PathBuf| match read_json::<crate::Process>(path) {
        Ok(process) => process.format_version != 0,
        Err(error) => matches!(error, Error::Newer { .. }),
    };
    let is_log = |path: &PathBuf| warplight_log::LogReader::open(path).is_ok();
    folder.join(MARKER).is_file()
        || files(&folder.join(PROCESSES)).is_ok_and(|files| files.iter().any(is_ours))
        || files(&folder.join(RAW_FOLDER)).is_ok_and(|files| files.iter().any(is_log))
}

/// Records a run whose logs have yet to be converted.
pub fn note_run(report: &Path, run: &Run) -> Result<()> {
    write_json(&report.join(RUNS), &run.id, run)
}

/// Whether a table has a file. Each of a thousand ranks asks this, so it stops at the first.
pub(crate) fn has_part(report: &Path, table: &str) -> bool {
    let mut entries = fs::read_dir(report.join(table)).into_iter().flatten().flatten();
    entries.any(|entry| is_shown(&entry) && part_named(&entry.path()).is_some())
}

/// A file that stands in the report of a session's window from `start` until that launcher's logs are in it.
pub fn pending_mark(report: &Path, run: &Run) -> PathBuf {
    report.join(RAW_FOLDER).join(&run.id).with_added_extension(PENDING_EXTENSION)
}

pub fn awaits_window(report: &Path) -> bool {
    let is_mark = |path: &PathBuf| path.extension().is_some_and(|it| it == PENDING_EXTENSION);
    files(&report.join(RAW_FOLDER)).is_ok_and(|files| files.iter().any(is_mark))
}

/// The report that a name stands for, if there is one.
pub fn find(name: &Path) -> Option<PathBuf> {
    [name.to_owned(), named(name)].into_iter().find(|folder| is_report(folder))
}

/// The reports directly in a folder.
pub fn reports_in(folder: &Path) -> Vec<PathBuf> {
    let mut entries = files(folder).unwrap_or_default();
    entries.retain(|path| path.is_dir() && is_report(path));
    entries
}

/// Whether a process may yet start a log that cannot remove the mark: one of another user, or in a container.
pub fn is_open_to_others(report: &Path) -> bool {
    fs::metadata(report.join(RAW_FOLDER)).is_ok_and(|raw| raw.mode() & 0o002 != 0)
}

pub(crate) fn has_launcher(report: &Path) -> bool {
    let marker = File::options().append(true).open(report.join(MARKER));
    marker.is_ok_and(|marker| matches!(marker.try_lock(), Err(fs::TryLockError::WouldBlock)))
}

pub fn processes(report: &Path) -> Result<Vec<Process>> {
    described_in(report.join(PROCESSES))
}

pub(crate) fn samplers(report: &Path) -> Result<Vec<Process>> {
    described_in(report.join(SAMPLERS))
}

/// The folder of a report that has the JSON files of samplers, or those of processes.
pub(crate) fn descriptions(report: &Path, is_sampler: bool) -> PathBuf {
    report.join(if is_sampler { SAMPLERS } else { PROCESSES })
}

fn described_in(folder: PathBuf) -> Result<Vec<Process>> {
    let processes = read_each_once(&folder, |it: &Process| &it.id)?;
    for process in &processes {
        for (table, checksums) in &process.checksums {
            if process.tables.get(table).map(|stored| stored.parts as usize) != Some(checksums.len()) {
                let detail = format!("its count of the parts of `{table}` does not match its checksums");
                return Err(Error::damaged(&json(&folder, &process.id), detail));
            }
        }
    }
    Ok(processes)
}

pub fn runs(report: &Path) -> Result<Vec<Run>> {
    read_each_once(&report.join(RUNS), |it: &Run| &it.id)
}

/// Adds a converted process of one report to another.
pub fn copy_process(from: &Path, to: &Path, process: &Process) -> Result<()> {
    for table in TABLES.iter().map(|table| table.name) {
        for number in 0..process.tables.get(table).map_or(0, |stored| stored.parts) {
            let source = part(from, table, &process.id, number);
            let mut source = File::open(&source).map_err(Error::read(&source))?;
            let (draft, mut file) = Draft::create(part(to, table, &process.id, number))?;
            io::copy(&mut source, &mut file).map_err(Error::write(draft.path()))?;
            draft.publish()?;
        }
    }
    write_json(&to.join(PROCESSES), &process.id, process)
}

pub(crate) fn part(report: &Path, table: &str, process: &str, number: u32) -> PathBuf {
    report.join(table).join(format!("{process}-{number}.parquet"))
}

pub(crate) fn json(folder: &Path, id: &str) -> PathBuf {
    folder.join(format!("{id}.json"))
}

/// The files of a folder in order of name, without hidden ones. A missing folder has none.
pub(crate) fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(Error::read(folder))?,
    };
    let shown = entries.iter().filter(|entry| is_shown(entry));
    let mut paths: Vec<PathBuf> = shown.map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

pub(crate) fn is_shown(entry: &fs::DirEntry) -> bool {
    !entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// The JSON files of a folder. A copy under another name has the same id, and counts once.
fn read_each_once<T: DeserializeOwned>(folder: &Path, id: fn(&T) -> &String) -> Result<Vec<T>> {
    let mut found = BTreeMap::new();
    for path in files(folder)?.iter().filter(|path| path.extension().is_some_and(|it| it == "json")) {
        let value: T = read_json(path)?;
        if id(&value).contains('/') {
            return Err(Error::damaged(path, format!("it has the id {:?}", id(&value))));
        }
        if *path == json(folder, id(&value)) || !found.contains_key(id(&value)) {
            found.insert(id(&value).clone(), value);
        }
    }
    Ok(found.into_values().collect())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(Error::read(path))?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let value: serde_json::Value =
        serde_json::from_slice(bytes).map_err(|error| Error::damaged(path, error))?;
    match value["format_version"].as_u64().map(|found| u32::try_from(found).unwrap_or(u32::MAX)) {
        Some(found) if found > FORMAT_VERSION => {
            Err(Error::Newer { path: path.to_owned(), found, known: FORMAT_VERSION })
        }
        Some(_) => serde_json::from_value(value).map_err(|error| Error::damaged(path, error)),
        None => Err(Error::damaged(path, "it has no format_version")),
    }
}

pub(crate) fn write_json(folder: &Path, id: &str, value: &impl Serialize) -> Result<()> {
    let (draft, mut file) = Draft::create(json(folder, id))?;
    let text = serde_json::to_string_pretty(value).map_err(io::Error::from);
    text.and_then(|text| file.write_all((text + "\n").as_bytes())).map_err(Error::write(draft.path()))?;
    draft.publish()
}

/// A file under a hidden name, which is removed unless it is published.
pub(crate) struct Draft {
    hidden: PathBuf,
    path: PathBuf,
}

impl Draft {
    /// The hidden name is fixed, so that a second try replaces what a killed one left.
    pub fn create(path: PathBuf) -> Result<(Self, File)> {
        let mut name = OsString::from(".");
        name.push(path.file_name().unwrap_or_default());
        let hidden = path.with_file_name(name).with_extension("draft");
        let _ = path.parent().map(fs::create_dir);
        let _ = fs::remove_file(&hidden);
        let file = File::create_new(&hidden).map_err(Error::write(&path))?;
        Ok((Self { hidden, path }, file))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn hidden(&self) -> &Path {
        &self.hidden
    }

    pub fn publish(self) -> Result<()> {
        fs::rename(&self.hidden, &self.path).map_err(Error::write(&self.path))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.hidden);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_one_folder_with_or_without_an_extension() {
        for name in
            ["out/run", "out/run.warplight", "out/run.warplight/", "out/run.nsys-rep", "out/run.NSYS-REP"]
        {
            assert_eq!(named(Path::new(name)), Path::new("out/run.warplight"));
        }
        assert_eq!(named(Path::new("sglang.out")), Path::new("sglang.out.warplight"));
    }
}
