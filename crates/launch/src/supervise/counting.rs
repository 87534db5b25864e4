//! Telling the user how a process is getting on with a GPU's counters. Our library prints nothing itself.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use warplight_core::text::counted;
use warplight_counters::Waiting;
use warplight_log::format::Status;
use warplight_log::{LogReader, clock};

/// Two runs that share a GPU wait for each other at every kernel, which is not news.
const QUIET: Duration = Duration::from_secs(1);
const LEAST_GAP: Duration = Duration::from_secs(1);
const REPEAT: Duration = Duration::from_secs(15);

/// Says a wait's state when it changes, and now and then while it lasts.
#[derive(Default)]
pub struct Announcer(Option<(Waiting, Instant)>);

impl Announcer {
    pub fn tell(&mut self, gpu: impl std::fmt::Display, waiting: Waiting, waited: Duration) {
        let gap = |last| if last == waiting { REPEAT } else { LEAST_GAP };
        if self.0.is_some_and(|(last, at)| at.elapsed() < gap(last)) {
            return;
        }
        self.0 = Some((waiting, Instant::now()));
        let why = match waiting {
            Waiting::Behind(ahead) => format!("place {} in the queue, {ahead} ahead", ahead + 1),
            Waiting::ForeignLock(pid) => format!(
                "a foreign lock{} stalls the queue; `warplight queue --status` names its file",
                if pid == 0 { String::new() } else { format!(" of pid {pid}") }
            ),
            Waiting::Busy => "hardware busy: a tool outside the queue, such as DCGM or another profiler, has them; retrying".into(),
        };
        log::info!("waited {} s for the counters of {gpu}: {why}", waited.as_secs());
    }
}

/// What the user has been told about a job's counters.
#[derive(Default)]
pub struct Counting {
    /// By pid, the count of launches that was last told, and when.
    told: BTreeMap<u32, (u64, Instant)>,
    announcer: Announcer,
    /// Of many ranks that wait, one is followed for as long as it does. This is its pid, and when it was seen.
    followed: Option<(u32, Instant)>,
}

impl Counting {
    /// The launcher calls it for the log of each live process, a few times a second.
    pub fn look(&mut self, log: &LogReader) {
        self.look_at_count(log);
        self.look_at_wait(log);
    }

    /// Replay makes a job many times slower, and with no word that looks like a hang.
    fn look_at_count(&mut self, log: &LogReader) {
        let count = log.status(Status::Counted);
        if count == 0 {
            return;
        }
        let pid = log.identity().pid;
        let has_been_quiet = self.told.values().all(|(_, at)| at.elapsed() >= REPEAT);
        if self.told.entry(pid).or_insert((count, Instant::now())).0 < count && has_been_quiet {
            self.told.insert(pid, (count, Instant::now()));
            let launches = counted(count, "launch", "launches");
            log::info!("pid {pid} has counted {launches} so far; `-c N` and `-k NAME` select fewer");
        }
    }

    fn look_at_wait(&mut self, log: &LogReader) {
        let Some((waiting, device)) = Waiting::from_word(log.status(Status::WaitingFor)) else { return };
        let Some(since) = log.time(Status::WaitingSince) else { return };
        let waited = Duration::from_nanos(clock::realtime().saturating_sub(since).try_into().unwrap_or(0));
        let pid = log.identity().pid;
        if waited >= QUIET && self.followed.is_none_or(|(other, seen)| other == pid || seen.elapsed() > QUIET)
        {
            self.followed = Some((pid, Instant::now()));
            self.announcer.tell(format_args!("GPU {device} (pid {pid})"), waiting, waited);
        }
    }
}
