//! The flags of `kernels`. They follow the conventions that users' scripts already use.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use warplight_core::patterns::{NameBase, Pattern, RangeFilter};
use warplight_core::units::parse_duration;
use warplight_counters::Request;
use warplight_counters::sets::{self, SECTIONS, Section, Set};
use warplight_launch::pattern;
use warplight_output::kernels::Page;

use crate::foreign::{Counters, Ignored};

const WHAT: &str = "Which metrics";
const WHICH: &str = "Which launches";
const OUTPUT: &str = "Output";
const LISTS: &str = "Lists, which need no GPU";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Write NAME.warplight. NAME takes the patterns of `profile -o`
    #[arg(short, long, alias = "export", value_name = "NAME", default_value = pattern::DEFAULT)]
    pub output: OsString,
    /// Replace an existing report of that name, and whatever --log-file names
    #[arg(short, long)]
    pub force_overwrite: bool,
    /// Show a report, or the kernels of any timeline, and run nothing
    #[arg(short, long, value_name = "INPUT", conflicts_with = "command")]
    pub import: Option<PathBuf>,
    /// Exit with 125 unless every selected launch got its counters
    #[arg(long, value_name = "counters", ignore_case = true, value_parser = ["counters"], hide_possible_values = true)]
    pub require: Option<String>,
    /// The longest wait for a turn on a GPU's counters. After it, kernels are traced instead
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub queue_timeout: Option<Duration>,
    /// The CUPTI library to use, in place of a search
    #[arg(long, value_name = "FILE", env = "WARPLIGHT_CUPTI", value_parser = clap::value_parser!(OsString))]
    pub cupti: Option<OsString>,

    /// basic, detailed or full [default: basic]
    #[arg(long, value_parser = set, help_heading = WHAT)]
    pub set: Option<Set>,
    /// A part of a set, as --list-sections names it. It may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = section, help_heading = WHAT)]
    pub section: Vec<&'static Section>,
    /// Metrics as --list-metrics names them
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = WHAT)]
    pub metrics: Vec<String>,

    /// With kernel, replay even where other GPUs or processes may write into the GPU's memory, which it would undo
    #[arg(long, value_name = "kernel", help_heading = WHAT)]
    replay_mode: Option<String>,

    /// Only kernels of this name. It may be repeated
    #[arg(short, long, value_name = "NAME|regex:RE", value_parser = Pattern::new, help_heading = WHICH)]
    kernel_name: Vec<Pattern>,
    /// Which name -k means: function, demangled or mangled
    #[arg(long, value_name = "FORM", default_value = "function", value_parser = name_base, help_heading = WHICH)]
    kernel_name_base: NameBase,
    /// Pass over this many matching launches in each process
    #[arg(short = 's', long, value_name = "N", default_value_t = 0, help_heading = WHICH)]
    launch_skip: u64,
    /// Select at most this many launches in each process
    #[arg(short = 'c', long, value_name = "N", help_heading = WHICH)]
    launch_count: Option<u64>,
    /// First pass over this many launches, matching or not
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = WHICH)]
    launch_skip_before_match: u64,
    /// Only inside this NVTX range, such as step/ or DOMAIN@outer/inner/. It may be repeated
    #[arg(long, value_name = "RANGE", value_parser = RangeFilter::new, conflicts_with = "import", help_heading = WHICH)]
    nvtx_include: Vec<RangeFilter>,
    /// Never inside this NVTX range
    #[arg(long, value_name = "RANGE", value_parser = RangeFilter::new, conflicts_with = "import", help_heading = WHICH)]
    nvtx_exclude: Vec<RangeFilter>,
    /// With off, only between cudaProfilerStart and Stop
    #[arg(long, value_name = "on|off", default_value = "on", action = clap::ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = WHICH)]
    profile_from_start: bool,
    /// Only on these GPUs, numbered as the program sees them
    #[arg(long, value_name = "N,...", value_delimiter = ',', help_heading = WHICH)]
    devices: Vec<u32>,
    /// Only in these ranks of a job, such as 0,8-15
    #[arg(long, value_name = "LIST", conflicts_with = "import", help_heading = WHICH)]
    pub ranks: Option<warplight_core::RankSet>,

    /// [default: details with --csv, --section or --metrics, and otherwise summary]
    #[arg(long, value_enum, ignore_case = true, help_heading = OUTPUT)]
    page: Option<PageName>,
    /// Print CSV, in base units
    #[arg(long, help_heading = OUTPUT)]
    pub csv: bool,
    /// Print every page as one JSON object
    #[arg(long, conflicts_with = "csv", help_heading = OUTPUT)]
    pub json: bool,
    /// Print to this file, apart from the program's output. It may be stdout or stderr
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub log_file: Option<PathBuf>,
    /// With base, nanoseconds and bytes are not scaled
    #[arg(long, value_name = "auto|base", default_value = "auto", ignore_case = true, value_parser = ["auto", "base"], hide_possible_values = true, help_heading = OUTPUT)]
    pub print_units: String,

    /// A chip's metrics, or those that --set, --section and --metrics choose
    #[arg(long, alias = "query-metrics", group = "list", help_heading = LISTS)]
    pub list_metrics: bool,
    /// The sets, and how many passes each takes on a chip
    #[arg(long, group = "list", help_heading = LISTS)]
    pub list_sets: bool,
    /// The sections of the sets
    #[arg(long, group = "list", help_heading = LISTS)]
    pub list_sections: bool,
    /// The chips that CUPTI knows
    #[arg(long, group = "list", help_heading = LISTS)]
    pub list_chips: bool,
    /// Such as GH100 [default: this machine's first GPU]
    #[arg(long, alias = "chips", value_name = "NAME", help_heading = LISTS)]
    pub chip: Option<String>,

    #[command(flatten)]
    ignored: Ignored<Counters>,
    /// Other profilers need it before they look at ranges.
    #[arg(long, hide = true)]
    nvtx: bool,
    /// The command to run, and its arguments
    #[arg(required_unless_present_any = ["import", "list"], conflicts_with = "list", trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PageName {
    Summary,
    Details,
    Raw,
}

