//! Finding the report and starting this process's log in it. A process that cannot says so.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use warplight_log::clock::Ticker;
use warplight_log::{
    COMPLETE_MARK, Contact, Identity, Log, RAW_FOLDER, Settings, Storage, Windows, failure_name,
};

use crate::list::List;
use crate::live;

/// Read once, so that a child records even if the program has cleared its environment since.
static GIVEN: List<(Storage, Option<Contact>)> = List::new();

pub struct Destination {
    pub log: Log,
    pub windows: Option<Windows>,
    /// The launcher runs on this host, and looks after the logs of killed processes.
    pub has_launcher: bool,
}

impl Destination {
    pub fn open(settings: &Settings, ticker: Ticker) -> Option<Self> {
        let read = || GIVEN.push((Storage::from_environment(), Contact::from_environment(&settings.report)));
        let (storage, contact) = GIVEN.iter().next().unwrap_or_else(read);
        let moved = contact.as_ref().and_then(Contact::report);
        let report = moved.as_ref().unwrap_or(&settings.report);
        let windows_file = settings.windows.as_ref().map(|file| match file.strip_prefix(&settings.report) {
            Ok(inside) => report.join(inside),
            Err(_) => file.clone(),
        });
        // With the file gone, the launcher has closed the last window and left.
        let is_gone = |file: &PathBuf| {
            fs::symlink_metadata(file).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        };
        if windows_file.as_ref().is_some_and(is_gone) {
            return None;
        }
        let (folder, identity) = (report.join(RAW_FOLDER), Identity::of_this_process());
        let open_windows = || windows_file.as_deref().map(Windows::open).transpose();
        let attempt = || {
            let windows = open_windows()?;
            let log = match live::mode() {
                None => Log::create(&folder, identity, ticker, storage),
                Some(mode) => {
                    Log::create_live(&folder, identity, ticker, storage, mode.keep(), open_windows()?)
                }
            };
            Ok(Self { log: log?, windows, has_launcher: moved.is_some() })
        };
        let outcome: io::Result<Self> = attempt();
        if let Err(error) = &outcome {
            let name = failure_name(&identity, error);
            if File::create(folder.join(&name)).is_err()
                && let Some(contact) = contact
            {
                let _ = contact.tell_failure(&name);
            }
        } else {
            remove_complete_mark(report);
        }
        outcome.ok()
    }
}

/// Unset until a log has been opened.
pub fn storage() -> Option<&'static Storage> {
    GIVEN.iter().next().map(|(storage, _)| storage)
}

/// `home` is a report, or a rank's folder three levels inside one.
fn remove_complete_mark(home: &Path) {
    let is_of_rank = home.ancestors().nth(2).is_some_and(|ranks| ranks.ends_with("ranks"));
    let report = match home.ancestors().nth(3) {
        Some(report) if is_of_rank && home.extension().is_none() => report,
        _ => home,
    };
    let _ = fs::remove_file(report.join(COMPLETE_MARK));
}
