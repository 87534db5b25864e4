//! The JSON files of a report: one for each process image, each sampler and each launcher.
//!
//! Readers ignore keys that they do not know and default those that are missing, so keys can be added.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use warplight_core::tables::Row;
use warplight_core::{CauseId, RankSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub format_version: u32,
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub parent_pid: u32,
    /// Tells it from other processes with its host and pid. Unlike `id`, it is the same in every snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    pub rank: Option<u32>,
    /// The program's name alone. Arguments can hold secrets.
    pub command: String,
    /// The file that it was read from, if another profiler recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<String>,
    /// Set if that file was merged from several, each with GPUs of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_part: Option<String>,
    /// Set if that file is an export of warplight's: how far it moved the times from the host's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export_shift_ns: Option<i64>,
    /// Set if that file is a filtered export of warplight's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export_filter: Option<ExportFilter>,
    pub began_ns: i64,
    /// The last moment at which it is known to have been recording.
    pub ended_ns: i64,
    pub ending: Ending,
    /// Known only if a launcher was its parent.
    pub exit: Option<Exit>,
    /// Set when events after this time may be missing.
    pub complete_up_to_ns: Option<i64>,
    pub mapped_log: bool,
    pub clocks: Clocks,
    /// Set if the process started CUDA.
    pub cuda: Option<Cuda>,
    pub devices: Vec<Device>,
    pub threads: Vec<Named>,
    pub streams: Vec<Named>,
    /// Set if only these stretches were recorded.
    pub windows: Option<Vec<Window>>,
    pub unfinished_ranges: u64,
    pub losses: Losses,
    pub problems: Vec<Problem>,
    /// Those that cost only stacks or samples.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack_problems: Vec<Problem>,
    /// Set if this describes a sampler, and no process of the job. Its ids are those of the process that it ran in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampler: Option<Sampler>,
    pub tables: BTreeMap<String, Stored>,
    /// By table, the CRC-32 of each part's file. Older reports have none.
    pub checksums: BTreeMap<String, Vec<u32>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampler {
    /// The samples a second that it aimed at.
    pub frequency: u32,
    /// How many cores it was allowed to run on.
    pub cores: u32,
    /// It ran in a process of the job, and not in the launcher.
    pub in_process: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    /// Through `exit`, with its handlers.
    Exited,
    /// By a signal, `_exit` or `exec`.
    Cut,
    Running,
    /// It left no end mark, and is out of sight: on another host, or in another PID namespace.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or_else(|| Self::Signal(status.signal().unwrap_or(0)), Self::Code)
    }
}

