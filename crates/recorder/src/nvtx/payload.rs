//! NVTX's payload extension, through which NCCL and others describe a range by a struct.
//!
//! A schema says where the struct keeps the event's name, category and colour. Of its other fields only
//! [NCCL's](super::nccl) are recorded. Only fixed layouts are read; any other event is named after its schema.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::c_int;

use warplight_log::format::Status;
use warplight_log::records::HAS_COLOR;

use super::calls::{self, Describes, Domain, Narrow, Wide};
use super::local::with_thread;
use super::nccl::{self, Field, Fields};
use super::thread::Thread;
use super::{Event, registry};
use crate::list::List;

const MAX_SCHEMAS: usize = 4096;
const FIRST_DYNAMIC_ID: u64 = 1 << 32;
// Bits of a schema's field mask.
const HAS_NAME: u64 = 1 << 1;
const HAS_ENTRIES: u64 = 1 << 4;
const HAS_ENTRY_COUNT: u64 = 1 << 5;
const HAS_ALIGNMENT: u64 = 1 << 7;
const HAS_ID: u64 = 1 << 8;
// Bits of an entry's flags.
const POINTER: u64 = 1 << 1;
const RELATIVE: u64 = 3 << 2;
const ARRAY: u64 = 7 << 4;
const FIXED_ARRAY: u64 = 1 << 4;
const ROLE: u64 = 3 << 10;
const MESSAGE: u64 = 1 << 10;
// Types of entry.
const CATEGORY: u64 = 68;
const COLOR: u64 = 69;
const STRING: u64 = 75;
const UTF8: u64 = 76;
const UTF32: u64 = 78;
const REGISTERED: u64 = 80;

static SCHEMAS: List<Schema> = List::new();

#[repr(C)]
pub struct SchemaAttributes {
    field_mask: u64,
    name: Narrow,
    kind: u64,
    flags: u64,
    entries: *const Entry,
    entry_count: usize,
    static_size: usize,
    pack_align: usize,
    id: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    flags: u64,
    kind: u64,
    names: [usize; 2],
    length: usize,
    offset: usize,
    reserved: [usize; 2],
}

#[repr(C)]
pub struct Data {
    schema: u64,
    size: usize,
    bytes: *const u8,
}

/// An array of [`Data`] and its length, as NVTX passed them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Payloads(pub *const Data, pub usize);

struct Schema {
    domain: u32,
    id: u64,
    name: Vec<u8>,
    /// The entries that describe the event, with their true offsets.
    entries: Vec<Entry>,
    /// In NCCL's domain, each known field with its offset.
    nccl_fields: Vec<(Field, usize)>,
}

impl Entry {
    /// The size and alignment, where they do not depend on the data.
    fn layout(&self) -> Option<(usize, usize)> {
        let is_string = (STRING..=UTF32).contains(&self.kind);
        if self.flags & (POINTER | RELATIVE) != 0 || is_string && self.length == 0 {
            return Some((8, 8));
        }
        let unit = match self.kind {
            1 | 2 | 11 | 12 | 25 | 32 | STRING | UTF8 => 1,
            3 | 4 | 13 | 14 | 26 | 42 | 50 | 77 => 2,
            5 | 6 | 15 | 16 | 19 | 24 | 27 | 43 | 52 | CATEGORY | COLOR | 71 | 73 | UTF32 => 4,
            7..=10 | 17 | 18 | 20 | 22 | 23 | 44 | 67 | 70 | 72 | 74 | REGISTERED => 8,
            21 | 33 | 34 | 45 => 16,
            _ => return None,
        };
        match self.flags & ARRAY {
            0 if !is_string => Some((unit, unit)),
            0 | FIXED_ARRAY => Some((self.length.checked_mul(unit)?, unit)),
            _ => None,
        }
    }

    fn text<'a>(&self, thread: &mut Thread, field: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let word = field.first_chunk().map(|word| usize::from_ne_bytes(*word));
        let indirect = self.flags & POINTER != 0 || self.length == 0;
        let limit = if self.length == 0 { usize::MAX } else { self.length };
        Some(match self.kind {
            _ if self.flags & RELATIVE != 0 => return None,
            REGISTERED => thread.registered(word?).into(),
            UTF32 => {
                Wide(if indirect { word? as *const u32 } else { field.as_ptr().cast() }).bytes(limit).into()
            }
            STRING | UTF8 => {
                let start =
                    if indirect { word.filter(|&word| word != 0)? as *const u8 } else { field.as_ptr() };
                // SAFETY: the schema says that a string of at most `limit` bytes is there.
                unsafe { std::slice::from_raw_parts(start, libc::strnlen(start.cast(), limit.min(1 << 20))) }
                    .into()
            }
            _ => return None,
        })
    }
}

impl SchemaAttributes {
    fn has(&self, field: u64) -> bool {
        self.field_mask & field != 0
    }

    /// With their true offsets.
    fn placed_entries(&self) -> Vec<Entry> {
        let listed = self.has(HAS_ENTRIES) && !self.entries.is_null();
        let count =
            if self.has(HAS_ENTRY_COUNT) && self.entry_count != 0 { self.entry_count } else { usize::MAX };
        let pack = if self.has(HAS_ALIGNMENT) && self.pack_align != 0 { self.pack_align } else { usize::MAX };
        // SAFETY: the array has `entry_count` entries or, with no count, ends in one of type 0.
        let entries = (0..if listed { count } else { 0 }).map(|index| unsafe { *self.entries.add(index) });
        let mut cursor = Some(0_usize);
        let placed = entries.take_while(|entry| entry.kind != 0).filter_map(|entry| {
            // An offset of 0 means "after the last entry".
            let layout = entry.layout();
            let implied = || cursor?.checked_next_multiple_of(layout?.1.min(pack));
            let offset = Some(entry.offset).filter(|&offset| offset != 0).or_else(implied);
            cursor = offset.zip(layout).and_then(|(offset, (size, _))| offset.checked_add(size));
            Some(Entry { offset: offset?, ..entry })
        });
        placed.collect()
    }
}

