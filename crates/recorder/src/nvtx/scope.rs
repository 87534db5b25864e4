//! Beginning and ending a range: in its thread's state, and in the [scope of launches](crate::launch_scope).

use warplight_core::patterns::OpenRange;

use super::thread::Thread;
use super::{Event, registry};
use crate::launch_scope::{self, is_kept};

fn range(domain: u32, name: &[u8]) -> OpenRange {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    OpenRange { domain: text(registry::domain_name(domain)), name: text(name) }
}

#[inline(always)]
pub fn push(thread: &mut Thread, domain: u32, event: Event<'_>) -> i32 {
    let depth = thread.push(domain, event);
    if is_kept() {
        launch_scope::push((domain, depth), range(domain, event.name));
    }
    depth
}

#[inline(always)]
pub fn pop(thread: &mut Thread, domain: u32) -> i32 {
    let depth = thread.pop(domain);
    if is_kept() {
        launch_scope::pop((domain, depth));
    }
    depth
}

pub fn start(thread: &mut Thread, domain: u32, event: Event<'_>) -> u64 {
    let id = thread.start(domain, event);
    if is_kept() {
        launch_scope::start(id, range(domain, event.name));
    }
    id
}

pub fn end(thread: &mut Thread, id: u64) {
    thread.finish(id);
    if is_kept() {
        launch_scope::end(id);
    }
}
