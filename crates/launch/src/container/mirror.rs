//! Keeping the file of capture windows the same on the host and in a container that cannot mount it.
//!
//! The launcher and the processes each change a few bytes of their own copy. Several times a second,
//! each side's changes are passed to the other.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::inner_shell::Shell;

/// The state and the first 255 windows. The launcher needs later ones only at the end.
const WATCHED_BYTES: usize = 4096;

pub struct Mirror {
    here: File,
    /// Quoted for the shell.
    there: String,
    /// What both copies held when they were last the same.
    agreed: Vec<u8>,
}

impl Mirror {
    /// The container has just been given a copy of `here`.
    pub fn new(here: &Path, there: String) -> io::Result<Self> {
        let agreed = std::fs::read(here)?;
        Ok(Self { here: File::options().read(true).write(true).open(here)?, there, agreed })
    }

    pub fn exchange(&mut self, shell: &mut Shell) -> io::Result<()> {
        self.exchange_first(WATCHED_BYTES.min(self.agreed.len()), shell)
    }

    pub fn exchange_all(&mut self, shell: &mut Shell) -> io::Result<()> {
        self.exchange_first(self.agreed.len(), shell)
    }

    fn exchange_first(&mut self, bytes: usize, shell: &mut Shell) -> io::Result<()> {
        let (mut ours, mut theirs) = (vec![0; bytes], Vec::new());
        self.here.read_exact_at(&mut ours, 0)?;
        for range in changes(&self.agreed, &ours) {
            let text: String = ours[range.clone()].iter().map(|byte| format!("\\{byte:03o}")).collect();
            shell.ask(&format!(
                "printf '{text}' | dd of={} bs=1 seek={} conv=notrunc",
                self.there, range.start
            ))?;
        }
        shell.get(&self.there, bytes as u64, &mut theirs)?;
        for range in changes(&ours, &theirs) {
            self.here.write_all_at(&theirs[range.clone()], range.start as u64)?;
        }
        self.agreed[..bytes].copy_from_slice(&theirs);
        Ok(())
    }
}

/// The stretches that differ. The last comes first, so that an edge's time is there before it is counted.
fn changes(old: &[u8], new: &[u8]) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for at in (0..new.len()).rev().filter(|&at| old[at] != new[at]) {
        match ranges.last_mut() {
            Some(range) if range.start == at + 1 => range.start = at,
            _ => ranges.push(at..at + 1),
        }
    }
    ranges
}
