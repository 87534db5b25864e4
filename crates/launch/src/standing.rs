//! A report that processes record into with no launcher.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use warplight_core::config::Config;
use warplight_host::placement;
use warplight_log::RAW_FOLDER;
use warplight_report::{folder, logs};

use crate::claim::Output;
use crate::container::Staging;
use crate::environment::Environment;
use crate::library::{self, GATE, GATE_EXTENSION, place_gate};

/// In the report. It is not the launcher's folder, which goes when a job ends.
const LIBRARY_FOLDER: &str = "runs/recorder";

/// A report that waits for processes, and a library that outlasts this command.
pub struct Standing {
    pub shown: PathBuf,
    pub report: PathBuf,
    pub library: PathBuf,
}

impl Standing {
    pub fn create(name: &OsStr, overwrite: bool) -> Result<Self> {
        let mut shown = folder::named(Path::new(name));
        if overwrite || !folder::is_report(&shown) {
            let output = Output::claim(name, std::process::id(), overwrite.into())?;
            output.commit();
            shown = output.shown;
        }
        let report = std::path::absolute(&shown)?;
        // Staged logs may have gone with the host's temporary files, and left their link behind.
        if !report.join(RAW_FOLDER).exists() {
            let _ = fs::remove_file(report.join(RAW_FOLDER));
        }
        for folder in [RAW_FOLDER, folder::RUNS] {
            fs::create_dir_all(report.join(folder))
                .with_context(|| format!("cannot write to {}", shown.display()))?;
        }
        // Whoever can see the report can then see the library too.
        let library =
            placement::place_for_good(library::NAME, library::RECORDER, &report.join(LIBRARY_FOLDER));
        let library = library.with_context(|| format!("cannot put the recorder in {}", shown.display()))?;
        if !GATE.is_empty() {
            place_gate(&library)
                .with_context(|| format!("cannot put the recorder in {}", shown.display()))?;
        }
        Ok(Self { shown, report, library })
    }

    pub fn open_to_all_users(&self) -> Result<()> {
        fs::set_permissions(self.report.join(RAW_FOLDER), Permissions::from_mode(0o1777))
            .context("cannot open the report to other users")
    }

    /// The variables that make a process record. `config.report` is where that process sees this report.
    pub fn variables(&self, config: Config) -> Result<Vec<(OsString, OsString)>> {
        Ok(self.environment(config)?.set_variables())
    }

    pub(crate) fn environment(&self, config: Config) -> Result<Environment> {
        let mut recorder = self.library.clone();
        if config.report != self.report {
            let inside = self.library.strip_prefix(&self.report);
            recorder = config
                .report
                .join(inside.context("the report's folder is mounted noexec; choose another with -o")?);
        }
        let gate =
            if GATE.is_empty() { recorder.clone() } else { recorder.with_added_extension(GATE_EXTENSION) };
        Ok(Environment {
            cuda_hook: config.sources.cuda.then_some(recorder),
            nvtx_hook: config.sources.nvtx.then_some(gate),
            config,
            queue: None,
            others: Vec::new(),
        })
    }
}

/// Gives a report whose containers have ended the logs that they wrote elsewhere.
pub fn return_staged_logs(report: &Path) {
    for folder in logs::recording_folders(report) {
        drop(Staging::left_in(&folder));
    }
}

/// No format here can hold every byte, and one line is one variable in most.
pub fn as_text(value: &OsStr) -> Result<&str> {
    let text = value.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("{value:?} is not plain UTF-8 text; choose a path that is"))
}
