//! A sampler's log, and its part in capture windows.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use warplight_core::Identity;
use warplight_core::config::Config;
use warplight_core::tables::{Row, Texts};

use crate::clock::{self, Ticker};
use crate::format::Status;
use crate::records::{Body, Windowed};
use crate::{Cap, Log, SAMPLER_EXTENSION, Stream, Windows};

/// How often it is flushed. `snapshot` waits for that, so it is sooner under a cap.
const FLUSH_NS: i64 = 1_000_000_000;
const CAPPED_FLUSH_NS: i64 = 250_000_000;

pub struct SamplerLog {
    pub facts: Arc<Mutex<Stream>>,
    log: Arc<Log>,
    path: PathBuf,
    /// Under a cap, the stream for the facts that keep coming.
    passing: Option<Stream>,
    rows: Stream,
    is_empty: bool,
    windows: Option<Windows>,
    edges: u32,
    next_flush: i64,
}

impl SamplerLog {
    /// Starts a log in the folder `raw`. `windows` is the job's file of those.
    pub fn create(config: &Config, raw: &Path, windows: Option<&Path>) -> io::Result<Self> {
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
        Ok(Self {
            facts: Arc::new(Mutex::new(facts)),
            path: raw.join(identity.id()).with_extension(SAMPLER_EXTENSION),
            passing: log.is_capped().then(|| Stream::new(log.clone())),
            rows: Stream::new(log.clone()),
            is_empty: true,
            windows: opened,
            edges: 0,
            next_flush: identity.began_ns + CAPPED_FLUSH_NS,
            log,
        })
    }

    pub fn fact<B: Body>(&self, aux: u32, body: &B, text: &[u8]) {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner).append(aux, body, text);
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
            self.facts.lock().unwrap_or_else(PoisonError::into_inner).append_edges(windows, before..edges);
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

    /// Whoever copies the log waits until it is complete up to the moment that they want.
    pub fn flush(&mut self, now: i64, complete_up_to: i64) {
        let reading = Ticker::Monotonic.reading();
        match &mut self.passing {
            Some(passing) => passing.append(0, &reading, b""),
            None => self.fact(0, &reading, b""),
        }
        self.log.set(Status::ActiveAt, now as u64);
        self.log.set(Status::SampledUpTo, complete_up_to as u64);
        self.log.flush();
        self.next_flush = now + if self.log.is_capped() { CAPPED_FLUSH_NS } else { FLUSH_NS };
    }

    /// Nothing is written after the end mark, so the log can be converted while its writer lives.
    pub fn close(self, has_problems: bool) {
        self.log.set(Status::ExitedAt, clock::realtime() as u64);
        self.log.flush();
        self.log.remove_tail();
        if self.is_empty && !has_problems {
            let _ = fs::remove_file(&self.path);
        }
    }
}
