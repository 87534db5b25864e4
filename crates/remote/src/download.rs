//! Receiving what a remote command wrote. It is verified and on the disk here before the host deletes it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use warplight_launch::claim::Output;
use warplight_launch::pattern;
use warplight_launch::plan::Overwrite;
use warplight_log::RAW_FOLDER;
use warplight_output::file::OutputFile;

use super::REPORT;
use super::binary::hex;
use super::link::Link;
use super::session::left_behind;
use super::wire::{AgentMessage, ClientMessage, Frame, Stream};

/// What to bring back, and where it goes.
pub struct Download {
    pub report: Option<Destination>,
    /// Each file's name on the way, and where it goes.
    pub files: Vec<(&'static str, OutputFile)>,
    /// Where the report is, once it has arrived.
    pub landed: Option<PathBuf>,
}

pub struct Destination {
    pub pattern: OsString,
    pub overwrite: Overwrite,
    /// What the pattern came to before the run.
    pub expected: PathBuf,
}

impl Destination {
    /// Refuses a name as a local run would. Nothing is left on the disk, in case we are killed.
    pub fn check(pattern: &OsStr, overwrite: Overwrite, host: &str) -> Result<Self> {
        let pattern = pattern::with_host(pattern, host.rsplit(['@', '/']).next().unwrap_or(host))?;
        let output = Output::claim(&pattern, std::process::id(), overwrite)?;
        let expected = output.shown.clone();
        output.abandon();
        Ok(Self { pattern, overwrite, expected })
    }

    /// A name for `-o` that means the same in a later command.
    pub fn name(&self) -> PathBuf {
        pattern::literal(self.expected.as_os_str()).into()
    }
}

impl Download {
    pub fn new(report: Option<Destination>) -> Self {
        Self { report, files: Vec::new(), landed: None }
    }

    /// `kept` is the command that fetches the recording, should it have to stay.
    pub(crate) fn receive(&mut self, link: &mut Link, host: &str, kept: Option<&str>) -> Result<()> {
        let still_written = self
            .land(link)
            .map_err(|error| left_behind(error, &format!("cannot bring the results from {host}"), kept))?;
        if still_written {
            log::info!(
                "processes on {host} are still recording, so their report stays there too. For the rest, later:\n  {} -f true",
                kept.unwrap_or_default().trim_end_matches(" -f true")
            );
        } else {
            link.outlet.tell(&ClientMessage::Delete);
            if let Err(error) = link.frame(&mut |_| {}) {
                log::info!("the copy on {host} may not have been deleted: {error}");
            }
        }

        Ok(())
    }

    /// Says whether processes there are still recording.
    fn land(&mut self, link: &mut Link) -> Result<bool> {
        // Beside the report, so that a rename puts it in place.
        let beside =
            self.report.as_ref().map_or_else(std::env::temp_dir, |it| folder_of(&it.expected).into());
        let draft = tempfile::Builder::new().prefix(".warplight-").suffix(".draft").tempdir_in(&beside);
        let draft = draft.map_err(|error| std::io::Error::from(error.kind()));
        let draft = draft.with_context(|| format!("cannot write in {}", beside.display()))?;
        let still_written =
            link.display.show("fetching", |progress| download(link, draft.path(), &beside, progress))?;

        for (name, file) in self.files.iter().filter(|(name, _)| draft.path().join(name).is_file()) {
            let arrived = draft.path().join(name);
            file.write(|out| std::io::copy(&mut File::open(&arrived)?, out).map(drop))?;
            fs::remove_file(arrived)?;
            log::info!("wrote {}", warplight_core::shell::quote_path(&file.shown));
        }
        let Some(report) = &self.report else { return Ok(still_written) };
        let mut others = fs::read_dir(draft.path())?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
        others.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        let arrived = draft.path().join(REPORT);
        if arrived.is_dir() {
            // Files that nobody has asked for, as in a later fetch, go into the report.
            for file in others.iter().filter(|path| path.is_file()) {
                fs::rename(file, arrived.join(file.file_name().unwrap_or_default()))?;
            }
            self.landed = Some(settle(&arrived, &report.pattern, report.overwrite)?);
        }
        let first = self.landed.as_ref().unwrap_or(&report.expected);
        for other in others.iter().filter(|path| path.is_dir() && **path != arrived) {
            let shown = settle(other, &beside_report(first, other), false.into())?;
            log::info!("wrote {}", warplight_core::shell::quote_path(&shown));
        }
        Ok(still_written)
    }
}

/// Gives a report that has arrived its place, and says which that is.
fn settle(arrived: &Path, pattern: &OsStr, overwrite: Overwrite) -> Result<PathBuf> {
    let output = Output::claim(pattern, std::process::id(), overwrite)?;
    if let Err(error) = move_entries(arrived, &output.path) {
        let error = anyhow::anyhow!("cannot write {}: {error}", output.shown.display());
        output.abandon();
        return Err(error);
    }
    output.commit();
    let _ = fs::remove_dir(output.path.join(RAW_FOLDER));
    Ok(output.shown)
}

/// The pattern for one of a session's further reports. It takes the first free number, as it would here.
fn beside_report(report: &Path, further: &Path) -> OsString {
    let is_snapshot = further.file_name().is_some_and(|name| name.to_string_lossy().contains("-snapshot"));
    let mut pattern = pattern::literal(report.with_extension("").as_os_str());
    pattern.push(if is_snapshot { "-snapshot%n" } else { "-%n" });
    pattern
}

fn download(link: &mut Link, folder: &Path, shown: &Path, progress: &dyn Fn(u64, u64)) -> Result<bool> {
    let (mut done, mut total) = (0, 0);
    let mut open: Option<(File, Sha256, PathBuf)> = None;
    let unwritable =
        |total| move || format!("cannot write {} in {}", super::store::megabytes(total), shown.display());
    loop {
        match (link.frame(&mut |_| {})?, &mut open) {
            (Frame::Message(AgentMessage::Sending { bytes }), None) => total = bytes,
            (Frame::Message(AgentMessage::Entry { path, is_folder }), None) => {
                let path = PathBuf::from(path);
                ensure!(stays_inside(&path), "it sent a file named {}", path.display());
                if is_folder {
                    fs::create_dir(folder.join(path)).with_context(unwritable(total))?;
                } else {
                    let file = File::create_new(folder.join(&path)).with_context(unwritable(total))?;
                    open = Some((file, Sha256::new(), path));
                }
            }
            (Frame::Data(Stream::File, bytes), Some((file, hasher, _))) => {
                file.write_all(&bytes).with_context(unwritable(total))?;
                hasher.update(&bytes);
                done += bytes.len() as u64;
                progress(done, total);
            }
            (Frame::Message(AgentMessage::Digest(expected)), Some((file, hasher, path))) => {
                ensure!(hex(hasher.clone()) == expected, "{} arrived with the wrong SHA-256", path.display());
                file.sync_all().with_context(unwritable(total))?;
                open = None;
            }
            (Frame::Message(AgentMessage::Sent { still_written }), None) => return Ok(still_written),
            _ => bail!("it spoke out of turn"),
        }
    }
}

/// No link is ever created, so a path of plain names cannot lead out.
fn stays_inside(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Leaves `from` removed, and `to` on the disk.
fn move_entries(from: &Path, to: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()? {
        // The marker is there already, and locked by the claim.
        match entry.file_name() == warplight_report::folder::MARKER {
            true => fs::remove_file(entry.path())?,
            false => fs::rename(entry.path(), to.join(entry.file_name()))?,
        }
    }
    let _ = File::open(to).and_then(|folder| folder.sync_all());
    fs::remove_dir(from)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
