//! Reading a log that may be whole, still growing, cut short or damaged.
#![forbid(unsafe_code)]

mod capped;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fmt, io};

use rustix::fs::{FlockOperation, Mode, OFlags};
use warplight_core::Identity;
use zerocopy::{FromBytes, IntoBytes};

use crate::clock;
use crate::format::{
    self, BLOCK, CHECK_SEED, CHUNK_HEAD_WORDS, COMMITTED_WORD, ChunkHead, Preamble, RecordHead, Status,
    TABLE_STREAM,
};
use crate::open_ranges::{OpenRange, PREVIOUS_WORD, SLOT_WORDS};
use crate::records::Body;
use crate::ring::Medium;

#[derive(Debug)]
pub enum OpenError {
    Io(io::Error),
    /// A later release wrote it, in this version.
    Newer(u32),
    DamagedHeader,
}

/// The first place where a log is not as its writer left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Truncated { at: u64 },
    Corrupt { at: u64 },
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated { at } => write!(f, "truncated at byte {at}"),
            Self::Corrupt { at } => write!(f, "corrupt at byte {at}"),
        }
    }
}

/// What this kernel knows of a log's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Held,
    Free,
    Unsupported,
}

/// A chunk, as far as it was committed when the log was opened.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub stream: u32,
    /// Counts the stream's chunks from 0. A jump means that damage has hidden some.
    pub sequence: u32,
    offset: u64,
    words: usize,
}

impl Chunk {
    pub fn bytes(&self) -> u64 {
        self.words as u64 * 8
    }
}

pub struct LogReader {
    pub(crate) file: File,
    preamble: Preamble,
    pub(crate) header: Box<[u64; BLOCK / 8]>,
    damage: Option<Damage>,
}

impl LogReader {
    /// Reads the header alone. [`LogReader::index`] finds the chunks.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let file = File::open(path).map_err(OpenError::Io)?;
        let mut header = Box::new([0_u64; BLOCK / 8]);
        file.read_exact_at(header.as_mut_bytes(), 0).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => OpenError::DamagedHeader,
            _ => OpenError::Io(error),
        })?;
        let (preamble, _) =
            Preamble::read_from_prefix(header.as_bytes()).map_err(|_| OpenError::DamagedHeader)?;
        if preamble.magic == format::MAGIC && preamble.version > format::VERSION {
            return Err(OpenError::Newer(preamble.version));
        }
        if preamble.magic != format::MAGIC || preamble.check != preamble.expected_check() {
            return Err(OpenError::DamagedHeader);
        }
        Ok(Self { file, preamble, header, damage: None })
    }

    pub fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    pub fn status(&self, status: Status) -> u64 {
        self.header[status.word()]
    }

    /// The collective that was last entered on each communicator, the latest first.
    pub fn collectives(&self) -> Vec<crate::collectives::Entered> {
        crate::collectives::entered(&self.header[Status::COLLECTIVES])
    }

    /// The first damage that indexing and reading have met so far.
    pub fn damage(&self) -> Option<Damage> {
        self.damage
    }

    /// A writer holds a lock on its log for as long as it has the log open or mapped.
    pub fn lock(&self) -> Lock {
        match rustix::fs::flock(&self.file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => {
                let _ = rustix::fs::flock(&self.file, FlockOperation::Unlock);
                Lock::Free
            }
            Err(rustix::io::Errno::WOULDBLOCK) => Lock::Held,
            Err(_) => Lock::Unsupported,
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.preamble.identity
    }

    pub fn is_mapped(&self) -> bool {
        self.preamble.mapped == 1
    }

    /// A status word that holds a time, unless it is unset.
    pub fn time(&self, status: Status) -> Option<i64> {
        Some(self.status(status).cast_signed()).filter(|&time| time != 0)
    }

    /// Whether the chunk was there when the header was read. Those before it in its stream are then complete.
    pub fn header_covers(&self, chunk: &Chunk) -> bool {
        chunk.offset < self.status(Status::Length)
    }

    /// Notes in the log, which is at `path`, that its writer is alive now.
    pub fn mark_alive(&self, path: &Path) -> io::Result<()> {
        // An unmapped log's own thread keeps it up to date.
        if self.preamble.mapped == 0 {
            return Ok(());
        }
        let file =
            rustix::fs::open(path, OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        File::from(file).write_all_at(clock::realtime().as_bytes(), Status::SeenAt.word() as u64 * 8)
    }

    /// Finds the chunks, in the order of the file, looking past any damage for more.
    pub fn index(&mut self) -> io::Result<Vec<Chunk>> {
        if self.is_capped() {
            return self.index_capped();
        }
        let size = self.file.metadata()?.len();
        let length = self.status(Status::Length);
        let mut offset = u64::from(self.preamble.header_bytes);
        let mut chunks = Vec::new();
        while offset + CHUNK_HEAD_WORDS as u64 * 8 <= size {
            let mut words = [0_u64; CHUNK_HEAD_WORDS];
            self.file.read_exact_at(words.as_mut_bytes(), offset)?;
            let Some(head) = ChunkHead::decode(&words) else {
                if offset < length {
                    self.note(Damage::Corrupt { at: offset });
                }
                offset += BLOCK as u64;
                continue;
            };
            let room = CHUNK_HEAD_WORDS..=head.bytes / 8;
            let committed =
                format::decode_committed(words[COMMITTED_WORD]).filter(|words| room.contains(words));
            let present = usize::try_from((size - offset) / 8).unwrap_or(usize::MAX);
            match committed {
                // Past the length, the writer may have died in the middle of this very header.
                None if offset < length => self.note(Damage::Corrupt { at: offset }),
                Some(words) if words > present && !self.has_grown(size) => {
                    self.note(Damage::Truncated { at: size })
                }
                _ => {}
            }
            let words = committed.unwrap_or(if offset < length { *room.end() } else { CHUNK_HEAD_WORDS });
            let (stream, sequence) = (head.stream, head.sequence);
            if stream != TABLE_STREAM {
                chunks.push(Chunk { stream, sequence, offset, words: words.min(present) });
            }
            offset += head.bytes as u64;
        }
        if offset < length || self.preamble.mapped == 1 && size < length {
            self.note(Damage::Truncated { at: size });
        }
        Ok(chunks)
    }

    /// The ranges in the table of open ranges. One that began or ended during the call may be missing.
    pub fn open_ranges(&self) -> io::Result<Vec<OpenRange>> {
        let mut ranges = Vec::new();
        let mut offset = self.status(Status::LastTableChunk);
        // Falling numbers end a chain that damage has made a loop.
        let mut later = u32::MAX;
        while offset != 0
            && let Some((head, _)) = self.head_at(offset)?
            && head.stream == TABLE_STREAM
            && head.sequence < later
        {
            let mut first = vec![0; head.bytes / 8];
            let mut second = first.clone();
            self.file.read_words(offset, &mut first)?;
            self.file.read_words(offset, &mut second)?;
            for (slot, again) in first.as_chunks::<SLOT_WORDS>().0.iter().zip(second.as_chunks().0).skip(1) {
                if slot == again {
                    ranges.extend(OpenRange::decode(slot, self.preamble.version));
                }
            }
            later = head.sequence;
            offset = first[PREVIOUS_WORD];
        }
        Ok(ranges)
    }

    fn has_grown(&self, size: u64) -> bool {
        self.file.metadata().is_ok_and(|meta| meta.len() > size)
    }

    /// Reads a chunk into `buffer` and returns its records up to the first damaged one.
    pub fn read<'a>(&mut self, chunk: Chunk, buffer: &'a mut Vec<u64>) -> io::Result<Records<'a>> {
        if !self.is_capped() {
            buffer.resize(chunk.words, 0);
            self.file.read_exact_at(buffer.as_mut_bytes(), chunk.offset)?;
        } else if !self.read_unless_reused(chunk, buffer)? {
            return Ok(Records { words: &[], next: 0, whole: false });
        }
        let mut end = CHUNK_HEAD_WORDS;
        while let Some(length) = valid_length(&buffer[end..]) {
            end += length;
        }
        let whole = end == buffer.len();
        if !whole {
            self.note(Damage::Corrupt { at: chunk.offset + end as u64 * 8 });
        }
        Ok(Records { words: &buffer[..end], next: CHUNK_HEAD_WORDS, whole })
    }

    fn note(&mut self, damage: Damage) {
        self.damage.get_or_insert(damage);
    }
}

