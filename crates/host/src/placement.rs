//! Putting the embedded library where a program can load it: a folder that the user owns, that
//! nobody else can write, and that allows executable mappings.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, process};

use rustix::fs::Access;

/// A library that can be loaded for as long as this lives.
pub struct Placed {
    pub path: PathBuf,
    /// Why better places would not do.
    pub passed_over: Vec<String>,
    _memory: Option<File>,
}

impl Placed {
    pub fn is_in_memory(&self) -> bool {
        self._memory.is_some()
    }
}

/// Every place failed.
pub struct Unplaced {
    pub reasons: Vec<String>,
    pub last_error: io::Error,
}

/// Tries the cache folder, the runtime folder, `in_report` and the temporary folder. Memory comes
/// last, because its path stops working once the launcher has gone, in a new PID namespace and
/// after a change of user. `name` must change whenever `bytes` do.
pub fn place(name: &str, bytes: &[u8], in_report: &Path) -> Result<Placed, Unplaced> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let mut reasons: Vec<String> =
        cache.is_none().then(|| "there is no home folder (HOME is not set)".into()).into_iter().collect();
    let temporary = env::temp_dir().join(format!("warplight-{}", rustix::process::geteuid().as_raw()));
    let owned =
        [cache, variable("XDG_RUNTIME_DIR")].into_iter().flatten().map(|root| (root.join("warplight"), true));
    for (folder, private_root) in owned.chain([(in_report.to_owned(), false), (temporary.clone(), false)]) {
        match prepare(&folder, private_root).and_then(|()| store(&folder.join(name), bytes)) {
            Ok(path) => {
                // Someone whose first choice has failed will want to know about the last one too.
                if !reasons.is_empty() && folder != temporary {
                    let root = env::temp_dir();
                    reasons.extend(usable(&root).err().map(|error| format!("{}: {error}", root.display())));
                }
                return Ok(Placed { path, passed_over: reasons, _memory: None });
            }
            Err(error) => reasons.push(format!("{}: {error}", folder.display())),
        }
    }
    match in_memory(name, bytes) {
        Ok(file) => {
            let path = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into();
            Ok(Placed { path, passed_over: reasons, _memory: Some(file) })
        }
        Err(last_error) => Err(Unplaced { reasons, last_error }),
    }
}

/// A place that outlasts this process: `folder` if it allows execution, or else one of the usual.
pub fn place_for_good(name: &str, bytes: &[u8], folder: &Path) -> io::Result<PathBuf> {
    prepare(folder, false).and_then(|()| store(&folder.join(name), bytes)).or_else(|error| {
        let placed = place(name, bytes, folder).ok().filter(|placed| placed._memory.is_none());
        placed.map(|placed| placed.path).ok_or(error)
    })
}

/// Writes a file into a folder that [`place`] has chosen, even if that has been deleted since.
pub fn place_at(path: &Path, bytes: &[u8]) -> io::Result<()> {
    prepare(path.parent().unwrap_or(path), true)?;
    store(path, bytes).map(drop)
}

/// Makes `folder`. With `private_root` its parent is made too, but only in a home of our own.
fn prepare(folder: &Path, private_root: bool) -> io::Result<()> {
    let is_ours = |meta: &fs::Metadata| meta.uid() == rustix::process::geteuid().as_raw();
    let make = |folder: &Path| match DirBuilder::new().mode(0o755).create(folder) {
        Err(error) if !folder.exists() => Err(error),
        _ => Ok(()),
    };
    if let Some(root) = folder.parent().filter(|root| private_root && !root.exists()) {
        let home = root.parent().and_then(|home| fs::metadata(home).ok());
        if !home.as_ref().is_some_and(is_ours) {
            return Err(io::Error::other("there is no home folder of this user's to hold it"));
        }
        make(root)?;
    }
    make(folder)?;
    let meta = fs::symlink_metadata(folder)?;
    if !meta.is_dir() || !is_ours(&meta) || meta.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not a folder that only this user can write"));
    }
    allows_execution(folder)
}

fn allows_execution(folder: &Path) -> io::Result<()> {
    if is_noexec(&rustix::fs::statvfs(folder)?) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    Ok(())
}

pub(crate) fn is_noexec(disk: &rustix::fs::StatVfs) -> bool {
    /// Linux's `ST_NOEXEC`, which a Mac has no name for.
    const NOEXEC: u64 = 8;
    disk.f_flag.bits() & NOEXEC != 0
}

/// Whether a library could be stored in this folder and loaded from it.
pub fn usable(folder: &Path) -> io::Result<()> {
    rustix::fs::access(folder, Access::WRITE_OK)?;
    allows_execution(folder)
}

/// Replaces by rename, never in place: another job may have the old file mapped. A sound copy is never
/// replaced, even one that another rank has just made: over NFS that would pull it from under its host.
fn store(path: &Path, bytes: &[u8]) -> io::Result<PathBuf> {
    let is_sound = || has_contents(path, bytes).unwrap_or(false);
    if !is_sound() {
        let unique = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = path.with_extension(format!("{}-{unique}", process::id()));
        let mut file = File::options().write(true).create_new(true).mode(0o755).open(&draft)?;
        // A container's user must be able to read it, whatever the umask.
        let _ = file.set_permissions(fs::Permissions::from_mode(0o755));
        let written = file.write_all(bytes);
        // Closing it is what sends it to the server.
        drop(file);
        let stored = written.and_then(|()| match fs::hard_link(&draft, path) {
            Err(_) if !is_sound() => fs::rename(&draft, path),
            _ => Ok(()),
        });
        let _ = fs::remove_file(&draft);
        stored?;
    }
    std::path::absolute(path)
}

/// Compares in pieces, since fresh memory for a whole library costs every run milliseconds.
fn has_contents(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut buffer = vec![0; 64 << 10];
    for expected in bytes.chunks(buffer.len()) {
        let stored = &mut buffer[..expected.len()];
        file.read_exact(stored)?;
        if stored != expected {
            return Ok(false);
        }
    }
    Ok(file.read(&mut buffer)? == 0)
}

#[cfg(not(target_os = "linux"))]
fn in_memory(_: &str, _: &[u8]) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
fn in_memory(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).map(|()| file)
}
