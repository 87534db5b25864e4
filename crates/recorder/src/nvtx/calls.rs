//! The functions that NVTX calls. Each trusts its arguments exactly as far as NVTX's API promises:
//! a pointer is null or valid for the length of the call.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use warplight_log::records::{Attributes, HAS_COLOR, PayloadKind, Place, ThreadName};

use super::local::with_thread;
use super::thread::Thread;
use super::{Event, payload, registry, strings};

/// What NVTX returns from a push or a pop when no tool keeps count.
pub const NOT_TRACKED: c_int = -2;
const EXTENDED_PAYLOAD: u32 = 0xdfbd_0009;
const THREAD_RESOURCE: u32 = 1 << 16 | 3;
const STREAM_RESOURCES: [u32; 2] = [4 << 16 | 3, 5 << 16 | 1];

/// An argument that describes an event.
pub trait Describes: Copy {
    fn describe<T>(
        self,
        thread: &mut Thread,
        domain: u32,
        then: impl FnOnce(&mut Thread, Event<'_>) -> T,
    ) -> T;
}

/// An argument that is only a name.
pub trait Name: Describes {
    fn text<'a>(self) -> Cow<'a, [u8]>;
}

impl Name for Narrow {
    fn text<'a>(self) -> Cow<'a, [u8]> {
        self.bytes().into()
    }
}

impl Name for Wide {
    fn text<'a>(self) -> Cow<'a, [u8]> {
        self.bytes(usize::MAX).into()
    }
}

/// A `const char*`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Narrow(pub *const c_char);

/// A `const wchar_t*`: UTF-32 on Linux.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wide(pub *const u32);

/// A pointer to `nvtxEventAttributes_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Extended(*const EventAttributes);

/// A domain handle, which is its id. One that we never issued stands for the default domain.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Domain(usize);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct EventAttributes {
    version: u16,
    size: u16,
    category: u32,
    color_type: u32,
    color: u32,
    payload_type: u32,
    payload_count: u32,
    payload: u64,
    message: Message,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Message {
    kind: u32,
    value: usize,
}

#[repr(C)]
pub struct ResourceAttributes {
    version: u16,
    size: u16,
    kind: u32,
    identifier: u64,
    message: Message,
}

/// A name that needs no work to be copied.
pub enum Plain {
    CString(*const c_char),
    Bytes(&'static [u8]),
}

impl Domain {
    pub const DEFAULT: Self = Self(0);

    #[inline(always)]
    pub fn id(self) -> u32 {
        if self.0 < Place::DOMAINS as usize { self.0 as u32 } else { 0 }
    }
}

impl Narrow {
    #[inline(always)]
    pub fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: NVTX passes null or a C string, which callers use only during the call.
        if self.0.is_null() { &[] } else { unsafe { CStr::from_ptr(self.0) }.to_bytes() }
    }
}

impl Wide {
    /// At most `limit` characters, as UTF-8.
    pub fn bytes(self, limit: usize) -> Vec<u8> {
        let limit = if self.0.is_null() { 0 } else { limit };
        // SAFETY: NVTX passes a string that ends in a zero, and reading stops there.
        let units = (0..limit)
            .map(|index| unsafe { self.0.add(index).read_unaligned() })
            .take_while(|&unit| unit != 0);
        units
            .map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect::<String>()
            .into()
    }
}

impl Message {
    #[inline(always)]
    fn bytes<'a>(self, thread: &mut Thread) -> Cow<'a, [u8]> {
        match self.kind {
            1 => Narrow(self.value as *const c_char).bytes().into(),
            2 => Wide(self.value as *const u32).bytes(usize::MAX).into(),
            3 => thread.registered(self.value).into(),
            _ => Cow::default(),
        }
    }
}

impl Describes for Narrow {
    #[inline(always)]
    fn describe<T>(self, thread: &mut Thread, _: u32, then: impl FnOnce(&mut Thread, Event<'_>) -> T) -> T {
        then(thread, Event { name: self.bytes(), attributes: None })
    }
}

impl Describes for Wide {
    fn describe<T>(self, thread: &mut Thread, _: u32, then: impl FnOnce(&mut Thread, Event<'_>) -> T) -> T {
        then(thread, Event { name: &self.bytes(usize::MAX), attributes: None })
    }
}

impl EventAttributes {
    #[inline(always)]
    fn attributes(&self) -> Option<(u32, Attributes)> {
        let low = self.payload as u32;
        let (kind, payload) = match self.payload_type {
            1 => (PayloadKind::Unsigned, self.payload),
            2 => (PayloadKind::Signed, self.payload),
            3 => (PayloadKind::Float, self.payload),
            4 => (PayloadKind::Unsigned, low.into()),
            5 => (PayloadKind::Signed, i64::from(low as i32) as u64),
            6 => (PayloadKind::Float, f64::from(f32::from_bits(low)).to_bits()),
            _ => (PayloadKind::None, 0),
        };
        let kinds = kind as u32 | if self.color_type == 1 { HAS_COLOR } else { 0 };
        let attributes = Attributes { category: self.category, color: self.color, payload };
        (kinds != 0 || self.category != 0).then_some((kinds, attributes))
    }
}

impl Extended {
    /// The event, if describing it needs no thread.
    #[inline(always)]
    pub fn plain(self) -> Option<(Plain, Option<(u32, Attributes)>)> {
        let given = self.given();
        if given.payload_type == EXTENDED_PAYLOAD {
            return None;
        }
        let name = match given.message.kind {
            1 => Plain::CString(given.message.value as *const c_char),
            3 => Plain::Bytes(strings::get_resident(given.message.value)?),
            _ => return None,
        };
        Some((name, given.attributes()))
    }

