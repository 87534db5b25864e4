//! Appending records: the hot path, with no lock, allocation or system call within a chunk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::tables::{Row, Texts, encoding};

use crate::format::{self, CHECK_SEED, CHUNK_HEAD_WORDS, MAX_TEXT, RecordHead, Status, words_of};
use crate::records::{Body, TableRow};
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
    pub fn new(log: Arc<Log>) -> Self {
        Self { chunk: None, used: 0, id: log.new_stream_id(), chunks: 0, recent: [0; _], log }
    }

    /// Appends a row of any table. Its start is on CUPTI's clock.
    pub fn append_row<R: Row>(&mut self, mut row: R, texts: &Texts) {
        let times = TableRow { start: row.start_ns(), end: row.start_ns().saturating_add(row.duration_ns()) };
        row.set_times(0, 0);
        let mut cells = Vec::new();
        encoding::encode_with_texts(row, texts, &mut cells);
        self.append(R::TABLE.number, &times, &cells);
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
        let (whole, last) = words_of(text);
        let text_words = || whole.iter().map(|word| u64::from_le_bytes(*word)).chain(last);
        let length = 2 + text.len().div_ceil(8);
        let head = RecordHead::new(B::KIND, length, aux).bare();
        let slot = (text_words().fold(head, format::mix).wrapping_mul(CHECK_SEED) >> 56) as usize;
        let at = usize::from(self.recent[slot]);
        if let Some(words) = self.chunk.as_ref().map(|chunk| chunk.words())
            && let (Some([found, then, found_text @ ..]), Some(free)) =
                (words[..self.used].get(at..at + length), words.get(self.used))
            && at >= CHUNK_HEAD_WORDS
            && RecordHead(found.load(Relaxed)).bare() == head
            && let later @ ..=RecordHead::MAX_AUX = ticks.wrapping_sub(then.load(Relaxed))
            && found_text
                .iter()
                .zip(whole)
                .all(|(found, word)| found.load(Relaxed) == u64::from_le_bytes(*word))
            && last.is_none_or(|last| found_text[whole.len()].load(Relaxed) == last)
        {
            free.store(RecordHead::new(RecordHead::REPEAT, at, later as u32).sealed(CHECK_SEED), Relaxed);
            self.used += 1;
            return format::commit(words, self.used);
        }
        self.append(aux, body, text);
        self.recent[slot] = self.used.saturating_sub(length) as u16;
    }

    /// Appends a record, or counts it as dropped. `text` must not end in a zero byte.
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
