//! Domains and categories. They outlive a fork, so each new log gets them again.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::CauseId;
use warplight_log::records::{CategoryName, DomainName, Place};

use super::Shared;
use super::local::with_thread;
use super::strings::Recent;
use crate::list::List;
use crate::recorder::Recorder;
use crate::{guard, lock, process};

/// Later categories are named in this process's log, but not in its children's.
const INHERITED_CATEGORIES: usize = 4096;

/// A program that registers this many is making a new name at each step.
const MANY_STRINGS: u64 = 10_000;

static DOMAINS: List<(u32, Vec<u8>)> = List::new();
static CATEGORIES: List<(u32, u32, Vec<u8>)> = List::new();

/// Stands in for the recorder's own while there is none yet.
static EARLY: Mutex<Recent> = Mutex::new(Recent::EMPTY);

/// Runs `body` with the right to register. A library keeps the handles that it is given, so they must hold also
/// where the recorder starts only later.
pub fn registering<T: Copy>(fallback: T, body: impl FnOnce(Option<&Recorder>, &mut Recent) -> T) -> T {
    if process::started().is_none() && process::may_record_later() {
        let mut early = lock(&EARLY);
        if process::started().is_none() {
            return guard(fallback, || body(None, &mut early));
        }
    }
    with_thread(fallback, |thread| {
        body(Some(thread.recorder), &mut lock(&Shared::of(thread.recorder).registering))
    })
}

/// Nothing is registered early while `start` runs.
pub fn without_early_names<T>(start: impl FnOnce() -> T) -> T {
    let _early = lock(&EARLY);
    start()
}

/// The id of the domain of that name, which is the same through every copy of NVTX.
pub fn create_domain(recorder: Option<&Recorder>, name: &[u8]) -> u32 {
    if let Some((id, _)) = DOMAINS.iter().find(|(_, known)| known == name) {
        return *id;
    }
    let id = DOMAINS.len() as u32 + 1;
    if id == Place::DOMAINS {
        limit_reached(recorder, "over 4,095 domains; events of the rest are in the default domain");
        return 0;
    }
    DOMAINS.push((id, name.to_vec()));
    if name == warplight_core::collectives::NCCL_DOMAIN.as_bytes() {
        super::nccl::DOMAIN.store(id, Relaxed);
    }
    if let Some(recorder) = recorder {
        recorder.fact(id, &DomainName {}, name);
    }
    id
}

pub fn domain_name(domain: u32) -> &'static [u8] {
    DOMAINS.iter().find(|(id, _)| *id == domain).map_or(&[], |(_, name)| name)
}

pub fn name_category(recorder: Option<&Recorder>, domain: u32, category: u32, name: &[u8]) {
    let current = CATEGORIES.iter().find(|known| (known.0, known.1) == (domain, category));
    if current.is_none_or(|known| known.2 != name) {
        if CATEGORIES.len() < INHERITED_CATEGORIES {
            CATEGORIES.push((domain, category, name.to_vec()));
        }
        if let Some(recorder) = recorder {
            recorder.fact(domain, &CategoryName { category: category.into() }, name);
        }
    }
}

pub fn register_string(recorder: Option<&Recorder>, strings: &mut Recent, text: &[u8]) -> usize {
    let was_few = strings.stored < MANY_STRINGS;
    let handle = strings.register(text, recorder.map_or(Path::new(""), |recorder| &recorder.config.report));
    if let Some(recorder) = recorder
        && was_few
        && strings.stored == MANY_STRINGS
    {
        let latest = String::from_utf8_lossy(&text[..text.len().min(80)]);
        recorder.problem(
            CauseId::NvtxNamesGrow,
            format!("it registered 10,000 names, the last of them {latest:?}"),
        );
    }
    handle.unwrap_or_else(|| {
        limit_reached(recorder, "no memory for more registered strings; later ones are empty");
        0
    })
}

/// The name of an event whose handle leads to no string.
#[cold]
pub fn unknown_string(recorder: &Recorder, handle: usize) -> &'static [u8] {
    if !super::strings::is_forgotten(handle) {
        return b"";
    }
    limit_reached(Some(recorder), "a registered string was used after 12 MB of newer ones had replaced it");
    b"[forgotten name]"
}

pub fn log_inherited(recorder: &Recorder) {
    for (id, name) in DOMAINS.iter() {
        recorder.fact(*id, &DomainName {}, name);
    }
    for (domain, category, name) in CATEGORIES.iter().collect::<Vec<_>>().into_iter().rev() {
        recorder.fact(*domain, &CategoryName { category: (*category).into() }, name);
    }
}

pub fn limit_reached(recorder: Option<&Recorder>, what: &str) {
    static SAID: AtomicBool = AtomicBool::new(false);
    if let Some(recorder) = recorder
        && !SAID.swap(true, Relaxed)
    {
        recorder.problem(CauseId::NvtxLimit, what);
    }
}