    #[inline(always)]
    fn given(self) -> EventAttributes {
        // SAFETY: NVTX passes null or a whole struct. Its `size` is not consulted, because programs
        // leave it zero and the struct has had one size since NVTX 2.
        unsafe { self.0.as_ref() }.copied().unwrap_or_default()
    }
}

impl Describes for Extended {
    #[inline(always)]
    fn describe<T>(
        self,
        thread: &mut Thread,
        domain: u32,
        then: impl FnOnce(&mut Thread, Event<'_>) -> T,
    ) -> T {
        let given = self.given();
        let name = given.message.bytes(thread);
        let event = Event { name: &name, attributes: given.attributes() };
        if given.payload_type == EXTENDED_PAYLOAD {
            let payloads = payload::Payloads(given.payload as *const _, given.payload_count as usize);
            return payloads.refine(thread, domain, event, then);
        }
        then(thread, event)
    }
}

#[inline(always)]
fn with_event<T>(
    fallback: T,
    domain: Domain,
    event: impl Describes,
    then: impl FnOnce(&mut Thread, u32, Event<'_>) -> T,
) -> T {
    let domain = domain.id();
    with_thread(fallback, |thread| {
        event.describe(thread, domain, |thread, event| then(thread, domain, event))
    })
}

#[inline(always)]
pub extern "C" fn push_in<E: Describes>(domain: Domain, event: E) -> c_int {
    with_event(NOT_TRACKED, domain, event, super::scope::push)
}

#[inline(always)]
pub extern "C" fn pop_in(domain: Domain) -> c_int {
    with_thread(NOT_TRACKED, |thread| super::scope::pop(thread, domain.id()))
}

pub extern "C" fn start_in<E: Describes>(domain: Domain, event: E) -> u64 {
    with_event(0, domain, event, super::scope::start)
}

pub extern "C" fn end_in(_: Domain, id: u64) {
    with_thread((), |thread| super::scope::end(thread, id));
}

pub extern "C" fn mark_in<E: Describes>(domain: Domain, event: E) {
    with_event((), domain, event, Thread::mark);
}

pub extern "C" fn name_category_in<E: Name>(domain: Domain, category: u32, name: E) {
    registry::registering((), |recorder, _| {
        registry::name_category(recorder, domain.id(), category, &name.text())
    });
}

pub extern "C" fn push<E: Describes>(event: E) -> c_int {
    push_in(Domain::DEFAULT, event)
}

pub extern "C" fn start<E: Describes>(event: E) -> u64 {
    start_in(Domain::DEFAULT, event)
}

pub extern "C" fn end(id: u64) {
    end_in(Domain::DEFAULT, id);
}

pub extern "C" fn mark<E: Describes>(event: E) {
    mark_in(Domain::DEFAULT, event);
}

pub extern "C" fn name_category<E: Name>(category: u32, name: E) {
    name_category_in(Domain::DEFAULT, category, name);
}

pub extern "C" fn create_domain<E: Name>(name: E) -> usize {
    registry::registering(0, |recorder, _| registry::create_domain(recorder, &name.text()) as usize)
}

pub extern "C" fn register_string<E: Name>(_: Domain, text: E) -> usize {
    registry::registering(0, |recorder, strings| registry::register_string(recorder, strings, &text.text()))
}

pub extern "C" fn name_thread<E: Describes>(id: u32, name: E) {
    with_event((), Domain::DEFAULT, name, |thread, _, event| set_thread_name(thread, id, event.name));
}

fn set_thread_name(thread: &Thread, mut id: u32, name: &[u8]) {
    // Programs often pass a truncated `pthread_self()` where the kernel's id belongs.
    // SAFETY: the call has no preconditions.
    if id == unsafe { libc::pthread_self() } as u32 {
        id = thread.id();
    }
    thread.recorder.fact(0, &ThreadName { thread: id.into() }, name);
}

pub extern "C" fn name_stream<E: Describes>(stream: *mut c_void, name: E) {
    // SAFETY: NVTX passes a live stream.
    with_event((), Domain::DEFAULT, name, |_, _, event| unsafe { record_stream_name(stream, event.name) });
}

/// Names a thread or a stream. Nothing else that NVTX calls a resource appears in a report.
pub extern "C" fn create_resource(_: Domain, attributes: Option<&ResourceAttributes>) -> usize {
    let Some(resource) = attributes else { return 0 };
    with_thread(0, |thread| {
        let name = resource.message.bytes(thread);
        if resource.kind == THREAD_RESOURCE || resource.kind == THREAD_RESOURCE + 1 {
            set_thread_name(thread, resource.identifier as u32, &name);
        } else if STREAM_RESOURCES.contains(&resource.kind) {
            // SAFETY: for these kinds the identifier is a live stream.
            unsafe { record_stream_name(resource.identifier as *mut c_void, &name) };
        }
        1
    })
}

/// Only CUPTI knows a stream's id, so this is set once CUDA is traced.
pub static STREAM_NAMER: OnceLock<unsafe fn(*mut c_void, &[u8])> = OnceLock::new();

/// # Safety
/// `stream` must be a live CUDA stream.
unsafe fn record_stream_name(stream: *mut c_void, name: &[u8]) {
    if let Some(namer) = STREAM_NAMER.get() {
        // SAFETY: the caller vouches for the stream.
        unsafe { namer(stream, name) };
    }
}
