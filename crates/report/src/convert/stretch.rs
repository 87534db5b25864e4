//! The stretch of time that a log with a cap stands for.

use std::path::Path;
use std::sync::Arc;

use tempfile::TempPath;
use warplight_core::CauseId;
use warplight_log::format::Status;
use warplight_log::records::{WholeRange, WindowCalls};
use warplight_log::{Excerpt, LogReader};

use super::timeline::Timeline;
use super::windows::{NOISE_NS, Windows};
use crate::{Error, Result};

/// The part of a capped log that counts, on the timeline.
#[derive(Clone, Copy)]
pub struct Stretch {
    from: i64,
    pub until: Option<i64>,
    /// Set if it is this window of a session.
    pub window: Option<u32>,
}

impl Stretch {
    /// `None` if the log holds all that its process did.
    pub fn of(reader: &LogReader, timeline: &Timeline) -> Option<Self> {
        let (from, until) = (reader.wanted_since(), reader.status(Status::Until).cast_signed());
        let until = Some(until).filter(|&until| until != 0 && until != i64::MAX);
        let stretch = Self {
            from: timeline.realtime(from),
            until: until.map(|until| timeline.realtime(until)),
            window: reader.status(Status::Window).checked_sub(1).map(|window| window as u32),
        };
        (reader.is_capped() && (until.is_some() || from > reader.preamble().identity.began_ns))
            .then_some(stretch)
    }

    pub fn windows(&self, calls: &[WindowCalls], calls_may_be_missing: bool) -> Windows {
        let edges: Vec<i64> = [self.from].into_iter().chain(self.until).collect();
        let own = calls.iter().filter(|calls| Some(calls.window) == self.window.map(u64::from));
        let own: Vec<WindowCalls> = own.map(|calls| WindowCalls { window: 0, ..*calls }).collect();
        Windows::new(&edges, &own, calls_may_be_missing)
    }

    #[inline]
    pub fn holds(&self, time: i64) -> bool {
        time >= self.from && self.until.is_none_or(|until| time <= until)
    }
}

/// When a range began, on the timeline, or `None` if that was after the stretch.
pub fn beginning(range: &WholeRange, timeline: &Timeline, stretch: Option<Stretch>) -> Option<i64> {
    if range.edges % 2 == 1 {
        return Some(timeline.ticks(range.began));
    }
    // Its time is rough, but the count of edges says exactly on which side of a window it lies.
    let rough = timeline.realtime(range.began.cast_signed());
    match stretch {
        Some(Stretch { window: Some(window), from, .. }) => {
            ((range.edges & !WholeRange::UNFINISHED) / 2 <= window).then(|| rough.min(from - 2 * NOISE_NS))
        }
        _ => Some(rough),
    }
}

/// A copy of a capped log that will not change between two readings.
pub fn hold_still(reader: &mut LogReader, path: &Path) -> Result<Arc<TempPath>> {
    let folder = std::env::temp_dir();
    let file = tempfile::Builder::new().prefix("warplight-").tempfile().map_err(Error::write(&folder))?;
    let all = Excerpt { from: reader.wanted_since(), until: i64::MAX, ..Excerpt::default() };
    all.copy(reader, file.as_file()).map_err(|error| match crate::cause_of_write(&error) {
        CauseId::ReportUnwritable => Error::read(path)(error),
        _ => Error::write(&folder)(error),
    })?;
    Ok(Arc::new(file.into_temp_path()))
}