impl Schema {
    /// A payload that is too short for its schema is counted, and gives `None`.
    #[inline]
    fn nccl_values(&self, data: &Data, thread: &Thread) -> Option<Fields> {
        let mut fields = Fields::default();
        for &(field, offset) in &self.nccl_fields {
            if offset.checked_add(field.bytes()).is_none_or(|end| end > data.size) {
                thread.recorder.log.add(Status::BadPayloads, 1);
                return None;
            }
            // SAFETY: the field lies within the size that the program gave for its struct.
            fields.0[field as usize] = Some(unsafe {
                let start = data.bytes.add(offset);
                if field.bytes() == 8 {
                    start.cast::<u64>().read_unaligned()
                } else {
                    start.cast::<u32>().read_unaligned().into()
                }
            });
        }
        Some(fields)
    }
}

impl Payloads {
    /// Passes on `event` with what the payloads add to it.
    pub fn refine<T>(
        self,
        thread: &mut Thread,
        domain: u32,
        event: Event<'_>,
        then: impl FnOnce(&mut Thread, Event<'_>) -> T,
    ) -> T {
        let (mut name, mut attributes) = (Cow::from(event.name), event.attributes);
        // SAFETY: NVTX passes null or that many structs.
        let payloads = unsafe { std::ptr::slice_from_raw_parts(self.0, self.1).as_ref() }.unwrap_or(&[]);
        for data in payloads.iter().filter(|data| !data.bytes.is_null()) {
            let Some(schema) =
                SCHEMAS.iter().find(|schema| (schema.domain, schema.id) == (domain, data.schema))
            else {
                continue;
            };
            if name.is_empty() {
                name = Cow::from(&schema.name);
            }
            if !schema.nccl_fields.is_empty() {
                thread.nccl.fields = schema.nccl_values(data, thread);
            }
            for entry in &schema.entries {
                let fits = |(size, _): &(usize, usize)| {
                    entry.offset.checked_add(*size).is_some_and(|end| end <= data.size)
                };
                let Some((size, _)) = entry.layout().filter(fits) else { continue };
                // SAFETY: the field lies within the size that the program gave for its struct.
                let field = unsafe { std::slice::from_raw_parts(data.bytes.add(entry.offset), size) };
                let number = field.first_chunk().map_or(0, |bytes| u32::from_ne_bytes(*bytes));
                match entry.kind {
                    CATEGORY => attributes.get_or_insert_default().1.category = number,
                    COLOR => {
                        let (kinds, attributes) = attributes.get_or_insert_default();
                        (*kinds, attributes.color) = (*kinds | HAS_COLOR, number);
                    }
                    _ => name = entry.text(thread, field).unwrap_or(name),
                }
            }
        }
        then(thread, Event { name: &name, attributes })
    }
}

impl Describes for Payloads {
    fn describe<T>(
        self,
        thread: &mut Thread,
        domain: u32,
        then: impl FnOnce(&mut Thread, Event<'_>) -> T,
    ) -> T {
        self.refine(thread, domain, Event::default(), then)
    }
}

pub extern "C" fn register_schema(domain: Domain, attributes: Option<&SchemaAttributes>) -> u64 {
    let Some(given) = attributes else { return 0 };
    registry::registering(0, |recorder, _| {
        if SCHEMAS.len() == MAX_SCHEMAS {
            registry::limit_reached(recorder, "over 4,096 payload schemas; events of the rest have no name");
            return 0;
        }
        let id = if given.has(HAS_ID) && given.id != 0 {
            given.id
        } else {
            FIRST_DYNAMIC_ID + SCHEMAS.len() as u64
        };
        let name = if given.has(HAS_NAME) { given.name.bytes().to_vec() } else { Vec::new() };
        let mut entries = given.placed_entries();
        let field =
            |entry: &Entry| Some((Field::named(Narrow(entry.names[0] as *const _).bytes())?, entry.offset));
        let nccl_fields =
            if nccl::is_nccl(domain.id()) { entries.iter().filter_map(field).collect() } else { Vec::new() };
        entries.retain(|entry| entry.flags & ROLE == MESSAGE || [CATEGORY, COLOR].contains(&entry.kind));
        SCHEMAS.push(Schema { domain: domain.id(), id, name, entries, nccl_fields }).id
    })
}

pub extern "C" fn mark(domain: Domain, data: *const Data, count: usize) {
    calls::mark_in(domain, Payloads(data, count));
}

pub extern "C" fn push(domain: Domain, data: *const Data, count: usize) -> c_int {
    calls::push_in(domain, Payloads(data, count))
}

/// NCCL says which communicator it has made only when the call ends.
pub extern "C" fn pop(domain: Domain, data: *const Data, count: usize) -> c_int {
    if nccl::is_nccl(domain.id()) {
        with_thread((), |thread| {
            let fields =
                Payloads(data, count).describe(thread, domain.id(), |thread, _| thread.nccl.fields.take());
            if let Some(fields) = fields {
                fields.log_communicator(thread.recorder);
            }
        });
    }
    calls::pop_in(domain)
}

pub extern "C" fn start(domain: Domain, data: *const Data, count: usize) -> u64 {
    calls::start_in(domain, Payloads(data, count))
}

/// NVTX 3.2.0 and 3.2.1 send no payload event unless this is answered.
pub extern "C" fn is_enabled(_: Domain) -> u8 {
    1
}
