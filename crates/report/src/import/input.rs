//! Telling what a file is from its first bytes, and which files of a folder are traces.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::Advance;
use crate::{Error, Result};

const CLOSED: &str = "Nsight's own reports are in a closed format that only NVIDIA's tools can read. \
    The SQLite export of an Nsight Systems report can be read: make it with `nsys export --type sqlite FILE`";
const CLOSED_EXTENSIONS: [&str; 4] = ["nsys-rep", "qdrep", "qdstrm", "ncu-rep"];
const TRACE_EXTENSIONS: [&str; 3] = ["json", "sqlite", "sqlite3"];
const SQLITE: &[u8] = b"SQLite format 3\0";
const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const PACKED_EXTENSIONS: [&str; 3] = ["gz", "zst", "zstd"];
/// Where each has its mark, the mark, what it is, and the command that unpacks it.
const ARCHIVES: [(usize, &[u8], &str, &str); 7] = [
    (257, b"ustar", "a tar archive", "tar -xf"),
    (0, b"PK\x03\x04", "a zip archive", "unzip"),
    (0, b"7z\xbc\xaf", "a 7z archive", "7z x"),
    (0, b"Rar!", "a RAR archive", "unrar x"),
    (0, b"\xfd7zXZ", "packed with xz", "xz -dk"),
    (0, b"BZh", "packed with bzip2", "bzip2 -dk"),
    (0, b"\x04\x22\x4d\x18", "packed with lz4", "lz4 -dm"),
];
/// Traces that have no mark, by how their names end.
const BINARY_TRACES: [(&str, &str); 4] = [
    (".xplane.pb", "it is the protobuf of JAX's or TensorFlow's profiler; name the .trace.json.gz beside it"),
    (".pftrace", PERFETTO),
    (".perfetto-trace", PERFETTO),
    (".perfetto", PERFETTO),
];
const PERFETTO: &str = "it is a Perfetto trace, which ui.perfetto.dev opens";
const HEAD_BYTES: u64 = 64 << 10;

pub enum Content<'a> {
    /// Unpacked, and without a byte-order mark.
    Json {
        bytes: Box<dyn Read + Send + 'a>,
        is_packed: bool,
    },
    Sqlite,
}

/// A file's content, with its first bytes taken off so that a pipe can be looked at too.
struct Peeked<'a> {
    head: Vec<u8>,
    rest: Box<dyn Read + Send + 'a>,
    /// The command that would unpack it, if it is packed.
    unpacker: Option<&'static str>,
}

struct Counted<'a> {
    file: File,
    size: u64,
    advance: Advance<'a>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&count| (self.advance)(count as f64 / self.size.max(1) as f64))
    }
}

