//! Running the system's own programs as root: with no shell, a clean environment and a time limit.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{Context, Error, Result};
use crate::trust;

/// Slurm gives a prolog no PATH.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Loading the module on a machine with many GPUs takes about a minute.
const TIMEOUT: Duration = Duration::from_secs(180);

/// The first of that name, on PATH or in the system's folders, that only root can change.
pub fn find(name: &str) -> Result<PathBuf> {
    let own = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&own).chain(env::split_paths(SYSTEM_PATH)).filter(|it| it.is_absolute());
    let mut why = "it is not installed".to_owned();
    for path in folders.map(|folder| folder.join(name)).filter(|path| path.exists()) {
        match trust::file(&path) {
            Ok(meta) if meta.mode() & 0o100 != 0 => return Ok(path),
            Ok(_) => {}
            Err(error) => why = error.to_string(),
        }
    }
    Err(Error::Failed(format!("cannot run {name}: {why}")))
}

/// Gives the program's standard output, if it succeeds.
pub fn run(name: &str, words: &[&str]) -> Result<String> {
    run_at(&find(name)?, words, &[])
}

pub fn run_at(program: &Path, words: &[&str], variables: &[(&str, &OsStr)]) -> Result<String> {
    let outcome = || -> std::io::Result<Result<String>> {
        // Files and not pipes, which a daemon started by the program would hold open.
        let scratch = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
        let (output, errors) = (scratch()?, scratch()?);
        let mut command = Command::new(program);
        command.args(words).env_clear().env("PATH", SYSTEM_PATH).envs(variables.iter().copied());
        command.current_dir("/").stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let (mut child, began) = (command.spawn()?, Instant::now());
        let why = loop {
            match child.try_wait()? {
                Some(status) if status.success() => return text(output).map(Ok),
                Some(status) => break format!("failed ({status}): {}", text(errors)?.trim()),
                None if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(2)),
                None => {
                    child.kill()?;
                    break format!("had not finished after {} s", TIMEOUT.as_secs());
                }
            }
        };
        Ok(Err(Error::Failed(format!("`{} {}` {why}", program.display(), words.join(" ")))))
    };
    outcome().cannot("run", program)?
}

fn text(mut file: File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
