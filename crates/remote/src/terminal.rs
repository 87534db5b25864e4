//! The user's terminal. While a remote command has it for input, the host's pseudo-terminal does the
//! echoing and the editing of lines, so that a password stays hidden and a debugger gets each key.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::wire::{Size, Terminal};

pub struct Tty {
    /// The controlling terminal.
    device: Option<File>,
    mode: Mutex<Mode>,
}

#[derive(Default)]
struct Mode {
    /// As it was before we or `ssh` changed it.
    original: Option<Termios>,
    passing_keys: bool,
}

impl Tty {
    pub fn open() -> Self {
        let tty = Self { device: File::open("/dev/tty").ok(), mode: Mutex::default() };
        tty.mode().original = tty.in_foreground().and_then(|device| termios::tcgetattr(device).ok());
        tty
    }

    pub fn exists(&self) -> bool {
        self.device.is_some()
    }

    /// The terminal that the command should get. Input from a terminal stays in whole lines when the
    /// output goes elsewhere, since a pager at the end of the pipe may want the keys.
    pub fn describe(&self, reads_input: bool) -> Option<Terminal> {
        let (output, errors) = (io::stdout().is_terminal(), io::stderr().is_terminal());
        let input = reads_input && output && self.exists() && io::stdin().is_terminal();
        let name = env::var("TERM").ok();
        (output || errors).then(|| Terminal { streams: [input, output, errors], size: size(), name })
    }

    pub fn pass_keys(&self) {
        self.mode().passing_keys = true;
        self.resume();
    }

    /// A shell sets its own mode whenever we are stopped. Ctrl-C and Ctrl-Z remain signals here.
    pub fn resume(&self) {
        let mut mode = self.mode();
        let Some(device) = self.in_foreground().filter(|_| mode.passing_keys) else { return };
        let Ok(mut keys) = termios::tcgetattr(device) else { return };
        mode.original.get_or_insert_with(|| keys.clone());
        keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
        keys.special_codes[SpecialCodeIndex::VMIN] = 1;
        keys.special_codes[SpecialCodeIndex::VTIME] = 0;
        let _ = termios::tcsetattr(device, OptionalActions::Now, &keys);
    }

    pub fn keep_keys(&self) {
        if std::mem::take(&mut self.mode().passing_keys) {
            self.restore();
        }
    }

    pub fn restore(&self) {
        if let (Some(device), Some(original)) = (self.in_foreground(), &self.mode().original) {
            let _ = termios::tcsetattr(device, OptionalActions::Now, original);
        }
    }

    pub fn in_background(&self) -> bool {
        self.exists() && self.in_foreground().is_none()
    }

    fn in_foreground(&self) -> Option<&File> {
        self.device.as_ref().filter(|device| termios::tcgetpgrp(device) == Ok(rustix::process::getpgrp()))
    }

    fn mode(&self) -> MutexGuard<'_, Mode> {
        self.mode.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn size() -> Size {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stderr()));
    size.map_or(Size { rows: 0, columns: 0 }, |size| Size { rows: size.ws_row, columns: size.ws_col })
}
