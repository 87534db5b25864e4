//! `warplight explain`, and the printing of causes that it shares with `doctor`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use warplight_host::logs::Log;

use crate::causes::{decoded, print};
use crate::console;

const NOTHING: &str = "No known cause was recognised in this text.\n\
    Include the command and its output from the first error on, or run `warplight doctor` on the machine itself.";

#[derive(clap::Args)]
pub struct Args {
    /// Print the causes as JSON
    #[arg(long)]
    json: bool,
    /// A log or an error text; standard input without it, or with -
    file: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let log = match args.file.as_deref().filter(|file| *file != Path::new("-")) {
        Some(path) => from_file(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => {
            if io::stdin().is_terminal() {
                console::notice("paste the profiler's output, then press Ctrl-D on a new line");
            }
            read(io::stdin(), |_| {}).context("cannot read standard input")?
        }
    };
    print(&Default::default(), &log.causes(), args.json, NOTHING).map(|()| ExitCode::SUCCESS)
}

fn from_file(path: &Path) -> io::Result<Log> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size == 0 {
        // A pipe has no size to show progress against.
        return read(file, |_| {});
    }
    console::with_progress("reading the log", |progress| read(file, |done| progress(done, size)))
}

fn read(source: impl Read, progress: impl FnMut(u64)) -> io::Result<Log> {
    let mut text = BufReader::with_capacity(1 << 18, decoded(source));
    if text.fill_buf()?.starts_with(b"\x1f\x8b") {
        return Err(io::Error::other("it is compressed; run `zcat FILE | warplight explain`"));
    }
    Log::read(text, progress)
}
