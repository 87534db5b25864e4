//! The files that a process has mapped, from `/proc/PID/maps`.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The neighbouring mappings of one file. A program or a library has its header at the start.
pub struct MappedFile {
    pub addresses: Range<u64>,
    pub path: PathBuf,
    /// Another file may have the path by now.
    pub is_deleted: bool,
}

impl MappedFile {
    pub fn name_starts_with(&self, prefix: &str) -> bool {
        self.path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    }
}

/// In order of address. There are none if the process cannot be read.
pub fn mapped_files(pid: u32) -> Vec<MappedFile> {
    let text = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mut files: Vec<MappedFile> = Vec::new();
    for (file, offset) in text.split(|&byte| byte == b'\n').filter_map(parse) {
        match files.last_mut() {
            Some(last) if last.path == file.path => last.addresses.end = file.addresses.end,
            _ if offset == 0 => files.push(file),
            _ => {}
        }
    }
    files
}

/// One mapping, and its offset in the file.
fn parse(line: &[u8]) -> Option<(MappedFile, u64)> {
    let (numbers, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let mut fields = str::from_utf8(numbers).ok()?.split(' ');
    let hexadecimal = |field: &str| u64::from_str_radix(field, 16).ok();
    let (start, end) = fields.next()?.split_once('-')?;
    let addresses = hexadecimal(start)?..hexadecimal(end)?;
    let offset = hexadecimal(fields.nth(1)?)?;
    let undeleted = path.strip_suffix(b" (deleted)");
    let path = OsStr::from_bytes(undeleted.unwrap_or(path)).into();
    Some((MappedFile { addresses, path, is_deleted: undeleted.is_some() }, offset))
}
