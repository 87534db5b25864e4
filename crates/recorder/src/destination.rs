//! Finding the report and starting this process's log in it. A process that cannot says so.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use warplight_core::Identity;
use warplight_core::config::Config;
use warplight_log::clock::Ticker;
use warplight_log::{COMPLETE_MARK, Cap, Log, RAW_FOLDER, Windows, contact, failure_name};

pub struct Destination {
    pub log: Log,
    pub folder: PathBuf,
    pub windows: Option<Windows>,
    pub windows_file: Option<PathBuf>,
    /// The launcher runs on this host, and looks after the logs of killed processes.
    pub has_launcher: bool,
}

impl Destination {
    pub fn open(config: &Config, ticker: Ticker) -> Option<Self> {
        let moved = config.launcher.as_ref().and_then(contact::find_report);
        let report = moved.as_ref().unwrap_or(&config.report);
        let windows_file = config.windows.as_ref().map(|file| match file.strip_prefix(&config.report) {
            Ok(inside) => report.join(inside),
            Err(_) => file.clone(),
        });
        // With the file gone, the launcher has closed the last window and left.
        if windows_file.as_deref().is_some_and(is_gone) {
            return None;
        }

        let folder = report.join(RAW_FOLDER);
        let identity = Identity::of_this_process();
        let create = || -> io::Result<Self> {
            let windows = windows_file.as_deref().map(Windows::open).transpose()?;
            let cap = Cap::of(&config.mode, windows_file.as_deref())?;
            let log = Log::create(&folder, identity, ticker, &config.storage, cap)?;
            Ok(Self {
                log,
                folder: folder.clone(),
                windows,
                windows_file: windows_file.clone(),
                has_launcher: moved.is_some(),
            })
        };
        match create() {
            Ok(destination) => {
                let mark = config.complete_mark.as_deref().unwrap_or(Path::new(COMPLETE_MARK));
                let _ = fs::remove_file(report.join(mark));
                Some(destination)
            }
            Err(error) => {
                let name = failure_name(&identity, &error);
                if File::create(folder.join(&name)).is_err()
                    && let Some(launcher) = &config.launcher
                {
                    let _ = contact::tell_failure(launcher, &name);
                }
                None
            }
        }
    }
}

fn is_gone(file: &Path) -> bool {
    fs::symlink_metadata(file).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}
