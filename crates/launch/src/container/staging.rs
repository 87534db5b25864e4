//! A private folder for what a container tool cannot take from where it lies.
//!
//! An engine's root is nobody on a root-squashed NFS, and the user of `sudo -u` cannot enter the
//! caller's folders. The recorder is then copied here, and the logs are written here too. Meanwhile
//! the report's `raw` is a link to them, so that every reader finds them, even after a kill.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use warplight_log::RAW_FOLDER;

use super::mounts::{ContainerMounts, Mount, is_plain};

/// A folder with this name belongs to one run. It goes once that run has ended.
const PREFIX: &str = "warplight-staged-";
const LASTING_PREFIX: &str = "warplight-compose-";

pub struct Staging {
    folder: PathBuf,
    /// The report's link, if the logs are written here.
    raw: Option<PathBuf>,
    /// The user who runs the container tool, if that is neither the caller nor root.
    other_user: Option<u32>,
    kept: bool,
}

impl Staging {
    /// Nothing is made until it is needed.
    pub fn under(root: &Path, run_id: &str) -> Self {
        Self::at(root.join(format!("{PREFIX}{run_id}")))
    }

    fn at(folder: PathBuf) -> Self {
        Self { folder, raw: None, other_user: None, kept: false }
    }

    /// On a disk of this host's own that every user can reach.
    pub fn on_this_host(run_id: &str, other_user: Option<u32>) -> Self {
        let mut staging = Self::under(&local_root(), run_id);
        staging.other_user = other_user;
        staging
    }

    /// For containers that start later, any number of times. A report keeps the one that it has.
    pub fn lasting(report: &Path, id: &str) -> Self {
        let folder = linked_folder(report).unwrap_or(local_root().join(format!("{LASTING_PREFIX}{id}")));
        let mut staging = Self::at(folder);
        staging.keep();
        staging
    }

    /// The one that a launcher left for a container that ran on.
    pub fn left_in(report: &Path) -> Option<Self> {
        let folder = linked_folder(report)?;
        if !folder.file_name()?.to_str()?.starts_with(PREFIX) {
            return None;
        }
        let mut staging = Self::at(folder);
        staging.raw = Some(report.join(RAW_FOLDER));
        Some(staging)
    }

    /// Deletes a report's link and the logs behind it, if they are staged ones.
    pub fn delete_from(report: &Path) {
        let link = report.join(RAW_FOLDER);
        let Some(folder) = staged_target(&link) else { return };
        if is_own_folder(&folder) {
            let _ = fs::remove_dir_all(folder);
        }
        let _ = fs::remove_file(link);
    }

    /// For a report that may have been renamed.
    pub fn follow(&mut self, report: &Path) {
        if let Some(raw) = &mut self.raw {
            *raw = report.join(RAW_FOLDER);
        }
    }

    pub fn keep(&mut self) {
        self.kept = true;
    }

    pub fn allows_execution(&self) -> bool {
        self.folder.parent().is_some_and(|root| warplight_host::placement::usable(root).is_ok())
    }

    /// The folder, if the logs are written in it. The capture windows then belong there too.
    pub fn with_logs(&self) -> Option<&Path> {
        self.raw.as_ref().map(|_| &*self.folder)
    }

    /// Whether the tool may be unable to mount a file from where it lies.
    pub fn must_stage(&self, path: &Path) -> bool {
        !path.starts_with(&self.folder) && (self.other_user.is_some() || is_networked(path))
    }

    /// Has the report's logs written here from now on.
    pub fn take_logs(&mut self, report: &Path) -> io::Result<()> {
        let (raw, staged) = (report.join(RAW_FOLDER), self.make()?.join(RAW_FOLDER));
        if !raw.is_symlink() {
            fs::create_dir(&staged)?;
            move_files(&raw, &staged)?;
            fs::remove_dir(&raw)?;
            if let Err(error) = symlink(&staged, &raw) {
                fs::create_dir(&raw)?;
                return Err(error);
            }
        }
        self.raw = Some(raw);
        Ok(())
    }

    /// Puts copies in the place of the libraries that `is_hidden` from the tool.
    pub fn copy_libraries(
        &self,
        given: &mut ContainerMounts,
        is_hidden: impl Fn(&Mount) -> bool,
    ) -> io::Result<()> {
        for mount in given.mounts.iter_mut().filter(|it| it.is_library() && is_hidden(it)) {
            let copy = self.make()?.join(mount.target.trim_start_matches(['/', '.']).replace('/', "-"));
            // A container may have the last copy mapped, so that one is unlinked and not overwritten.
            let _ = fs::remove_file(&copy);
            fs::copy(&mount.source, &copy)?;
            fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
            mount.source = copy;
        }
        Ok(())
    }

