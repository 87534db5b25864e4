//! The types of export, and the file that one goes to.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;
use warplight_analysis::flame::{Flame, Weight};
use warplight_core::text;
use warplight_output::export::{Error, Export, flame};
use warplight_output::file::{Draft, OutputFile, Replace};
use warplight_report::{Report, folder};

use crate::console;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Type {
    /// A protobuf trace for ui.perfetto.dev (.pftrace)
    Perfetto,
    /// A database with the tables of an Nsight Systems export (.sqlite)
    Sqlite,
    /// JSON as PyTorch's profiler writes it (.json)
    Kineto,
    /// Stacks with their nanoseconds, a line each, for speedscope and flame graphs (.folded)
    Folded,
    /// The same for pprof (.pprof)
    Pprof,
}

impl Type {
    /// The usual one is first.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Perfetto => &["pftrace", "perfetto-trace", "perfetto"],
            Self::Sqlite => &["sqlite", "sqlite3", "db"],
            Self::Kineto => &["json"],
            Self::Folded => &["folded", "collapsed"],
            Self::Pprof => &["pprof", "pb"],
        }
    }

    pub fn of(path: &Path) -> Option<Self> {
        let path = if has_extension(path, "gz") { Path::new(path.file_stem()?) } else { path };
        let fits = |kind: &Self| kind.extensions().iter().any(|known| has_extension(path, known));
        Self::value_variants().iter().copied().find(fits)
    }

    pub fn is_of_stacks(self) -> bool {
        matches!(self, Self::Folded | Self::Pprof)
    }

    /// Writes to a stream, and gives the number of events or stacks. Temporary files go into `scratch`. With no
    /// `weight`, stacks have their GPU time, or their wall time if there is no GPU work.
    pub fn stream(
        self,
        reports: &[Report],
        weight: Option<Weight>,
        scratch: &Path,
        out: &mut dyn Write,
    ) -> Result<u64, Error> {
        let weight = weight.unwrap_or(if reports.iter().any(Report::has_gpu_work) {
            Weight::Gpu
        } else {
            Weight::Wall
        });
        exporting(reports, scratch, |export| match self {
            Self::Folded => {
                let (stacks, mut out) = (Flame::of(reports, weight)?, BufWriter::new(out));
                flame::folded(&stacks, &mut out)?;
                Ok(out.flush().map(|()| stacks.times.len() as u64)?)
            }
            Self::Pprof => {
                let (stacks, mut packer) =
                    (Flame::of(reports, weight)?, GzEncoder::new(out, Compression::fast()));
                flame::pprof(&stacks, weight, &mut packer)?;
                Ok(packer.finish().map(|_| stacks.times.len() as u64)?)
            }
            Self::Perfetto => export.perfetto(out),
            Self::Kineto => export.kineto(out),
            Self::Sqlite => {
                let mut database = Draft::new(NamedTempFile::new_in(scratch)?);
                let events = export.sqlite(database.file.path())?;
                Ok(io::copy(database.file.as_file_mut(), out).map(|_| events)?)
            }
        })
    }
}