pub fn open<'a>(path: &Path, advance: Advance<'a>) -> Result<Content<'a>> {
    let peeked = peek(path, advance).map_err(|error| failure(path, error))?;
    let refused = |reason| Err(Error::NotAReport { path: path.to_owned(), reason });
    if let Some(reason) = other_format(path, &peeked) {
        return refused(reason);
    }
    let Peeked { head, rest, unpacker } = peeked;
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
    let reason = match text.trim_ascii_start() {
        _ if head.starts_with(SQLITE) => return Ok(Content::Sqlite),
        [] if (head.len() as u64) < HEAD_BYTES => "it is empty",
        [] | [b'{' | b'[', ..] => {
            let bytes = Box::new(Cursor::new(text.to_vec()).chain(rest));
            return Ok(Content::Json { bytes, is_packed: unpacker.is_some() });
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            "it is UTF-16 text; convert it with `iconv -f utf-16 -t utf-8`"
        }
        start if start.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull`"
        }
        _ => "it is neither JSON nor an SQLite database",
    };
    refused(reason.into())
}

/// What to do with an archive, or with a trace in a format that cannot be read.
fn other_format(path: &Path, Peeked { head, unpacker, .. }: &Peeked<'_>) -> Option<String> {
    let name = path.to_string_lossy();
    let word = shlex::try_quote(&name).unwrap_or_default();
    let unpack = |what, command| Some(format!("it is {what}; unpack it with `{command} {word}`"));
    if head.starts_with(SQLITE) {
        return unpack("a packed database", (*unpacker)?);
    }
    let has_mark = |&&(place, mark, ..): &&(usize, &[u8], &str, &str)| {
        head.get(place..).is_some_and(|it| it.starts_with(mark))
    };
    let is_json = head.trim_ascii_start().starts_with(b"{");
    if let Some(&(_, _, what, command)) = ARCHIVES.iter().find(has_mark)
        && !is_json
    {
        return unpack(what, if name.contains(".tar.") { ARCHIVES[0].3 } else { command });
    }
    if has_extension(&unpacked(path), &CLOSED_EXTENSIONS) {
        return Some(CLOSED.into());
    }
    let binary = BINARY_TRACES.iter().find(|(ending, _)| unpacked(path).to_string_lossy().ends_with(ending));
    binary.filter(|_| !is_json).map(|(_, reason)| (*reason).into())
}

fn peek<'a>(path: &Path, advance: Advance<'a>) -> io::Result<Peeked<'a>> {
    let split = |mut rest: Box<dyn Read + Send + 'a>, unpacker| {
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map(|_| Peeked { head, rest, unpacker })
    };
    let file = File::open(path)?;
    let plain = split(Box::new(Counted { size: file.metadata()?.len(), file, advance }), None)?;
    let (is_gzip, is_zstd) = (plain.head.starts_with(GZIP), is_zstd(&plain.head));
    if !is_gzip && !is_zstd {
        return Ok(plain);
    }
    let packed = BufReader::with_capacity(HEAD_BYTES as usize, Cursor::new(plain.head).chain(plain.rest));
    if is_gzip {
        split(Box::new(MultiGzDecoder::new(packed)), Some("gunzip -k"))
    } else {
        split(Box::new(zstd::Decoder::with_buffer(packed)?), Some("zstd -d"))
    }
}

/// `pzstd` begins with a frame that is to be skipped.
fn is_zstd(head: &[u8]) -> bool {
    head.starts_with(ZSTD) || matches!(head, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// The error for a failed read. One that is not the system's comes from unpacking.
pub fn failure(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        _ if error.raw_os_error().is_some() => Error::read(path)(error),
        io::ErrorKind::UnexpectedEof => Error::damaged(path, "its zstd or gzip data is truncated"),
        _ => Error::damaged(path, format!("its zstd or gzip data is corrupt ({error})")),
    }
}

/// `None` for an entry of a folder that is named like a trace or begins like one.
pub fn reason_to_pass_over(path: &Path) -> Option<String> {
    if !path.is_file() {
        return Some(if path.is_dir() { "it is a folder" } else { "it is not a file" }.into());
    } else if is_named_like_a_trace(path) {
        return None;
    }
    let Ok(peeked) = peek(path, &|_| {}) else { return Some("it cannot be read".into()) };
    let (head, key) = (&peeked.head, b"\"traceEvents\"");
    let opens = head.iter().take(16).any(|&byte| byte == b'{');
    let begins_like_one =
        head.starts_with(SQLITE) || opens && head.windows(key.len()).any(|bytes| bytes == key);
    other_format(path, &peeked).or_else(|| (!begins_like_one).then(|| "it is not a trace".into()))
}

pub fn is_named_like_a_trace(path: &Path) -> bool {
    has_extension(&unpacked(path), &TRACE_EXTENSIONS)
}

pub fn may_hold_a_trace(path: &Path) -> bool {
    path.is_file() && peek(path, &|_| {}).is_ok_and(|peeked| other_format(path, &peeked).is_some())
}

/// `a/b` for `a/b.json.gz`, `a/b.sqlite` and `a/b.warplight`.
pub fn stem(path: &Path) -> PathBuf {
    let named =
        path.file_name().map_or_else(|| path.canonicalize().ok(), |_| Some(path.components().collect()));
    let path = unpacked(&named.unwrap_or_default());
    let known = has_extension(&path, &TRACE_EXTENSIONS) || has_extension(&path, &[crate::folder::EXTENSION]);
    if known { path.with_extension("") } else { path }
}

fn unpacked(path: &Path) -> PathBuf {
    if has_extension(path, &PACKED_EXTENSIONS) { path.with_extension("") } else { path.to_owned() }
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|extension| known.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
