//! The ranges that are open around a launch, for `kernels --nvtx-include`. Nothing is kept without it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::patterns::{OpenRange, RangeFilter};
use warplight_counters::Request;

use crate::list::{List, PerOwner};
use crate::{lock, process};

/// A program that never ends its ranges cannot make us grow. Those beyond this many match nothing.
const MOST: usize = 4096;

/// The request has been seen to name no range.
static UNWANTED: AtomicBool = AtomicBool::new(false);
/// By pid, since a forked child may find its parent's locked.
static STARTED: PerOwner<Mutex<Started>> = PerOwner::new();

/// By range id.
type Started = BTreeMap<u64, OpenRange>;
/// A domain, and a depth there.
type Level = (u32, i32);

thread_local! {
    /// Outermost first, each with its domain and its depth there.
    static PUSHED: RefCell<(Vec<Level>, Vec<OpenRange>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

#[inline(always)]
pub fn is_kept() -> bool {
    !UNWANTED.load(Relaxed) && look_at_request()
}

#[cold]
fn look_at_request() -> bool {
    let kept = request().is_some_and(|request| !request.inside.is_empty() || !request.outside.is_empty());
    UNWANTED.store(!kept, Relaxed);
    kept
}

/// `None` unless this is a job of `warplight kernels`.
pub fn request() -> Option<&'static Request> {
    static READ: List<Option<Request>> = List::new();
    let read = || READ.push(process::config().and_then(|config| Request::decode(config.counters.as_ref()?)));
    READ.iter().next().unwrap_or_else(read).as_ref()
}

fn with_started<T>(body: impl FnOnce(&mut Started) -> T) -> T {
    body(&mut lock(STARTED.get(std::process::id() as usize, Mutex::default)))
}

pub fn push(level: Level, range: OpenRange) {
    let _ = PUSHED.try_with(|pushed| {
        let (levels, ranges) = &mut *pushed.borrow_mut();
        if ranges.len() < MOST {
            levels.push(level);
            ranges.push(range);
        }
    });
}

pub fn pop(level: Level) {
    let _ = PUSHED.try_with(|pushed| {
        let (levels, ranges) = &mut *pushed.borrow_mut();
        if let Some(index) = levels.iter().rposition(|&known| known == level) {
            levels.remove(index);
            ranges.remove(index);
        }
    });
}

pub fn start(id: u64, range: OpenRange) {
    with_started(|started| {
        if started.len() < MOST {
            started.insert(id, range);
        }
    });
}

pub fn end(id: u64) {
    with_started(|started| started.remove(&id));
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
