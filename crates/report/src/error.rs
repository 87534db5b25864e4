//! What can go wrong with a report.

use std::io;
use std::path::{Path, PathBuf};

use warplight_core::CauseId;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("cannot write {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
    #[error("{} is damaged: {detail}", path.display())]
    Damaged { path: PathBuf, detail: String },
    #[error("{} is not a warplight report or a trace that it can read: {reason}", path.display())]
    NotAReport { path: PathBuf, reason: String },
    #[error("{} is past a limit of warplight's: {detail}", path.display())]
    PastLimit { path: PathBuf, detail: String },
    #[error(
        "{} and {} are overlapping parts of one recording, so some events would count twice; name only one \
         of them",
        paths[0].display(),
        paths[1].display()
    )]
    Overlapping { paths: [PathBuf; 2] },
    #[error(
        "{} is in format {found}, from a newer warplight; this one reads up to format {known}. Upgrade warplight",
        path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
}

impl Error {
    pub fn read(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Read { path: path.to_owned(), error }
    }

    pub fn write(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Write { path: path.to_owned(), error }
    }

    pub fn damaged(path: &Path, detail: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.to_string() }
    }
}

/// The cause of a failed write.
pub fn cause_of_write(error: &io::Error) -> CauseId {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => CauseId::DiskFull,
        io::ErrorKind::FileTooLarge => CauseId::FileSizeLimit,
        _ if error.raw_os_error() == Some(warplight_log::format::WINDOW_TOO_LARGE) => CauseId::WindowTooLarge,
        _ => CauseId::ReportUnwritable,
    }
}
