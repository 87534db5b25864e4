//! The view of `now` as text and as JSON.

use serde_json::{Value, json};
use warplight_analysis::now::compare::{Awaited, Verdict, awaited_collectives};
use warplight_analysis::now::{Entered, Process};
use warplight_analysis::stacked::state_in_words;
use warplight_core::collectives::{Kind, group_name};
use warplight_core::metrics::{Metric, THROTTLE_REASONS};
use warplight_core::tables::labels::{Style, ThreadState};
use warplight_core::text::{bytes, counted, for_terminal, long_duration, shortened};
use warplight_report::logs::WriterState;
use warplight_report::present::{GpuNow, RangeNow, SampledMetrics, SampledThread};

use crate::grid::{Align, Grid};

// Without --all.
const PROCESSES: usize = 16;
const THREADS: usize = 16;
const RANGES: usize = 12;
const GROUPS: usize = 8;
/// Metrics that are older than this are shown with their age.
const STALE_NS: i64 = 5_000_000_000;

pub struct View {
    /// The session or the report.
    pub title: String,
    pub time: i64,
    /// The launcher has gone, and with it the clock of ranges that begin outside a window.
    pub times_are_bounds: bool,
    pub processes: Vec<Process>,
    /// By host and pid. Some are of processes that have no log, such as a loader's workers.
    pub sampled: Vec<SampledThread>,
    pub metrics: Vec<SampledMetrics>,
}

impl View {
    fn metrics_of(&self, gpu: &GpuNow) -> Option<&SampledMetrics> {
        self.metrics.iter().find(|metrics| Some(&metrics.uuid) == gpu.uuid.as_ref())
    }

    fn sampled_of(&self, process: &Process) -> &[SampledThread] {
        let is_own = |threads: &&[SampledThread]| is_same(process, &threads[0]);
        self.sampled_by_process().find(is_own).unwrap_or_default()
    }

    /// The threads of each sampled process that has no log.
    fn unlogged(&self) -> impl Iterator<Item = &[SampledThread]> {
        self.sampled_by_process().filter(|threads| !self.processes.iter().any(|it| is_same(it, &threads[0])))
    }

    fn sampled_by_process(&self) -> impl Iterator<Item = &[SampledThread]> {
        self.sampled.chunk_by(|a, b| (&a.host, a.pid) == (&b.host, b.pid))
    }
}

fn is_same(process: &Process, thread: &SampledThread) -> bool {
    process.state.is_alive() && process.identity.pid == thread.pid && process.identity.host() == thread.host
}

fn sampled_json(threads: &[SampledThread]) -> Value {
    let thread = |thread: &SampledThread| {
        let line = thread.line.as_ref();
        json!({
            "id": thread.id,
            "name": thread.name,
            "state": thread.state.label(),
            "blocked_on": thread.blocked_on,
            "sampled_ns": thread.sampled_ns,
            "source": line.map(|line| json!({ "file": line.file, "line": line.line, "function": line.function })),
            "innermost": thread.innermost,
        })
    };
    threads.iter().map(thread).collect()
}

