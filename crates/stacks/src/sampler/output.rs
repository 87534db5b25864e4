//! A sampler's log, and its part in capture windows.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use warplight_core::Identity;
use warplight_core::config::Config;
use warplight_core::tables::{Row, Texts};
use warplight_log::clock::{self, Ticker};
use warplight_log::format::Status;
use warplight_log::records::{self, Windowed};
use warplight_log::{Cap, Log, SAMPLER_EXTENSION, Stream, Windows};

use crate::tree::{Facts, Tree, lock};

/// How often unchanged threads get a row. `snapshot` waits for that, so it is sooner under a cap.
const FLUSH_NS: i64 = 1_000_000_000;
const CAPPED_FLUSH_NS: i64 = 250_000_000;

pub struct Output {
    pub tree: Tree,
    log: Arc<Log>,
    path: PathBuf,
    facts: Facts,
    /// Under a cap, the stream for the facts that keep coming.
    passing: Option<Stream>,
    rows: Stream,
    is_empty: bool,
    windows: Option<Windows>,
    edges: u32,
    next_flush: i64,
}

impl Output {
    pub fn create(
        config: &Config,
        raw: &Path,
        windows: Option<&Path>,
        frequency: u32,
        is_inside: bool,
        logs_symbols: bool,
    ) -> io::Result<Self> {
        let identity = Identity::of_this_process();
        let (cap, opened) = (Cap::of(&config.mode, windows)?, windows.map(Windows::open).transpose()?);
        let log = Log::create_with_extension(
            raw,
            SAMPLER_EXTENSION,
            identity,
            Ticker::Monotonic,
            &config.storage,
            cap,
        )?;
        let log = Arc::new(log);
        let mut facts = Stream::new(log.clone());
        let cores = rustix::thread::sched_getaffinity(None).map_or(0, |cores| cores.count());
        facts.append(is_inside.into(), &records::Sampler { frequency, cores }, b"");
        // Two readings give the clock its rate.
        for _ in 0..2 {
            facts.append(0, &Ticker::Monotonic.reading(), b"");
        }
        if let Some(name) = windows.and_then(Path::file_name)
            && !log.is_capped()
        {
            facts.append(0, &Windowed {}, name.as_encoded_bytes());
        }
        log.set(Status::SampledUpTo, identity.began_ns as u64);
        log.flush();
        let facts = Arc::new(Mutex::new(facts));
        Ok(Self {
            tree: Tree::new(facts.clone(), &config.mode, logs_symbols),
            path: raw.join(identity.id()).with_extension(SAMPLER_EXTENSION),
            facts,
            passing: log.is_capped().then(|| Stream::new(log.clone())),
            rows: Stream::new(log.clone()),
            is_empty: true,
            windows: opened,
            edges: 0,
            next_flush: identity.began_ns + CAPPED_FLUSH_NS,
            log,
        })
    }

    pub fn has_windows(&self) -> bool {
        self.windows.is_some()
    }

    pub fn is_in_window(&self) -> bool {
        self.windows.is_none() || self.edges % 2 == 1
    }

    /// Says whether a window has opened or closed since the last call.
    pub fn follow_windows(&mut self) -> bool {
        let Some(windows) = &self.windows else { return false };
        let (before, edges) = (self.edges, windows.edges());
        if edges != before && !self.log.is_capped() {
            lock(&self.facts).append_edges(windows, before..edges);
        }
        self.edges = edges;
        edges != before
    }

    pub fn append<R: Row>(&mut self, row: R, texts: &Texts) {
        self.is_empty = false;
        self.rows.append_real_time_row(row, texts);
    }

    pub fn is_flush_due(&self, now: i64) -> bool {
        now >= self.next_flush
    }

    /// Call it once every sample from before `now` has been appended.
    pub fn flush(&mut self, now: i64) {
        self.tree.take_unnamed().log(&self.facts);
        let reading = Ticker::Monotonic.reading();
        match &mut self.passing {
            Some(passing) => passing.append(0, &reading, b""),
            None => lock(&self.facts).append(0, &reading, b""),
        }
        self.log.set(Status::ActiveAt, now as u64);
        self.log.set(Status::SampledUpTo, now as u64);
        self.log.flush();
        self.next_flush = now + if self.log.is_capped() { CAPPED_FLUSH_NS } else { FLUSH_NS };
    }

    /// Nothing is written after the end mark, so the log can be converted while its writer lives.
    pub fn close(self) {
        self.log.set(Status::ExitedAt, clock::realtime() as u64);
        self.log.flush();
        self.log.remove_tail();
        if self.is_empty && !self.tree.has_problems() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
