//! Every single file that a command writes for its user: checked before the work, written under a temporary
//! name, and renamed when it is whole. A file that is there already is never lost unless the user says so.

mod draft;

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

pub use self::draft::Draft;

/// How much of a file is read to tell what wrote it.
const BEGINNING_BYTES: u64 = 64 * 1024;

/// Which existing file may be replaced.
#[derive(Clone, Copy)]
pub enum Replace {
    Any,
    /// `advice` says what to do instead.
    None {
        advice: &'static str,
    },
    /// An empty one, or one whose beginning shows that the same command wrote it.
    EarlierOutput {
        recognise: fn(&str) -> bool,
        what: &'static str,
        advice: &'static str,
    },
}

pub struct OutputFile {
    /// As the user wrote it.
    pub shown: PathBuf,
    /// With links followed, so that a link stays one.
    path: PathBuf,
    replace: Replace,
}

impl OutputFile {
    /// Refuses whatever is already known to fail.
    pub fn check(shown: &Path, replace: Replace) -> Result<Self> {
        let target = fs::read_link(shown).map(|target| shown.with_file_name(target));
        let path =
            fs::canonicalize(shown).or_else(|_| std::path::absolute(target.as_deref().unwrap_or(shown)));
        let path = path.with_context(|| format!("cannot write {}", shown.display()))?;
        let file = Self { shown: shown.to_owned(), path, replace };
        if !file.is_stream() {
            file.check_replaceable()?;
            file.temporary().with_context(|| file.failure())?;
        }
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A pipe, a device or one of our own descriptors has nothing to lose, and cannot be renamed over.
    pub fn is_stream(&self) -> bool {
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|it| self.shown.starts_with(it))
            || fs::metadata(&self.shown).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::new(file);
            fill(&mut buffered).and_then(|()| buffered.flush())
        };
        if self.is_stream() {
            return match self.open_stream().and_then(|stream| fill(&stream)) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome.with_context(|| self.failure()),
            };
        }
        let draft = self.draft().with_context(|| self.failure())?;
        fill(draft.file.as_file()).with_context(|| self.failure())?;
        self.publish(draft)
    }

    pub fn open_stream(&self) -> io::Result<File> {
        match self.shown.to_str() {
            Some("/dev/stdout") => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Some("/dev/stderr") => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            _ => File::options().append(true).open(&self.shown),
        }
    }

    pub fn draft(&self) -> io::Result<Draft> {
        self.temporary().map(Draft::new)
    }

    /// It lies beside the file, unless only the file itself may be written.
    fn temporary(&self) -> io::Result<NamedTempFile> {
        let existing = fs::metadata(&self.path).ok();
        let mut builder = tempfile::Builder::new();
        let mode = if existing.is_some() { 0o600 } else { 0o666 };
        builder.prefix(".warplight-").suffix(".draft").permissions(Permissions::from_mode(mode));
        let draft = match builder.tempfile_in(self.path.parent().unwrap_or(&self.path)) {
            Err(_) if existing.is_some() => builder.tempfile(),
            draft => draft,
        };
        // The error would name the draft, which the user has never heard of.
        draft.map_err(|error| error.kind().into())
    }

    pub fn publish(&self, draft: Draft) -> Result<()> {
        // The file may have appeared during the work.
        self.check_replaceable()?;
        self.put_in_place(draft.file).with_context(|| self.failure())
    }

    fn put_in_place(&self, draft: NamedTempFile) -> io::Result<()> {
        draft.as_file().sync_all()?;
        let Ok(existing) = fs::metadata(&self.path) else {
            return draft.persist_noclobber(&self.path).map(drop).map_err(|failed| failed.error);
        };
        let _ = std::os::unix::fs::fchown(draft.as_file(), Some(existing.uid()), Some(existing.gid()));
        let _ = draft.as_file().set_permissions(existing.permissions());
        // No rename replaces a file that is mounted into a container on its own.
        draft
            .persist(&self.path)
            .map(drop)
            .or_else(|failed| io::copy(&mut failed.file.reopen()?, &mut File::create(&self.path)?).map(drop))
    }

    fn check_replaceable(&self) -> Result<()> {
        let (name, Ok(found)) = (self.shown.display(), fs::metadata(&self.path)) else { return Ok(()) };
        if found.is_dir() {
            bail!("{name} is a folder; name a file");
        }
        match self.replace {
            Replace::Any => {}
            Replace::None { advice } => bail!("{name} exists; {advice}"),
            Replace::EarlierOutput { recognise, what, advice } => {
                let mut beginning = Vec::new();
                let read = File::open(&self.path)
                    .and_then(|it| it.take(BEGINNING_BYTES).read_to_end(&mut beginning));
                read.with_context(|| format!("cannot read {name}"))?;
                if !beginning.is_empty() && !recognise(&String::from_utf8_lossy(&beginning)) {
                    bail!("{name} exists and is not {what}, so it is not replaced; {advice}");
                }
            }
        }
        rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK).with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.shown.display())
    }
}
