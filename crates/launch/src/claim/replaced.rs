//! The report that `-f true` replaces. It is set aside until the program has really started.

use std::path::Path;
use std::{fs, io};

use warplight_log::RAW_FOLDER;
use warplight_report::{folder, logs};

use crate::container::Staging;

const REPLACED: &str = ".replaced";

pub fn set_aside(report: &Path) -> io::Result<()> {
    // A launcher that was killed may have left one.
    delete(report, report);
    fs::create_dir_all(report.join(REPLACED))?;
    move_entries(report, &report.join(REPLACED))
}

pub fn exists(report: &Path) -> bool {
    report.join(REPLACED).exists()
}

pub fn restore(report: &Path) {
    let replaced = report.join(REPLACED);
    // A finished report has none, so the new one's would stay.
    let _ = fs::remove_dir(report.join(RAW_FOLDER));
    for name in folder::own_entries().filter(|name| replaced.join(name).exists()) {
        let _ = fs::remove_dir_all(report.join(name));
    }
    let _ = move_entries(&replaced, report).and_then(|()| fs::remove_dir(&replaced));
}

/// Deletes warplight's files, and puts the user's back where they were. `own` is this launcher's folder.
pub fn delete(report: &Path, own: &Path) {
    // Of many ranks, the one that moves it deletes it.
    let _ = fs::rename(report.join(REPLACED), own.join(REPLACED));
    for original in logs::recording_folders(&own.join(REPLACED)) {
        Staging::delete_from(&original);
    }
    sort_out(&own.join(REPLACED), Path::new(""), report);
}

fn sort_out(replaced: &Path, inside: &Path, report: &Path) {
    for entry in fs::read_dir(replaced.join(inside)).into_iter().flatten().flatten() {
        let inside = inside.join(entry.file_name());
        let original = report.join(&inside);
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            sort_out(replaced, &inside, report);
        } else if folder::is_own_file(&inside) {
            let _ = fs::remove_file(entry.path());
        } else if original.symlink_metadata().is_err() {
            let _ = fs::create_dir_all(original.parent().unwrap_or(report))
                .and_then(|()| fs::rename(entry.path(), original));
        }
    }
    let _ = fs::remove_dir(replaced.join(inside));
}

/// Moves only the entries that have warplight's names.
fn move_entries(from: &Path, to: &Path) -> io::Result<()> {
    let mut present = folder::own_entries().filter(|name| from.join(name).symlink_metadata().is_ok());
    present.try_for_each(|name| fs::rename(from.join(name), to.join(name)))
}
