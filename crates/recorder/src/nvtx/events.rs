//! Writing one thread's NVTX events to its stream. Each event's records share a chunk, and each chunk says
//! whose it is, so none depends on an older one.

use warplight_log::Stream;
use warplight_log::format::MAX_TEXT;
use warplight_log::records::{
    Attributes, Depth, Lasted, Mark, Place, RangeBegan, RangeEnded, ShortRange, ThreadBegan, ThreadEnded,
    WholeRange,
};

use super::Event;

/// All that one event may add to a chunk, but for its name.
const EVENT_WORDS: usize = 18;

/// A range's domain and its depth.
#[derive(Clone, Copy)]
pub struct Position {
    pub place: Place,
    pub depth: u32,
}

/// A function that gives a `bool` says whether there was room. The log has counted the loss if not.
pub struct EventWriter {
    pub stream: Stream,
    pub thread: u32,
    /// Its name in the kernel, padded with zeros.
    pub thread_name: [u8; 16],
    is_introduced: bool,
}

impl EventWriter {
    pub fn new(stream: Stream, thread: u32, name: &[u8]) -> Self {
        Self { stream, thread, thread_name: warplight_core::identity::padded(name), is_introduced: false }
    }

    #[inline(always)]
    pub fn mark(&mut self, domain: u32, event: Event<'_>, ticks: u64) {
        if self.begin_event(event, 0) {
            self.stream.append_stamped(Place::new(domain, 0).0, &Mark { ticks }, event.name);
        }
    }

    #[inline(always)]
    pub fn range(&mut self, range: WholeRange, at: Position, event: Event<'_>) -> bool {
        if !self.begin_event(event, at.depth) {
            return false;
        }
        let lasted = range.ended.saturating_sub(range.began);
        let is_usual = range.id == 0 && range.edges % 2 == 1 && range.edges & WholeRange::UNFINISHED == 0;
        if is_usual && lasted <= Lasted::MAX_TICKS {
            self.stream.append(lasted as u32, &Lasted {}, b"");
            self.stream.append_stamped(at.place.0, &ShortRange { ticks: range.began }, event.name);
        } else {
            self.stream.append(at.place.0, &range, event.name);
        }
        true
    }

    /// As [`Self::range`], if the chunk has an equal range of this thread's to repeat. It counts no loss if not.
    #[inline(always)]
    pub fn repeat_range(&mut self, place: Place, began: u64, lasted: u32, padded_name: &[u8]) -> bool {
        self.is_introduced && self.stream.repeat_range(place, began, lasted, padded_name)
    }

    #[cold]
    pub fn beginning(&mut self, range: WholeRange, at: Position, event: Event<'_>) -> bool {
        if !self.begin_event(event, at.depth) {
            return false;
        }
        let WholeRange { began, id, thread, edges, .. } = range;
        self.stream.append(at.place.0, &RangeBegan { began, id, thread, edges }, event.name);
        true
    }

    #[cold]
    pub fn end(&mut self, id: u64, at: Position, ticks: u64) {
        if self.begin_event(Event::default(), at.depth) {
            self.stream.append(at.place.0, &RangeEnded { ticks, id }, b"");
        }
    }

    pub fn thread_ended(&mut self, ticks: u64) {
        if self.begin_event(Event::default(), 0) {
            self.stream.append(0, &ThreadEnded { ticks }, b"");
        }
    }

    /// Makes room for an event, and logs all that comes before its last record.
    #[inline(always)]
    fn begin_event(&mut self, event: Event<'_>, depth: u32) -> bool {
        let words = EVENT_WORDS + event.name.len().min(MAX_TEXT).div_ceil(8);
        let Some(is_new_chunk) = self.stream.make_room(words) else { return false };
        if is_new_chunk || !self.is_introduced {
            self.introduce();
        }
        if let Some((kinds, attributes)) = &event.attributes {
            self.stream.append::<Attributes>(*kinds, attributes, b"");
        }
        if depth >= Place::DEPTHS {
            self.note_depth(depth);
        }
        true
    }

    #[cold]
    fn introduce(&mut self) {
        self.is_introduced = true;
        let name = self.thread_name.split(|&byte| byte == 0).next().unwrap_or_default();
        self.stream.append(0, &ThreadBegan { thread: self.thread.into() }, name);
    }

    #[cold]
    fn note_depth(&mut self, depth: u32) {
        self.stream.append(0, &Depth { depth: depth.into() }, b"");
    }
}
