//! The recorder's library, and keeping it where the job's processes look for it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use warplight_core::CauseId;
use warplight_host::placement::{self, Placed, Unplaced};
use warplight_report::{Problem, cause_of_write};

pub const NAME: &str = env!("WARPLIGHT_LIBRARY_NAME");
pub const RECORDER: &[u8] = include_bytes!(env!("WARPLIGHT_LIBRARY"));
/// What NVTX loads, which then loads the recorder: see `build/nvtx_gate.c`. It is empty without glibc.
pub const GATE: &[u8] = include_bytes!(env!("WARPLIGHT_LIBRARY_GATE"));
/// The gate's path is the recorder's with this added.
pub const GATE_EXTENSION: &str = "nvtx";
/// In the report, for when no other folder can hold the library.
pub const FOLDER: &str = "runs/library";

pub struct Library {
    recorder: Placed,
    gate: Option<PathBuf>,
    /// Open, so that files which another launcher puts in their place are told from them.
    files: Vec<File>,
    was_removed: bool,
}

impl Library {
    pub fn place(report: &Path) -> Result<Self, Problem> {
        let recorder = placement::place(NAME, RECORDER, &report.join(FOLDER)).map_err(unplaced)?;
        if !recorder.passed_over.is_empty() {
            log::info!(
                "loading the recorder from {}, because {}",
                recorder.path.display(),
                recorder.passed_over.join("; ")
            );
        }
        let gate = if recorder.is_in_memory() { None } else { place_gate(&recorder.path).ok() };
        let mut library = Self { recorder, gate, files: Vec::new(), was_removed: false };
        library.files = library.paths().flat_map(File::open).collect();
        Ok(library)
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        [self.for_cuda(), self.for_nvtx()].into_iter()
    }

    pub fn for_cuda(&self) -> &Path {
        &self.recorder.path
    }

    pub fn for_nvtx(&self) -> &Path {
        self.gate.as_ref().unwrap_or(&self.recorder.path)
    }

    /// Writes the files again if somebody has deleted them, as by clearing the cache.
    pub fn restore(&mut self) {
        let is_there = |(path, file): (&Path, &File)| {
            path.metadata().is_ok_and(|found| file.metadata().is_ok_and(|own| own.ino() == found.ino()))
        };
        if self.recorder.is_in_memory()
            || self.files.len() == 2 && self.paths().zip(&self.files).all(is_there)
        {
            return;
        }
        self.was_removed = true;
        let _ = placement::place_at(self.for_cuda(), RECORDER).and_then(|()| place_gate(self.for_cuda()));
        self.files = self.paths().flat_map(File::open).collect();
    }

    pub fn problem(&self) -> Option<Problem> {
        let detail = format!(
            "{} was deleted during the run; a process that started CUDA or NVTX before it was back is not recorded",
            self.for_cuda().display()
        );
        self.was_removed.then(|| Problem::new(CauseId::RecorderRemoved, detail))
    }
}

/// Puts the gate beside a recorder, and gives its path.
pub fn place_gate(recorder: &Path) -> io::Result<PathBuf> {
    if GATE.is_empty() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let path = recorder.with_added_extension(GATE_EXTENSION);
    placement::place_at(&path, GATE).map(|()| path)
}

fn unplaced(Unplaced { reasons, last_error }: Unplaced) -> Problem {
    let id = match cause_of_write(&last_error) {
        CauseId::ReportUnwritable => CauseId::TmpdirUnusable,
        id => id,
    };
    let reasons = reasons.join("; ");
    Problem::new(id, format!("the program ran unrecorded, with no place for warplight's library: {reasons}"))
}
