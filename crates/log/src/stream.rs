//! Appending records: the hot path, with no lock, allocation or system call within a chunk.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::tables::{Row, Texts, encoding};

use crate::format::{self, CHECK_SEED, CHUNK_HEAD_WORDS, MAX_TEXT, RecordHead, Status, words_of};
use crate::records::{Body, Lasted, Place, REAL_TIME, ShortRange, TableRow};
use crate::{Log, Mapping, Undisturbed};

/// An ordered series of records. A log's first stream is its
/// [`FACTS_STREAM`](format::FACTS_STREAM).
pub struct Stream {
    chunk: Option<Arc<Mapping>>,
    used: usize,
    log: Arc<Log>,
    id: u32,
    chunks: u32,
    /// By a hash of its contents, where a record that can be repeated last started.
    recent: [u16; 256],
}

impl Stream {
    /// Writes the windows' edges with these numbers.
    pub fn append_edges(&mut self, windows: &crate::windows::Windows, numbers: std::ops::Range<u32>) {
        for index in numbers {
            let edge = crate::records::WindowEdge { index: index.into(), realtime: windows.edge(index) };
            self.append(windows.is_last_edge(index).into(), &edge, b"");
        }
    }

    pub fn new(log: Arc<Log>) -> Self {
        Self { chunk: None, used: 0, id: log.new_stream_id(), chunks: 0, recent: [0; _], log }
    }

    /// Appends a row of any table. Its start is on CUPTI's clock.
    pub fn append_row<R: Row>(&mut self, row: R, texts: &Texts) {
        self.append_row_with(0, row, texts);
    }

    /// As [`Stream::append_row`], for a row that starts at a real time.
    pub fn append_real_time_row<R: Row>(&mut self, row: R, texts: &Texts) {
        self.append_row_with(REAL_TIME, row, texts);
    }