pub fn json(view: &View, verdict: &Verdict) -> Value {
    let process = |(index, process): (usize, &Process)| {
        let range = |range: &RangeNow| {
            json!({
                "name": range.name, "domain": range.domain, "style": range.style.label(),
                "start_ns": range.began_ns, "open_ns": (process.as_of - range.began_ns).max(0),
            })
        };
        let threads = process.present.threads.iter().map(|thread| {
            json!({ "id": thread.id, "name": thread.name, "ranges": thread.ranges.iter().map(range).collect::<Value>() })
        });
        let gpus = process.present.gpus.iter().map(|gpu| {
            let work = &gpu.latest;
            json!({
                "device": gpu.device, "name": gpu.name, "busy_share": busy_share(process, gpu), "span_ns": gpu.span_ns,
                "metrics": view.metrics_of(gpu).map(metrics_json),
                "latest": {
                    "name": work.name, "stream": work.stream, "start_ns": work.start_ns,
                    "duration_ns": work.end_ns - work.start_ns,
                },
            })
        });
        let identity = &process.identity;
        json!({
            "id": identity.id(), "host": identity.host(), "pid": identity.pid, "rank": process.rank(),
            "command": identity.command(), "state": process.state.word(), "as_of_ns": process.as_of,
            "differs": verdict.differs(index), "outside_window": process.present.outside_window,
            "threads": threads.collect::<Value>(),             "sampled_threads": sampled_json(view.sampled_of(process)),
        "gpus": gpus.collect::<Value>(),
            "gpu_overdue_ns": process.gpu_overdue_ns,
        "collectives": process.collectives.iter().filter(|it| it.sequence > 0).map(collective_json).collect::<Value>(),
        })
    };
    let odd = view.processes.iter().enumerate().filter(|(index, _)| verdict.differs(*index));
    let awaited = |it: &Awaited| {
        let ranks = |group: &[usize]| {
            group.iter().filter_map(|&index| view.processes[index].rank()).collect::<Value>()
        };
        json!({ "collective": collective_json(&it.collective), "entered_ranks": ranks(&it.entered), "missing_ranks": ranks(&it.missing) })
    };
    let unlogged = view.unlogged().map(|threads| {
        let first = &threads[0];
        json!({ "host": first.host, "pid": first.pid, "command": first.command, "sampled_threads": sampled_json(threads) })
    });
    json!({
        "time_ns": view.time,
        "times_are_bounds": view.times_are_bounds,
        "odd_ranks": odd.filter_map(|(_, process)| process.rank()).collect::<Value>(),
        "processes": view.processes.iter().enumerate().map(process).collect::<Value>(),
        "awaited_collectives": awaited_collectives(&view.processes).iter().map(awaited).collect::<Value>(),
    "other_processes": unlogged.collect::<Value>(),
    })
}

fn metrics_json(metrics: &SampledMetrics) -> Value {
    let values = metrics.values.iter().map(|(metric, value)| (metric.name().to_owned(), json!(value)));
    json!({ "sampled_ns": metrics.sampled_ns, "values": values.collect::<serde_json::Map<_, _>>() })
}

/// Such as `412 W, 71 °C, 1980 MHz`.
fn metrics_in_words(metrics: &SampledMetrics, now: i64) -> String {
    let mut parts = Vec::new();
    for (metric, &value) in &metrics.values {
        parts.extend(match metric {
            Metric::Power | Metric::SmClock => Some(format!("{value:.0} {}", metric.unit())),
            Metric::Temperature => Some(format!("{value:.0} °C")),
            Metric::SmActive => Some(format!("SMs {value:.0}% active")),
            Metric::MemoryUsed => Some(format!("{} in use", bytes(value * 1e6))),
            Metric::HostAvailable => Some(format!("{} of the host's memory available", bytes(value * 1e6))),
            _ => THROTTLE_REASONS
                .iter()
                .find(|(known, _)| known == metric && value > 0.0)
                .map(|(_, reason)| format!("throttled by {reason}")),
        });
    }
    if now - metrics.sampled_ns > STALE_NS {
        parts.push(format!("as of {} ago", long_duration(now - metrics.sampled_ns)));
    }
    parts.join(", ")
}

fn collective_json(it: &Entered) -> Value {
    json!({
        "operation": Kind::from_number(it.kind.into()).name(),
        "group": (it.communicator != 0).then(|| group_name(it.communicator)),
        "sequence": it.sequence,
        "message_bytes": it.message_bytes,
    })
}

/// Such as `AllReduce number 17 (4.00 MB) of communicator 0x…`.
fn collective_in_words(it: &Entered) -> String {
    let group = if it.communicator == 0 {
        String::new()
    } else {
        format!(" of communicator {}", group_name(it.communicator))
    };
    format!(
        "{} number {} ({}){group}",
        Kind::from_number(it.kind.into()).name(),
        it.sequence,
        bytes(it.message_bytes as f64)
    )
}

