//! Where the results go: standard output, or what `--log-file` names.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use warplight_launch::ranks::Member;
use warplight_output::file::{OutputFile, Replace};

use super::Args;
use crate::console;

/// How each page and list begins, as text, CSV and JSON.
const BEGINNINGS: [&str; 14] = [
    "ID,Process ID,Process Name,Host Name,Kernel Name,",
    "{\"kernels\": [",
    "Sets (sets)\n",
    "Set,Chip,Passes,",
    "[\n  {\"Set\": ",
    "Sections (sections)\n",
    "Section,Title,From Set,",
    "[\n  {\"Section\": ",
    "Chips (chips)\n",
    "Chip\n",
    "[\n  {\"Chip\": ",
    "Metrics (metrics)\n",
    "Metric,Set,Unit,",
    "[\n  {\"Metric\": ",
];
/// A page of text begins with a kernel's name, and goes on with one of these.
const SECOND_LINES: [&str; 3] = ["  verdict     ", "  duration    ", "  grid ("];

pub struct Destination(OutputFile);

impl Destination {
    /// Call it before the run, so that a bad path costs no run.
    pub fn check(args: &Args) -> Result<Self> {
        let path = match args.log_file.as_deref() {
            Some(path) if path == Path::new("stderr") => Path::new("/dev/stderr"),
            Some(path) if path != Path::new("stdout") => path,
            _ => Path::new("/dev/stdout"),
        };
        match OutputFile::check(path, replace(args.force_overwrite)) {
            // Refusing a rank would end its job.
            Err(error) if Member::from_environment(&args.command, None).is_some() => {
                console::say(format_args!("warning: using standard output instead: {error:#}"));
                OutputFile::check(Path::new("/dev/stdout"), Replace::Any).map(Self)
            }
            file => file.map(Self),
        }
    }

    /// That of its terminal, if it is one.
    pub fn width(&self, otherwise: usize) -> usize {
        let is_terminal =
            ["/dev/stdout", "/dev/stderr", "/dev/tty"].iter().any(|it| self.0.shown == Path::new(it));
        match is_terminal.then(|| self.0.open_stream()) {
            Some(Ok(stream)) => console::width(stream, otherwise),
            _ => otherwise,
        }
    }

    pub fn print(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.0.write(write)
    }
}

pub fn replace(forced: bool) -> Replace {
    if forced {
        return Replace::Any;
    }
    Replace::EarlierOutput {
        recognise: is_result,
        what: "a result of `warplight kernels`",
        advice: "add `-f` to replace it, or give --log-file another name",
    }
}

fn is_result(text: &str) -> bool {
    let second = text.lines().nth(1).unwrap_or_default();
    BEGINNINGS.iter().any(|it| text.starts_with(it)) || SECOND_LINES.iter().any(|it| second.starts_with(it))
}
