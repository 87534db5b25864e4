//! What warplight's exports say that their formats have no place for, so that reading one back gives the
//! same answers as the report that it was made from.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Device, Error, ExportFilter, Losses, Process, Result, Window};

/// The key in a JSON trace, and the name of the rows in a database's `META_DATA_EXPORT`.
pub const KEY: &str = "warplightNotes";
/// The notes are one JSON text. It comes in pieces, since importers limit the length of a string.
const PIECE_BYTES: usize = 1 << 18;

/// By the pids that the export gives. Times count from the export's origin.
#[derive(Default, Serialize, Deserialize)]
pub struct ExportNotes(pub BTreeMap<u32, ProcessNotes>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessNotes {
    pub host: String,
    /// Its own, where the export had to give it another.
    pub pid: u32,
    pub instance: Option<String>,
    pub rank: Option<u32>,
    /// Processes from different files have different parts, since a GPU's number holds only in one file.
    pub part: Option<String>,
    pub devices: Vec<Device>,
    /// How far its times were moved from its host's clock.
    pub shift_ns: i64,
    pub filter: Option<ExportFilter>,
    pub windows: Option<Vec<Window>>,
    pub partial_ranges: Vec<PartialRange>,
    pub losses: Losses,
}

/// A range that is not there in its whole length.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PartialRange {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub cut: bool,
    pub unfinished: bool,
}

impl ExportNotes {
    pub fn to_pieces(&self) -> Vec<String> {
        let text = serde_json::json!(self).to_string();
        let mut pieces = Vec::new();
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            pieces.push(piece.to_owned());
            rest = after;
        }
        pieces
    }

    /// Reads the joined pieces of the file at `path`.
    pub(crate) fn parse(text: &[u8], path: &Path) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(text).map_err(|error| Error::damaged(path, format!("its `{KEY}`: {error}")))
    }
}

impl ProcessNotes {
    /// Gives an imported process what the notes say of it, and returns its partial ranges by their start
    /// and length. All times then count from the epoch.
    pub(crate) fn restore(self, process: &mut Process, origin_ns: i64) -> BTreeMap<(i64, i64), PartialRange> {
        process.host = self.host;
        process.pid = self.pid;
        process.instance = self.instance;
        process.rank = self.rank;
        process.merged_part = self.part;
        process.devices = self.devices;
        process.export_shift_ns = Some(self.shift_ns);
        process.export_filter = self.filter;
        process.windows = self.windows;
        process.losses = self.losses;
        process.shift(origin_ns);
        let key = |range: &PartialRange| (range.start_ns.saturating_add(origin_ns), range.duration_ns);
        self.partial_ranges.into_iter().map(|range| (key(&range), range)).collect()
    }
}