    fn append_row_with<R: Row>(&mut self, flags: u32, mut row: R, texts: &Texts) {
        let times = TableRow { start: row.start_ns(), end: row.start_ns().saturating_add(row.duration_ns()) };
        row.set_times(0, 0);
        let mut cells = Vec::new();
        encoding::encode_with_texts(row, texts, &mut cells);
        self.append(R::TABLE.number | flags, &times, &cells);
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Makes sure that the next `words` go into one chunk, and says whether that chunk is empty so far.
    /// `None` means that there is no room, and counts one dropped record.
    #[inline(always)]
    pub fn make_room(&mut self, words: usize) -> Option<bool> {
        if self.chunk.as_ref().is_none_or(|chunk| self.used + words > chunk.words().len()) {
            self.replace_chunk(words);
        }
        self.chunk.as_ref().map(|_| self.used == CHUNK_HEAD_WORDS)
    }

    /// As [`Stream::append`], for a body that is only a time in ticks. It takes one word if it can.
    #[inline(always)]
    pub fn append_stamped<B: Body>(&mut self, aux: u32, body: &B, text: &[u8]) {
        let Ok(ticks) = body.as_bytes().try_into().map(u64::from_le_bytes) else {
            return self.append(aux, body, text);
        };
        let stamped = Stamped::new(B::KIND, aux, words_of(text));
        if !self.repeat(&stamped, ticks, []) {
            self.append(aux, body, text);
            self.recent[stamped.hash] = self.used.saturating_sub(stamped.length) as u16;
        }
    }

    /// Appends a [`Lasted`] and a [`ShortRange`] if this chunk has an equal range to repeat, and says whether it
    /// did. `lasted` must fit its record, and `name` is padded to whole words.
    #[inline(always)]
    pub fn repeat_range(&mut self, place: Place, began: u64, lasted: u32, name: &[u8]) -> bool {
        let stamped = Stamped::new(ShortRange::KIND, place.0, (name.as_chunks().0, None));
        self.repeat(&stamped, began, [RecordHead::new(Lasted::KIND, 1, lasted).sealed(CHECK_SEED)])
    }

    /// Appends the words `before` and a repeat, unless the chunk has no equal record or no room.
    #[inline(always)]
    fn repeat<const N: usize>(&mut self, record: &Stamped<'_>, ticks: u64, before: [u64; N]) -> bool {
        let Some(chunk) = &self.chunk else { return false };
        let words = chunk.words();
        let at = usize::from(self.recent[record.hash]);
        let Some((written, [free @ .., last_free])) =
            words.get(..=self.used + N).map(|it| it.split_at(self.used))
        else {
            return false;
        };
        let Some([head, then, text @ ..]) = written.get(at..at + record.length) else { return false };
        let later = ticks.wrapping_sub(then.load(Relaxed));
        if at < CHUNK_HEAD_WORDS || later > RecordHead::MAX_AUX || !record.equals(head, text) {
            return false;
        }
        for (free, word) in free.iter().zip(before) {
            free.store(word, Relaxed);
        }
        last_free.store(RecordHead::new(RecordHead::REPEAT, at, later as u32).sealed(CHECK_SEED), Relaxed);
        self.used += N + 1;
        format::commit(words, self.used);
        true
    }

    /// Appends a record, or counts it as dropped. Zero bytes at the end of `text` are taken for padding.
    #[inline(always)]
    pub fn append<B: Body>(&mut self, aux: u32, body: &B, text: &[u8]) {
        let text = if text.len() > MAX_TEXT { self.cut(text) } else { text };
        let (body, _) = body.as_bytes().as_chunks::<8>();
        let length = 1 + body.len() + text.len().div_ceil(8);
        if self.chunk.as_ref().is_none_or(|chunk| self.used + length > chunk.words().len()) {
            self.replace_chunk(length);
        }
        let Some(chunk) = &self.chunk else { return };
        let words = chunk.words();
        let record = &words[self.used..self.used + length];
        let (body_slots, text_slots) = record[1..].split_at(body.len());
        let (whole, last) = words_of(text);
        let mut sum = CHECK_SEED;
        for (slots, source) in [(body_slots, body), (text_slots, whole)] {
            for (slot, bytes) in slots.iter().zip(source) {
                let word = u64::from_le_bytes(*bytes);
                slot.store(word, Relaxed);
                sum = format::mix(sum, word);
            }
        }
        if let Some((slot, word)) = text_slots.get(whole.len()).zip(last) {
            slot.store(word, Relaxed);
            sum = format::mix(sum, word);
        }
        record[0].store(RecordHead::new(B::KIND, length, aux).sealed(sum), Relaxed);
        self.used += length;
        format::commit(words, self.used);
    }

    #[cold]
    fn cut<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        self.log.add(Status::CutTexts, 1);
        &text[..MAX_TEXT]
    }

    #[cold]
    fn replace_chunk(&mut self, words: usize) {
        let _undisturbed = Undisturbed::begin();
        if let Some(full) = self.chunk.take() {
            self.log.write_out_finished(&full);
        }
        self.chunk = self.log.new_chunk(self.id, self.chunks, words);
        self.used = CHUNK_HEAD_WORDS;
        match self.chunk {
            Some(_) => self.chunks += 1,
            None => self.log.add(Status::Dropped, 1),
        }
    }
}

/// A record whose body is a time, without that time.
struct Stamped<'a> {
    head: u64,
    /// In words.
    length: usize,
    /// Its text's whole words, and the padded rest.
    whole: &'a [[u8; 8]],
    last: Option<u64>,
    /// Its place among a stream's recent records.
    hash: usize,
}

impl<'a> Stamped<'a> {
    #[inline(always)]
    fn new(kind: u8, aux: u32, (whole, last): (&'a [[u8; 8]], Option<u64>)) -> Self {
        let length = 2 + whole.len() + usize::from(last.is_some());
        let head = RecordHead::new(kind, length, aux).bare();
        let sum = whole.iter().map(|word| u64::from_le_bytes(*word)).chain(last).fold(head, format::mix);
        Self { head, length, whole, last, hash: (sum.wrapping_mul(CHECK_SEED) >> 56) as usize }
    }

    #[inline(always)]
    fn equals(&self, head: &AtomicU64, text: &[AtomicU64]) -> bool {
        RecordHead(head.load(Relaxed)).bare() == self.head
            && text
                .iter()
                .zip(self.whole)
                .all(|(found, word)| found.load(Relaxed) == u64::from_le_bytes(*word))
            && self.last.is_none_or(|last| text.last().is_some_and(|found| found.load(Relaxed) == last))
    }
}
