//! A small file of `/proc` that is read again and again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub struct ProcFile {
    path: String,
    /// Whether to keep it open, which makes a read several times cheaper.
    keeps: bool,
    kept: Option<File>,
}

impl ProcFile {
    pub fn new(path: String, keeps: bool) -> Self {
        Self { path, keeps, kept: None }
    }

    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a str> {
        let file = match self.kept.take() {
            Some(file) => file,
            None => File::open(&self.path)?,
        };
        let length = file.read_at(buffer, 0)?;
        if self.keeps {
            self.kept = Some(file);
        }
        str::from_utf8(&buffer[..length]).map_err(io::Error::other)
    }
}