    /// A path that means the same in every tool's syntax for mounts: its own, or that of a link to it.
    pub fn plain(&mut self, path: &Path) -> io::Result<String> {
        if let Some(plain) = as_plain(path) {
            return Ok(plain);
        }
        let link = self.make()?.join(fs::read_dir(&self.folder)?.count().to_string());
        symlink(path, &link)?;
        as_plain(&link).ok_or_else(|| {
            io::Error::other(format!("{} has a character that no mount can hold", self.folder.display()))
        })
    }

    fn make(&self) -> io::Result<&Path> {
        match DirBuilder::new().mode(0o700).create(&self.folder) {
            Err(error) if !is_own_folder(&self.folder) => return Err(error),
            _ => {}
        }
        if let Some(user) = self.other_user {
            let_enter(&self.folder, user)?;
        }
        Ok(&self.folder)
    }

    /// Gives the report a real `raw` folder again, with the logs that have not been converted.
    fn return_logs(&self, raw: &Path) -> io::Result<()> {
        // They are copied under another name first, so that a full disk leaves the link as it was.
        let draft = raw.with_file_name(format!(".{RAW_FOLDER}"));
        fs::create_dir_all(&draft)?;
        copy_files(&self.folder.join(RAW_FOLDER), &draft)?;
        fs::remove_file(raw)?;
        fs::rename(draft, raw)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.kept {
            return;
        }
        let linked = self.raw.as_ref().filter(|raw| raw.is_symlink());
        if linked.is_none_or(|raw| self.return_logs(raw).is_ok()) && is_own_folder(&self.folder) {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

pub fn as_plain(path: &Path) -> Option<String> {
    path.to_str().filter(|text| text.chars().all(is_plain)).map(str::to_owned)
}

/// Whether a server or a FUSE program decides who may enter, so that root is nobody special.
fn is_networked(path: &Path) -> bool {
    const KINDS: [(&str, u32); 12] = [
        ("nfs", 0x6969),
        ("fuse", 0x6573_5546),
        ("lustre", 0x0bd0_0bd0),
        ("gpfs", 0x4750_4653),
        ("beegfs", 0x1983_0326),
        ("ceph", 0x00c3_6400),
        ("wekafs", 0x1803_1977),
        ("panfs", 0xaad7_aaea),
        ("cifs", 0xff53_4d42),
        ("smb2", 0xfe53_4d42),
        ("openafs", 0x5346_414f),
        ("kafs", 0x6b41_4653),
    ];
    rustix::fs::statfs(path).is_ok_and(|disk| KINDS.iter().any(|(_, kind)| *kind == disk.f_type as u32))
}

/// `/var/tmp` comes before `/tmp`, which is often memory.
fn local_root() -> PathBuf {
    let is_open = |folder: &Path| fs::metadata(folder).is_ok_and(|it| it.mode() & 0o001 != 0);
    let will_do = |root: &PathBuf| {
        as_plain(root).is_some()
            && root.ancestors().all(is_open)
            && !is_networked(root)
            && warplight_host::placement::usable(root).is_ok()
    };
    let roots = env::var_os("TMPDIR").into_iter().chain(["/var/tmp", "/tmp", "/dev/shm"].map(Into::into));
    roots.filter_map(|root| fs::canonicalize(root).ok()).find(will_do).unwrap_or_else(env::temp_dir)
}

fn linked_folder(report: &Path) -> Option<PathBuf> {
    staged_target(&report.join(RAW_FOLDER)).filter(|folder| is_own_folder(folder))
}

/// The staging folder into which a link leads. It may be gone, or on another host.
fn staged_target(link: &Path) -> Option<PathBuf> {
    let folder = fs::read_link(link).ok()?.parent()?.to_owned();
    let name = folder.file_name()?.to_str()?;
    (name.starts_with(PREFIX) || name.starts_with(LASTING_PREFIX)).then_some(folder)
}

fn is_own_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw())
}

/// A container can write to `from`, so a link in it is never followed.
fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            io::copy(&mut File::open(entry.path())?, &mut File::create(to.join(entry.file_name()))?)?;
        }
    }
    Ok(())
}

fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    copy_files(from, to)?;
    fs::read_dir(from)?.try_for_each(|entry| fs::remove_file(entry?.path()))
}

/// Gives a folder the access list `u::rwx,u:USER:x,g::-,m::x,o::-`.
fn let_enter(folder: &Path, user: u32) -> io::Result<()> {
    const VERSION: u32 = 2;
    const NOBODY: u32 = u32::MAX;
    let entries: [(u16, u16, u32); 5] =
        [(0x01, 7, NOBODY), (0x02, 1, user), (0x04, 0, NOBODY), (0x10, 1, NOBODY), (0x20, 0, NOBODY)];
    let mut list = VERSION.to_le_bytes().to_vec();
    for (tag, access, id) in entries {
        list.extend([&tag.to_le_bytes()[..], &access.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    Ok(rustix::fs::setxattr(folder, "system.posix_acl_access", &list, rustix::fs::XattrFlags::empty())?)
}