fn busy_share(process: &Process, gpu: &GpuNow) -> Option<f64> {
    (gpu.span_ns > 0 && !process.present.outside_window).then(|| gpu.busy_ns as f64 / gpu.span_ns as f64)
}

pub fn text(view: &View, verdict: &Verdict, all: bool, width: usize) -> String {
    let page = Page { view, all, width };
    let running = view.processes.iter().filter(|process| process.state.is_alive()).count();
    let mut lines =
        vec![format!("{}: {} running", view.title, counted(running as u64, "process", "processes"))];
    if view.processes.is_empty() {
        lines.push("No process has called CUDA or NVTX yet.".into());
    }
    if view.times_are_bounds {
        lines.push("The launcher has gone, so a range may be younger than is shown.".into());
    }
    lines.extend(page.verdict(verdict));
    for it in awaited_collectives(&view.processes).iter().take(page.limit(GROUPS)) {
        let have = |group: &[usize]| {
            format!("{} {}", page.names(group), if group.len() == 1 { "has" } else { "have" })
        };
        let mut line = format!(
            "{} not entered {}, which {}.",
            have(&it.missing),
            collective_in_words(&it.collective),
            have(&it.entered)
        );
        line[..1].make_ascii_uppercase();
        lines.extend([String::new(), line]);
    }

    // One that left nothing open has nothing to tell, unless it stood for a rank.
    let tells = |&index: &usize| {
        let process = &view.processes[index];
        let died_at_work = process.state != WriterState::Exited && !process.present.threads.is_empty();
        all || process.state.is_alive() || died_at_work || verdict.compared.contains(&index)
    };
    let mut shown: Vec<usize> = (0..view.processes.len()).filter(tells).collect();
    shown.sort_by_key(|&index| (!verdict.differs(index), !view.processes[index].state.is_alive()));
    shown.truncate(page.limit(PROCESSES));
    shown.sort_unstable();
    for &index in &shown {
        lines.push(String::new());
        page.process(&view.processes[index], verdict.differs(index), &mut lines);
    }
    // A shell that only waits for the program has nothing to tell.
    let is_at_work =
        |threads: &&[SampledThread]| all || threads.iter().any(|it| it.blocked_on != "child process");
    let unlogged: Vec<&[SampledThread]> = view.unlogged().filter(is_at_work).collect();
    for threads in unlogged.iter().take(page.limit(PROCESSES)) {
        let SampledThread { command, pid, host, .. } = &threads[0];
        lines.push(format!(
            "\n{}  pid {pid} on {}  has not called CUDA or NVTX",
            for_terminal(command),
            for_terminal(host)
        ));
        page.sampled(threads, &mut lines);
    }
    let hidden = unlogged.len().saturating_sub(page.limit(PROCESSES));
    if let left_out @ 1.. = view.processes.len() - shown.len() + hidden {
        lines.push(format!(
            "\nand {}; --all shows them",
            counted(left_out as u64, "more process", "more processes")
        ));
    }
    lines.join("\n") + "\n"
}

struct Page<'a> {
    view: &'a View,
    all: bool,
    width: usize,
}

