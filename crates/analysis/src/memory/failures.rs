//! Allocations that failed: those that a retry overcame, and the post-mortem of one that none did.

use std::collections::BTreeMap;

use warplight_core::select;
use warplight_core::tables::{Allocation, AllocationFailure};
use warplight_core::text::{bytes, counted, shortened};
use warplight_report::stacks::{SourceLine, Stacks};
use warplight_report::{Process, Report, Result};

use super::holders::{Holder, holders};
use super::levels::Levels;
use super::pool_of;

const SHOWN_HOLDERS: usize = 5;
/// Past this many processes, a job's post-mortems would only repeat each other.
const MAX_POST_MORTEMS: usize = 4;

#[derive(Clone)]
pub struct Failure {
    pub time: i64,
    pub device: u32,
    pub bytes: i64,
    pub line: Option<SourceLine>,
    free: Option<i64>,
    capacity: Option<i64>,
    /// Set if the next allocation on its GPU was at least as large.
    pub overcome_at: Option<i64>,
}

/// In order of time. `levels` are the process's.
pub fn failures(report: &Report, process: &Process, levels: &BTreeMap<u32, Levels>) -> Result<Vec<Failure>> {
    let mut found = Vec::new();
    if process.stored::<AllocationFailure>().rows == 0 {
        return Ok(found);
    }
    let mut stacks = Stacks::default();
    let ids = stacks.load(report, process)?;
    let columns = select!(AllocationFailure { start_ns, device, bytes, free_bytes, capacity_bytes, stack });
    report.scan_process(process, columns, |batch| {
        found.extend(batch.rows().map(|row| Failure {
            time: row.start_ns.saturating_sub(report.origin_ns()),
            device: row.device.unwrap_or(0),
            bytes: row.bytes,
            line: stacks.line_of(ids.get(row.stack)).map(|line| stacks.line(line).clone()),
            free: row.free_bytes,
            capacity: row.capacity_bytes,
            overcome_at: None,
        }));
    })?;
    found.sort_by_key(|failure| failure.time);
    // By device, the first allocation after the last failure. Many failures in a row share it.
    let mut next: BTreeMap<u32, Option<(i64, i64)>> = BTreeMap::new();
    for failure in &mut found {
        let find = || levels.get(&failure.device)?.next_allocation(failure.time);
        let next = next.entry(failure.device).or_insert_with(find);
        if next.is_some_and(|(time, _)| time <= failure.time) {
            *next = find();
        }
        failure.overcome_at = next.filter(|&(_, size)| size >= failure.bytes).map(|(time, _)| time);
    }
    Ok(found)
}

/// A process's last failure that no retry overcame.
pub struct PostMortem {
    pub failure: Failure,
    /// Such as `python (pid 7, rank 3)`.
    who: String,
    held: Option<i64>,
    holders: Vec<Holder>,
    pool: Option<&'static str>,
    /// What the job's other processes held on that GPU, and how many held any.
    of_job: (i64, u64),
}

/// The first to fail come first.
pub fn post_mortems(report: &Report) -> Result<Vec<PostMortem>> {
    let mut last = Vec::new();
    for process in report.processes.iter().filter(|it| it.stored::<AllocationFailure>().rows > 0) {
        let levels = Levels::of(report, process)?;
        let mut all = failures(report, process, &levels)?;
        all.retain(|failure| failure.overcome_at.is_none());
        let Some(failure) = all.pop() else { continue };
        last.push((process, levels.get(&failure.device).map(|levels| levels.at(failure.time)), failure));
    }
    last.sort_by_key(|(.., failure)| failure.time);
    let mut found = Vec::new();
    for (process, held, failure) in last.into_iter().take(MAX_POST_MORTEMS) {
        let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        found.push(PostMortem {
            who: format!("{} (pid {}{rank})", shortened(&process.command, 40), process.pid),
            held,
            holders: holders(report, (process, failure.device), (i64::MIN, (failure.time, u32::MAX)), held)?,
            pool: pool_of(report, process)?.filter(|_| process.imported_from.is_none()),
            of_job: held_by_others(report, process, &failure)?,
            failure,
        });
    }
    Ok(found)
}

fn held_by_others(report: &Report, failed: &Process, failure: &Failure) -> Result<(i64, u64)> {
    let (mut held, mut count) = (0_i64, 0);
    let Some(uuid) = failed.device(failure.device).map(|it| &it.uuid).filter(|uuid| !uuid.is_empty()) else {
        return Ok((0, 0));
    };
    let time = failure.time.saturating_add(report.origin_ns());
    for other in report.processes.iter().filter(|it| it.id != failed.id && it.host == failed.host) {
        let was_alive = (other.began_ns..=other.ended_ns).contains(&time);
        if let Some(device) = other.devices.iter().find(|device| device.uuid == *uuid)
            && was_alive
            && other.stored::<Allocation>().rows > 0
        {
            let own = Levels::of(report, other)?.get(&device.id).map_or(0, |levels| levels.at(failure.time));
            held = held.saturating_add(own);
            count += u64::from(own > 0);
        }
    }
    Ok((held, count))
}

impl PostMortem {
    /// Such as `python (pid 7) could not allocate 2.00 GB on GPU 0, at train.py:42`.
    pub fn headline(&self) -> String {
        let Failure { bytes: size, device, line, .. } = &self.failure;
        let place = line
            .as_ref()
            .map(|line| format!(", at {}", shortened(&line.to_string(), 80)))
            .unwrap_or_default();
        format!("{} could not allocate {} on GPU {device}{place}", self.who, bytes(*size as f64))
    }

    /// Where the GPU's memory was: each a size, and whose it was. Indented ones are parts of the one above.
    pub fn rows(&self) -> Vec<(String, String)> {
        let mut rows = Vec::new();
        if let Some(held) = self.held {
            let pool = self
                .pool
                .map(|library| format!(", as segments of {library}'s pool and not tensors"))
                .unwrap_or_default();
            rows.push((held, format!("held by this process{pool}")));
        }
        for holder in self.holders.iter().take(SHOWN_HOLDERS) {
            let name = if holder.has_line() { holder.line.to_string() } else { holder.line.function.clone() };
            let count = match holder.count {
                0 => String::new(),
                count => format!(", in {}", counted(count, "allocation", "allocations")),
            };
            rows.push((holder.bytes, format!("  {}{count}", shortened(&name, 80))));
        }
        if let (held @ 1.., count) = self.of_job {
            rows.push((
                held,
                format!("held by {} of the job", counted(count, "other process", "other processes")),
            ));
        }
        if let Some((free, capacity)) = self.failure.free.zip(self.failure.capacity) {
            let rest =
                [free, self.held.unwrap_or(0), self.of_job.0].into_iter().fold(capacity, i64::saturating_sub);
            rows.push((rest.max(0), "held by other programs, and by CUDA's own contexts".into()));
            rows.push((free, format!("free, of {}", bytes(capacity as f64))));
        }
        rows.into_iter().map(|(size, words)| (bytes(size as f64), words)).collect()
    }

    /// All of it, as one paragraph.
    pub fn in_words(&self) -> String {
        let mut words = format!("Out of memory: {}.", self.headline());
        for (size, whose) in self.rows() {
            words += &match whose.strip_prefix("  ") {
                Some(part) => format!(" {size} of that came from {part}."),
                None => format!(" {size} was {whose}."),
            };
        }
        words
    }
}