/// What follows the program's name in a sentence.
impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM";
        match *self {
            Self::Code(code) => write!(out, "exited with {code}"),
            Self::Signal(number) => match SIGNALS.split(' ').zip(1..).find(|(_, known)| *known == number) {
                Some((name, _)) => write!(out, "was killed by SIG{name}"),
                None => write!(out, "was killed by signal {number}"),
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clocks {
    /// `cycle-counter` or `monotonic`.
    pub nvtx_source: String,
    /// CUPTI's clock minus real time, when first read. It has been taken out of the tables.
    pub cupti_offset_ns: Option<i64>,
    /// Jumps of the system's clock during the run. They have been taken out of the tables.
    pub steps_ns: Vec<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cuda {
    /// The driver's CUDA version, such as 12040.
    pub driver_version: Option<u32>,
    /// How long `cuInit` took. Unset if it was not seen to succeed.
    pub cuinit_ns: Option<i64>,
    pub cupti_version: Option<u32>,
    pub cupti_path: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub id: u32,
    pub name: String,
    pub uuid: String,
    pub compute_capability: [u32; 2],
    pub memory_bytes: u64,
    pub memory_bandwidth_kb_per_s: u64,
    pub l2_bytes: u32,
    pub clock_khz: u32,
    pub sms: u32,
    pub warp_size: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub shared_bytes_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_block: u32,
    pub registers_per_block: u32,
    pub threads_per_block: u32,
}

impl Device {
    /// The reverse of [`gpu_uuid`].
    pub fn uuid_number(&self) -> Option<u128> {
        u128::from_str_radix(&self.uuid.strip_prefix("GPU-")?.replace('-', ""), 16).ok()
    }
}

/// As `nvidia-smi` writes it.
pub fn gpu_uuid(number: u128) -> String {
    let hex = format!("{number:032x}");
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Named {
    pub id: u32,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    pub start_ns: i64,
    /// Unset if it was open to the end.
    pub end_ns: Option<i64>,
}

impl Window {
    /// The windows between edges that open and close by turns.
    pub fn between(edges: &[i64]) -> Vec<Self> {
        edges.chunks(2).map(|pair| Self { start_ns: pair[0], end_ns: pair.get(1).copied() }).collect()
    }
}

macro_rules! losses {
    ($($field:ident: $what:literal,)*) => {
        /// Counts of what a process's tables lack.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Losses {
            $(#[doc = $what] pub $field: u64,)*
        }

        impl Losses {
            /// Each count, with what it counts in words.
            pub fn described(&self) -> Vec<(u64, &'static str)> {
                vec![$((self.$field, $what)),*]
            }

            pub fn add(&mut self, more: &Self) {
                $(self.$field = self.$field.saturating_add(more.$field);)*
            }
        }
    };
}

losses! {
    log_dropped: "records dropped for lack of room in the log",
    cupti_dropped: "records dropped by CUPTI",
    zero_time: "GPU records with no times (unfinished at exit, or CUPTI ran out of GPU memory)",
    inverted_time: "records that ended before they started",
    impossible_time: "records left out for their impossible times",
    unread_buffers: "CUPTI buffers that ended in an unreadable record",
    abandoned_calls: "abandoned calls into warplight (made from a signal handler, or a fault of ours)",
    unmatched_ends: "NVTX pops or ends with no push or start",
    cut_names: "names cut to 64 KiB",
    bad_payloads: "payloads of NCCL that were too short to read",
    not_imported: "events left out of the import (of an unknown kind, or without times)",
}

/// Something that went wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub id: CauseId,
    pub detail: String,
}

impl Problem {
    pub fn new(id: CauseId, detail: impl ToString) -> Self {
        Self { id, detail: detail.to_string() }
    }
}

/// A process's share of a table. It has no parts while it is read from its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    pub rows: u64,
    pub parts: u32,
}

impl Process {
    pub fn has_gpu_work(&self) -> bool {
        let mut rows = 0;
        warplight_core::for_each_gpu_table!(Work => { rows += self.stored::<Work>().rows });
        rows > 0
    }

    pub fn stored<R: Row>(&self) -> Stored {
        self.tables.get(R::TABLE.name).copied().unwrap_or_default()
    }

    pub fn device(&self, id: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == id)
    }

    pub(crate) fn shift(&mut self, by_ns: i64) {
        let times = [&mut self.began_ns, &mut self.ended_ns].into_iter().chain(&mut self.complete_up_to_ns);
        let of_filter = self.export_filter.iter_mut().flat_map(ExportFilter::times_mut);
        shift(times.chain(of_filter), &mut self.windows, by_ns);
    }
}

/// What a launcher saw of its job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub format_version: u32,
    pub warplight_version: String,
    pub id: String,
    pub host: String,
    pub command: String,
    /// The command started a container, and the recorder was carried into it.
    pub container: bool,
    /// The pid of the command.
    pub pid: u32,
    pub began_ns: i64,
    pub ended_ns: i64,
    pub exit: Option<Exit>,
    /// Set if the launcher ended the command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<EndedBy>,
    /// How many ended processes a flight recorder removed, with their logs.
    pub removed_processes: u64,
    /// `cuda`, `nvtx`, both or neither.
    pub traced: Vec<String>,
    pub windows: Option<Vec<Window>>,
    pub problems: Vec<Problem>,
    /// The id of the [job](crate::job::Job) that the launcher was a rank of, and which rank.
    pub job: Option<String>,
    pub rank: Option<u32>,
    /// The list given to `--ranks`.
    pub chosen_ranks: Option<String>,
    /// The kernel's bound on its wall clock's error. Unset if nothing synchronises that clock.
    pub clock_error_ns: Option<i64>,
    /// Each rank works these out for itself, so that the job's summary need not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Busy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndedBy {
    Duration,
    CaptureRange,
}

impl Run {
    /// Whether `--ranks` leaves this launcher's rank out.
    pub fn is_left_out(&self) -> bool {
        let chosen = self.chosen_ranks.as_ref().and_then(|list| list.parse::<RankSet>().ok());
        self.rank.zip(chosen).is_some_and(|(rank, chosen)| !chosen.contains(rank))
    }

    pub fn traces(&self, lane: &str) -> bool {
        self.traced.iter().any(|traced| traced == lane)
    }

    pub(crate) fn shift(&mut self, by_ns: i64) {
        shift([&mut self.began_ns, &mut self.ended_ns].into_iter(), &mut self.windows, by_ns);
    }
}

/// How long one rank kept a GPU busy, from its first work to its last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Busy {
    pub device: u32,
    pub busy_ns: i64,
    pub span_ns: i64,
}

fn shift<'a>(times: impl Iterator<Item = &'a mut i64>, windows: &'a mut Option<Vec<Window>>, by_ns: i64) {
    let edges = windows.iter_mut().flatten().flat_map(|it| it.end_ns.iter_mut().chain([&mut it.start_ns]));
    times.chain(edges).for_each(|time| *time = time.saturating_add(by_ns));
}

/// How an export was filtered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportFilter {
    /// Such as `--range forward --device 1`.
    pub flags: String,
    pub by_range: bool,
    /// It kept only some events of the process, by their time, range or GPU.
    pub drops_events: bool,
    /// When the launches that had no record of their work were made. The filter left out that of any others.
    pub without_record: Vec<i64>,
    /// A device, a start and an end for each stretch that was neither busy nor idle: the GPU did other
    /// work, or the CPU was outside the ranges.
    pub left_out: Vec<(u32, i64, i64)>,
}

impl ExportFilter {
    pub fn times_mut(&mut self) -> impl Iterator<Item = &mut i64> {
        self.left_out.iter_mut().flat_map(|(_, start, end)| [start, end]).chain(&mut self.without_record)
    }
}
