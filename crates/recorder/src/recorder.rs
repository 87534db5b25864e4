//! What the threads of one process share: the log, its facts, its clock and the job's windows.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use warplight_core::CauseId;
use warplight_core::config::Config;
use warplight_log::clock::{self, Ticker};
use warplight_log::format::Status;
use warplight_log::records::{Body, Problem, Windowed};
use warplight_log::{Log, Stream, Windows, tail};
use warplight_stacks::sampler::Control;
use warplight_stacks::tree::Facts;

use crate::destination::Destination;
use crate::lock;
use crate::ring::RingLogState;

/// The gap between clock readings doubles from the first of these to the second, about 0.1 s. An
/// event is then never further from a reading than the readings that give its rate are apart.
const READING_GAP_TICKS: (u64, u64) = (100_000, 250_000_000);

pub struct Recorder {
    pub ticker: Ticker,
    next_reading: AtomicU64,
    pub windows: Option<Windows>,
    pub config: &'static Config,
    pub log: Arc<Log>,
    /// Set if the log has a cap.
    pub ring: Option<RingLogState>,
    /// The launcher runs on this host, and sees the same files.
    pub has_launcher: bool,
    /// Where the log is, and the job's file of windows.
    pub folder: PathBuf,
    pub windows_file: Option<PathBuf>,
    /// Set while this process has a sampler of its own.
    pub sampler: OnceLock<&'static Control>,
    first_ticks: u64,
    logged_edges: AtomicU32,
    exited: AtomicBool,
    pub facts: Facts,
    /// Streams of threads that have ended, so that a million short threads need no million chunks.
    spare_streams: Mutex<Vec<Stream>>,
}

impl Recorder {
    pub fn start(config: &'static Config) -> Option<&'static Self> {
        let ticker = Ticker::choose();
        let first = ticker.reading();
        let Destination { log, folder, windows, windows_file, has_launcher } =
            Destination::open(config, ticker)?;
        let log = Arc::new(log);
        let recorder: &'static Self = Box::leak(Box::new(Self {
            ticker,
            next_reading: AtomicU64::new(0),
            windows,
            config,
            has_launcher,
            folder,
            windows_file,
            sampler: OnceLock::new(),
            first_ticks: first.ticks,
            // Whoever saves a window of a log with a cap knows its edges.
            logged_edges: AtomicU32::new(if log.is_capped() { u32::MAX } else { 0 }),
            exited: AtomicBool::new(false),
            facts: Arc::new(Mutex::new(Stream::new(log.clone()))),
            ring: RingLogState::new(&config.mode, &log, ticker, first),
            spare_streams: Mutex::default(),
            log,
        }));
        recorder.fact(0, &first, b"");
        recorder.read_clocks();
        if let Some(file) = config.windows.as_ref()
            && recorder.ring.is_none()
        {
            recorder.fact(0, &Windowed {}, file.file_name().unwrap_or_default().as_encoded_bytes());
        }

        Some(recorder)
    }

    pub fn fact<B: Body>(&self, aux: u32, body: &B, text: &[u8]) {
        if !self.ring.as_ref().is_some_and(|ring| ring.let_pass(aux, body, text)) {
            lock(&self.facts).append(aux, body, text);
        }
    }

    pub fn problem(&self, cause: CauseId, evidence: impl Display) {
        self.fact(0, &Problem {}, format!("{cause} {evidence}").as_bytes());
        self.log.flush();
    }

    pub fn take_stream(&self) -> Stream {
        lock(&self.spare_streams).pop().unwrap_or_else(|| Stream::new(self.log.clone()))
    }

    pub fn give_back(&self, stream: Stream) {
        lock(&self.spare_streams).push(stream);
    }

    /// Follows every stamped record. It keeps the clock readings fresh with no thread of our own.
    #[inline(always)]
    pub fn stamped(&self, ticks: u64) {
        if self.is_reading_due(ticks) {
            self.note_activity();
        }
    }

    #[inline(always)]
    pub fn is_reading_due(&self, ticks: u64) -> bool {
        ticks >= self.next_reading.load(Relaxed)
    }

    #[cold]
    fn note_activity(&self) {
        if self.ring.is_some() {
            self.log.set(Status::ActiveAt, clock::realtime() as u64);
        }
        self.read_clocks();
    }

    #[cold]
    fn read_clocks(&self) {
        if self.exited.load(Acquire) && !self.log.is_mapped() {
            // The process may end at any moment now, and the flusher with it.
            self.next_reading.store(0, Relaxed);
            return self.log.flush();
        }
        let reading = self.ticker.reading();
        let gap =
            reading.ticks.saturating_sub(self.first_ticks).clamp(READING_GAP_TICKS.0, READING_GAP_TICKS.1);
        self.next_reading.store(reading.ticks + gap, Relaxed);
        self.fact(0, &reading, b"");
    }

    /// The count of window edges, all of them in the log by now. It is odd while events are wanted.
    #[inline(always)]
    pub fn edges(&self) -> u32 {
        let Some(windows) = &self.windows else { return 1 };
        let edges = windows.edges();
        if edges > self.logged_edges.load(Acquire) {
            self.log_edges(windows, edges);
        }
        edges
    }

    #[cold]
    fn log_edges(&self, windows: &Windows, edges: u32) {
        let mut facts = lock(&self.facts);
        facts.append_edges(windows, self.logged_edges.load(Acquire)..edges);
        self.logged_edges.fetch_max(edges, Release);
    }

    /// Whether a session's window has closed, and its saving waits for this process to reach `status`.
    pub fn is_awaited(&self, status: Status) -> bool {
        self.windows.as_ref().filter(|windows| windows.unsaved_since().is_some()).is_some_and(|windows| {
            let edges = windows.edges();
            edges % 2 == 0
                && (1..=windows.edge(edges.saturating_sub(1))).contains(&self.log.get(status).cast_signed())
        })
    }

    /// Opens the job's window or joins it, if that is allowed.
    pub fn hold_window(&self) -> bool {
        let held = self.windows.as_ref().is_some_and(Windows::hold);
        self.log.add(Status::Holds, held.into());
        self.edges();
        held
    }

    /// `held` is false when this process ends what another began.
    pub fn release_window(&self, held: bool) {
        self.log.add(Status::Holds, u64::from(held).wrapping_neg());
        if let Some(windows) = &self.windows {
            windows.release();
        }
        self.edges();
    }

    /// Writes the end mark. Other threads and later exit handlers may still record after it.
    pub fn exit(&'static self) {
        if let Some(sampler) = self.sampler.get() {
            sampler.stop();
        }
        self.edges();
        if let Some(windows) = &self.windows {
            windows.forget(self.log.get(Status::Holds));
            self.log.set(Status::Holds, 0);
        }
        self.read_clocks();
        self.log.set(Status::ExitedAt, clock::realtime() as u64);
        self.exited.store(true, Release);
        self.read_clocks();
        self.log.remove_tail();
        if !self.log.is_mapped() && !self.has_launcher {
            tail::complete_all_logs();
        }
    }
}
