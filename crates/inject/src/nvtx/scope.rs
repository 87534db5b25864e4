//! The ranges that are open around a launch, for `kernels --nvtx-include`. Nothing is kept without it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::patterns::{OpenRange, RangeFilter};
use warplight_counters::Request;

use super::thread::Thread;
use super::{Event, registry};
use crate::list::List;
use crate::{cuda, lock};

/// A program that never ends its ranges cannot make us grow. Those beyond this many match nothing.
const MOST: usize = 4096;

/// The request has been seen to name no range.
static UNWANTED: AtomicBool = AtomicBool::new(false);
/// By pid, since a forked child may find its parent's locked.
static STARTED: List<(u32, Mutex<Started>)> = List::new();

/// By range id.
type Started = BTreeMap<u64, OpenRange>;
/// A domain, and a depth there.
type Level = (u32, i32);

thread_local! {
    /// Outermost first, each with its domain and its depth there.
    static PUSHED: RefCell<(Vec<Level>, Vec<OpenRange>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

#[inline(always)]
fn is_kept() -> bool {
    !UNWANTED.load(Relaxed) && look_at_request()
}

#[cold]
fn look_at_request() -> bool {
    let kept =
        cuda::request().is_some_and(|request| !request.inside.is_empty() || !request.outside.is_empty());
    UNWANTED.store(!kept, Relaxed);
    kept
}

fn with_started<T>(body: impl FnOnce(&mut Started) -> T) -> T {
    let pid = std::process::id();
    // Two threads may both add one, so the oldest counts.
    let find = || STARTED.iter().filter(|(owner, _)| *owner == pid).last();
    let (_, started) = find().unwrap_or_else(|| {
        let added = STARTED.push((pid, Mutex::default()));
        find().unwrap_or(added)
    });
    body(&mut lock(started))
}

fn range(domain: u32, name: &[u8]) -> OpenRange {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    OpenRange { domain: text(registry::domain_name(domain)), name: text(name) }
}

#[inline(always)]
pub fn push(thread: &mut Thread, domain: u32, event: Event<'_>) -> i32 {
    let depth = thread.push(domain, event);
    if is_kept() {
        let _ = PUSHED.try_with(|pushed| {
            let (places, ranges) = &mut *pushed.borrow_mut();
            if ranges.len() < MOST {
                places.push((domain, depth));
                ranges.push(range(domain, event.name));
            }
        });
    }
    depth
}

#[inline(always)]
pub fn pop(thread: &mut Thread, domain: u32) -> i32 {
    let depth = thread.pop(domain);
    if is_kept() {
        let _ = PUSHED.try_with(|pushed| {
            let (places, ranges) = &mut *pushed.borrow_mut();
            if let Some(index) = places.iter().rposition(|&place| place == (domain, depth)) {
                places.remove(index);
                ranges.remove(index);
            }
        });
    }
    depth
}

pub fn start(thread: &mut Thread, domain: u32, event: Event<'_>) -> u64 {
    let id = thread.start(domain, event);
    if is_kept() {
        with_started(|started| (started.len() < MOST).then(|| started.insert(id, range(domain, event.name))));
    }
    id
}

pub fn end(thread: &mut Thread, id: u64) {
    thread.finish(id);
    if is_kept() {
        with_started(|started| started.remove(&id));
    }
}

/// Whether the request wants a launch that this thread makes now.
pub fn admits(request: &Request) -> bool {
    let judge = |pushed: &[OpenRange]| {
        with_started(|started| {
            let matches = |filter: &RangeFilter| filter.matches(pushed, started.values());
            (request.inside.is_empty() || request.inside.iter().any(matches))
                && !request.outside.iter().any(matches)
        })
    };
    !is_kept() || PUSHED.try_with(|pushed| judge(&pushed.borrow().1)).unwrap_or_else(|_| judge(&[]))
}
