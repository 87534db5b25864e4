//! Where the results go: standard output, or what `--log-file` names.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use warplight_launch::ranks::Member;
use warplight_output::file::{OutputFile, Replace};

use super::Args;
use crate::console;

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
        recognise: |text| warplight_output::kernels::is_page(text) || super::lists::is_list(text),
        what: "a result of `warplight kernels`",
        advice: "add `-f` to replace it, or give --log-file another name",
    }
}