impl Page<'_> {
    fn limit(&self, usual: usize) -> usize {
        if self.all { usize::MAX } else { usual }
    }

    fn fitted(&self, name: &str, used: usize) -> String {
        shortened(name, self.limit(self.width.saturating_sub(used).max(30)))
    }

    fn verdict(&self, verdict: &Verdict) -> Vec<String> {
        let Verdict { compared, usual, odd } = verdict;
        if compared.len() < 2 {
            return Vec::new();
        }
        let headline = match odd.concat() {
            none if none.is_empty() => return vec![format!("Of {}, none stands out.", self.names(compared))],
            _ if usual.is_empty() => {
                "They are in different places, and no place is the usual one:".to_owned()
            }
            mut odd => {
                odd.sort_unstable();
                let mut names = self.names(&odd);
                names[..1].make_ascii_uppercase();
                format!("{names} {} from the others:", if odd.len() == 1 { "differs" } else { "differ" })
            }
        };
        let groups: Vec<_> =
            odd.iter().take(self.limit(GROUPS)).chain(Some(usual).filter(|it| !it.is_empty())).collect();
        let width = groups.iter().map(|group| self.names(group).len()).max().unwrap_or(0).min(40);
        let grid = Grid::new(2, [(Align::Left, width), (Align::Left, 0)]);
        let line = |group: &&Vec<usize>| {
            grid.line(&[self.names(group), self.place(&self.view.processes[group[0]], width + 4)])
        };
        [String::new(), headline].into_iter().chain(groups.iter().map(line)).collect()
    }

    /// Such as `ranks 0-2, 5`, or `pid 7` in a job without ranks.
    fn names(&self, group: &[usize]) -> String {
        let processes = || group.iter().map(|&index| &self.view.processes[index]);
        let noun = if processes().all(|process| process.rank().is_some()) { "rank" } else { "pid" };
        let mut numbers: Vec<u32> =
            processes().map(|process| process.rank().unwrap_or(process.identity.pid)).collect();
        numbers.sort_unstable();
        let runs = numbers.chunk_by(|a, b| a.wrapping_add(1) == *b).map(|run| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            few => few.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
        });
        format!("{noun}{} {}", if numbers.len() > 1 { "s" } else { "" }, runs.collect::<Vec<_>>().join(", "))
    }

    /// A process in one line: its deepest thread, or else its GPU.
    fn place(&self, process: &Process, used: usize) -> String {
        let mut parts = Vec::new();
        parts.extend((process.state != WriterState::Running).then(|| process.state.word().to_owned()));
        let deepest = process.present.threads.iter().rev().max_by_key(|thread| thread.ranges.len());
        match deepest.and_then(|thread| Some((&thread.ranges, thread.ranges.last()?))) {
            Some((ranges, innermost)) => {
                let inner = &ranges[ranges.len().saturating_sub(4)..];
                let path: Vec<String> = inner.iter().map(|range| shortened(&label(range), 40)).collect();
                let outer = if inner.len() < ranges.len() { "… > " } else { "" };
                parts.push(format!(
                    "in {outer}{} for {}",
                    path.join(" > "),
                    long_duration(process.as_of - innermost.began_ns)
                ));
            }
            None if process.is_converted => {}
            None => parts.push("in no range".into()),
        }
        if let Some(overdue) = process.gpu_overdue_ns {
            parts.push(format!("GPU work unfinished for {}", long_duration(overdue)));
        } else if let Some(gpu) = process.present.gpus.iter().max_by_key(|gpu| gpu.latest.end_ns) {
            let used = used + parts.iter().map(String::len).sum::<usize>() + 24;
            parts.push(format!("last on the GPU: {}", self.fitted(&gpu.latest.name, used)));
        }
        parts.join("; ")
    }

    /// Each thread's line. Those that are blocked outside the user's code are only counted.
    fn sampled(&self, threads: &[SampledThread], lines: &mut Vec<String>) {
        let tells = |it: &&SampledThread| {
            self.all || it.id == it.pid || it.line.is_some() || it.state != ThreadState::Blocked
        };
        let shown: Vec<&SampledThread> = threads.iter().filter(tells).take(self.limit(THREADS)).collect();
        for thread in &shown {
            let mut words = state_in_words(thread.state, &thread.blocked_on);
            if let Some(line) = &thread.line {
                words += &format!(" at {line}");
            }
            if let Some(function) = &thread.innermost {
                words += &format!(", in {function}");
            }
            let start = format!("  thread {} {} is ", thread.id, for_terminal(&thread.name));
            lines.push(format!("{start}{}", self.fitted(&words, start.len())));
        }
        if let others @ 1.. = threads.len() - shown.len() {
            lines.push(format!(
                "  and {}",
                counted(others as u64, "more sampled thread", "more sampled threads")
            ));
        }
    }

    fn process(&self, process: &Process, differs: bool, lines: &mut Vec<String>) {
        let Process { identity, state, present, as_of, .. } = process;
        let rank = process.rank().map(|rank| format!("rank {rank}  ")).unwrap_or_default();
        let state = match state {
            WriterState::Running | WriterState::Stopped => state.word().to_owned(),
            WriterState::Silent => format!("silent for {}", long_duration(self.view.time - as_of)),
            WriterState::Exited => format!("exited {} ago", long_duration(self.view.time - as_of)),
            WriterState::Killed => {
                format!("killed, or left by _exit, {} ago", long_duration(self.view.time - as_of))
            }
        };
        lines.push(format!(
            "{rank}{}  pid {} on {}  {state}{}",
            for_terminal(&identity.command()),
            identity.pid,
            for_terminal(&identity.host()),
            if differs { "  <- differs" } else { "" }
        ));
        if present.outside_window {
            lines.push("  not recording now, so any GPU work is from its last capture window".into());
        }
        for thread in present.threads.iter().take(self.limit(THREADS)) {
            lines
                .push(format!("  thread {} {}", thread.id, for_terminal(&thread.name)).trim_end().to_owned());
            let (count, half) = (thread.ranges.len(), self.limit(RANGES) / 2);
            let mut depth = 0;
            for (index, range) in thread.ranges.iter().enumerate() {
                let indent = if range.style == Style::PushPop { 2 * depth.min(RANGES) } else { 0 };
                depth += usize::from(range.style == Style::PushPop);
                if index < half || count - index <= half {
                    let name = self.fitted(&label(range), 18 + indent);
                    lines.push(format!(
                        "    {:>11}  {:indent$}{name}",
                        long_duration(as_of - range.began_ns),
                        ""
                    ));
                } else if index == half {
                    lines.push(format!("    {:>11}  {:indent$}… {} more", "", "", count - 2 * half));
                }
            }
        }
        match present.threads.len() {
            0 if process.is_converted => lines.push("  what it recorded is in the report".into()),
            0 => lines.push("  no open range".into()),
            count if count > self.limit(THREADS) => {
                lines.push(format!("  and {} more threads", count - THREADS))
            }
            _ => {}
        }
        self.sampled(self.view.sampled_of(process), lines);
        if let Some(last) = process.collectives.first().filter(|it| it.sequence > 0) {
            lines.push(format!("  last entered {}", collective_in_words(last)));
        }
        for gpu in &present.gpus {
            let work = &gpu.latest;
            let busy = busy_share(process, gpu)
                .map(|share| format!("busy {:.0}% of {}; ", 100.0 * share, long_duration(gpu.span_ns)))
                .unwrap_or_default();
            let (took, ago) =
                (long_duration(work.end_ns - work.start_ns), long_duration(as_of - work.end_ns));
            let line = format!("  GPU {}  {busy}latest, {ago} ago for {took}: ", gpu.device);
            lines.push(format!("{line}{}", self.fitted(&work.name, line.len())));
            if let Some(metrics) = self.view.metrics_of(gpu) {
                lines.push(format!("         {}", metrics_in_words(metrics, self.view.time)));
            }
        }
        if let Some(overdue) = process.gpu_overdue_ns {
            lines.push(format!(
                "  GPU work has been unfinished or undelivered for {}",
                long_duration(overdue)
            ));
        }
    }
}

fn label(range: &RangeNow) -> String {
    if range.domain.is_empty() { range.name.clone() } else { format!("{}:{}", range.domain, range.name) }
}