#[inline]
fn valid_length(words: &[u64]) -> Option<usize> {
    let head = RecordHead(*words.first()?);
    let sum = words.get(1..head.words())?.iter().copied().fold(CHECK_SEED, format::mix);
    (head.sealed(sum) == head.0).then_some(head.words())
}

/// The checked records of one chunk.
pub struct Records<'a> {
    words: &'a [u64],
    next: usize,
    /// False if damage follows them.
    pub whole: bool,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let found = RecordHead(*self.words.get(self.next)?);
        let (at, later) = found.original().map_or((self.next, 0), |original| (original, found.aux()));
        self.next += found.words();
        let head = RecordHead(*self.words.get(at)?);
        let bytes = self.words.get(at + 1..at + head.words())?.as_bytes();
        Some(Record { kind: head.kind(), aux: head.aux(), bytes, later })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: u8,
    pub aux: u32,
    bytes: &'a [u8],
    /// For a repeat, what to add to the time in `bytes`.
    later: u32,
}

impl<'a> Record<'a> {
    /// The body and text, if the record is of kind `B`.
    #[inline]
    pub fn get<B: Body>(&self) -> Option<(B, &'a [u8])> {
        if self.kind != B::KIND {
            return None;
        }
        let (mut body, text) = B::read_from_prefix(self.bytes).ok()?;
        if let Ok(ticks) = <&mut [u8; 8]>::try_from(body.as_mut_bytes()) {
            *ticks = u64::from_le_bytes(*ticks).wrapping_add(self.later.into()).to_le_bytes();
        }
        let padding = text.last_chunk::<8>().map_or(0, |last| u64::from_le_bytes(*last).leading_zeros() / 8);
        Some((body, &text[..text.len() - padding as usize]))
    }
}