impl Args {
    /// With no metric named, it names none.
    pub fn request(&self) -> Request {
        let wanted = |section: &&Section| {
            self.set.is_some_and(|set| section.set <= set) || self.section.contains(section)
        };
        let mut metrics: Vec<String> = Vec::new();
        for name in self.metrics.iter().map(|name| name.trim().to_owned()) {
            if !name.is_empty() && !metrics.contains(&name) {
                metrics.push(name);
            }
        }
        Request {
            sections: SECTIONS.iter().filter(wanted).collect(),
            metrics,
            names: self.kernel_name.clone(),
            name_base: self.kernel_name_base,
            skip_before_match: self.launch_skip_before_match,
            skip: self.launch_skip,
            count: self.launch_count,
            devices: self.devices.clone(),
            inside: self.nvtx_include.clone(),
            outside: self.nvtx_exclude.clone(),
            wait_for_start: !self.profile_from_start,
            queue_timeout: self.queue_timeout,
            always_replay: self.replay_mode.as_ref().is_some_and(|mode| mode.eq_ignore_ascii_case("kernel")),
        }
    }

    /// A line for each flag that asks for what warplight does not do.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.ignored.notices.clone();
        if let Some(mode) = self.replay_mode.as_ref().filter(|mode| !mode.eq_ignore_ascii_case("kernel")) {
            notices.push(format!(
                "ignoring --replay-mode={mode}: each kernel is replayed by itself, where that is safe"
            ));
        }
        notices
    }

    pub fn page(&self) -> Page {
        match self.page {
            Some(page) => [Page::Summary, Page::Details, Page::Raw][page as usize],
            None if self.csv || !self.metrics.is_empty() || !self.section.is_empty() => Page::Details,
            None => Page::Summary,
        }
    }
}

fn set(word: &str) -> Result<Set, &'static str> {
    Set::named(word).ok_or("expected basic, detailed or full")
}

fn section(word: &str) -> Result<&'static Section, String> {
    let ids = || SECTIONS.iter().map(|section| section.id).collect::<Vec<_>>().join(", ");
    sets::section(word.trim()).ok_or_else(|| format!("expected one of {}", ids()))
}

fn name_base(word: &str) -> Result<NameBase, &'static str> {
    NameBase::named(word).ok_or("expected function, demangled or mangled")
}