fn exporting<T>(reports: &[Report], scratch: &Path, write: impl FnOnce(&Export<'_>) -> T) -> T {
    console::with_counted_progress("exporting", |progress| write(&Export::new(reports, scratch, progress)))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The error of an export to `destination`.
pub fn failure(error: Error, destination: impl std::fmt::Display) -> anyhow::Error {
    match error {
        Error::Input(error) => error.into(),
        Error::Output(error) => anyhow!("cannot write {destination}: {error}"),
    }
}

pub struct Target {
    kind: Type,
    pub weight: Option<Weight>,
    file: OutputFile,
}

impl Target {
    /// Refuses whatever is already known to fail.
    pub fn check(kind: Type, shown: PathBuf, overwrite: bool, inputs: &[PathBuf]) -> Result<Self> {
        let name = shown.display();
        if let Ok(path) = fs::canonicalize(&shown) {
            let mut inputs = inputs.iter().flat_map(|input| [input.clone(), folder::named(input)]);
            let holds_it =
                |input: PathBuf| fs::canonicalize(input).is_ok_and(|input| path.starts_with(input));
            if path.is_file() && Type::of(&path) != Some(Type::Perfetto) && inputs.any(holds_it) {
                bail!("{name} is part of the input, so it is never replaced; choose another name with -o");
            }
        }
        if shown.symlink_metadata().is_ok() && !shown.is_file() {
            bail!("{name} is not a plain file; name one with -o, or `-o -` for standard output");
        }
        let advice = "add `-f true` to replace it, or choose another name with -o";
        let replace = if overwrite { Replace::Any } else { Replace::None { advice } };
        Ok(Self { kind, weight: None, file: OutputFile::check(&shown, replace)? })
    }

    pub fn write(&self, reports: &[Report], quiet: bool) -> Result<()> {
        let (draft, events) =
            self.fill(reports).map_err(|error| failure(error, self.file.shown.display()))?;
        let bytes = draft.file.as_file().metadata()?.len();
        self.file.publish(draft)?;
        if !quiet {
            let (one, many) =
                if self.kind.is_of_stacks() { ("stack", "stacks") } else { ("event", "events") };
            let (events, megabytes) = (text::counted(events, one, many), bytes as f64 / 1e6);
            console::notice(format_args!("wrote {}: {events}, {megabytes:.1} MB", self.file.shown.display()));
            let processes = reports.iter().flat_map(|report| &report.processes);
            let users = processes.filter(|process| process.cuda.is_some()).count();
            if self.kind == Type::Kineto && users > 1 {
                console::notice(format_args!(
                    "it holds {users} processes that use CUDA, and PyTorch's tools expect one a file: \
                     export each with --rank or --process"
                ));
            }
        }
        Ok(())
    }

    /// Gives the draft and the number of events.
    fn fill(&self, reports: &[Report]) -> Result<(Draft, u64), Error> {
        let draft = self.file.draft()?;
        let folder = draft.file.path().parent().unwrap_or(self.file.path());
        let events = if has_extension(&self.file.shown, "gz") && self.kind != Type::Pprof {
            let mut packer = GzEncoder::new(draft.file.as_file(), Compression::fast());
            let events = self.kind.stream(reports, self.weight, folder, &mut packer)?;
            packer.finish().map(|_| events)?
        } else if self.kind == Type::Sqlite {
            exporting(reports, folder, |export| export.sqlite(draft.file.path()))?
        } else {
            self.kind.stream(reports, self.weight, folder, &mut draft.file.as_file())?
        };
        Ok((draft, events))
    }
}

/// What `profile --export` accepts. Those after `none` are other profilers' types.
pub const PROFILE_TYPES: [&str; 11] = [
    "perfetto",
    "sqlite",
    "kineto",
    "none",
    "arrow",
    "arrowdir",
    "hdf",
    "json",
    "jsonlines",
    "parquetdir",
    "text",
];

/// Beside a report of ours. For anything else, in the current folder.
pub fn default_name(report: &Report, kind: Type) -> PathBuf {
    let stem = report.stem();
    let is_ours = warplight_report::folder::is_report(report.folder());
    let stem =
        stem.file_name().map_or(Path::new("trace"), |name| if is_ours { &stem } else { Path::new(name) });
    stem.with_added_extension(kind.extensions()[0])
}

/// The files that `profile --export` will write beside `report`.
pub fn plan(types: &[String], report: &Path, overwrite: bool) -> Result<Vec<Target>> {
    let is_other = |word: &&String| Type::from_str(word, true).is_err() && !word.eq_ignore_ascii_case("none");
    for word in types.iter().filter(is_other) {
        console::notice(format_args!(
            "ignoring --export={word}: the types are perfetto, sqlite and kineto, and the report itself is Parquet"
        ));
    }
    let is_asked = |kind: &&Type| types.iter().any(|word| Type::from_str(word, true) == Ok(**kind));
    let target =
        |&kind: &Type| Target::check(kind, report.with_extension(kind.extensions()[0]), overwrite, &[]);
    Type::value_variants().iter().filter(is_asked).map(target).collect()
}
