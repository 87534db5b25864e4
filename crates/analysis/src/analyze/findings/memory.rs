//! Memory that grows with each step, and allocations that succeed only after a pool has been emptied.

use warplight_core::text::{bytes, counted, duration, with_commas};

use super::super::names::line_name;
use super::{Draft, EXAMPLES, Ledger, View};
use crate::memory::holders;

/// The steady steps are cut into this many parts, and the least that is held must rise from each to the next.
const PARTS: usize = 4;
const MIN_GROWTH_BYTES: i64 = 1_000_000;
/// A pool that is filling up grows ever more slowly. Each rise must have this share of the mean one.
const MIN_SHARE_OF_RISE: f64 = 0.3;

pub fn growth(view: &View<'_>) -> Option<Draft> {
    let (readings, steps) = (view.readings, view.steps?.steady());
    let each = steps.len() / PARTS;
    let steps = &steps[steps.len() - each * PARTS..];
    let (first, last) = (steps.first()?, steps.last()?);
    let floor = |part: usize| {
        let stretch = (steps[part * each].began, steps[(part + 1) * each - 1].next.min(view.window.1));
        readings.levels.between(stretch).map(|(_, bytes)| bytes).min().unwrap_or(0)
    };
    let floors: [i64; PARTS] = std::array::from_fn(floor);
    let rise = floors[PARTS - 1] - floors[0];
    let least = MIN_SHARE_OF_RISE * rise as f64 / (PARTS - 1) as f64;
    if rise < MIN_GROWTH_BYTES || floors.windows(2).any(|pair| ((pair[1] - pair[0]) as f64) < least) {
        return None;
    }
    let per_step = rise as f64 / (each * (PARTS - 1)) as f64;
    let [from, to] = [floors[0], floors[PARTS - 1]].map(|size| bytes(size as f64));
    let mut evidence =
        vec![format!("The least that it holds rose from {from} to {to} in {} steps.", each * (PARTS - 1))];
    let peak = readings.levels.peak(readings.report, readings.process)?.bytes;
    if let Some(room @ 1..) =
        view.device.map(|device| device.memory_bytes.saturating_sub(peak.cast_unsigned()))
    {
        let left = with_commas((room as f64 / per_step).ceil());
        evidence.push(format!("At that rate the GPU is full after {left} more steps at most."));
    }
    // What the step before the last has allocated may only be waiting for the next to replace it.
    let until = steps[steps.len() - 2].began;
    let live_since = |since| {
        holders(readings.report, (readings.process, readings.device), (since, (last.began, u32::MAX)), None)
    };
    let (mut kept, recent) =
        (live_since(first.began).unwrap_or_default(), live_since(until).unwrap_or_default());
    kept.retain(|holder| {
        holder.has_line() && recent.iter().all(|it| it.line != holder.line || it.bytes < holder.bytes)
    });
    kept.truncate(EXAMPLES);
    for holder in &kept {
        let count = counted(holder.count, "allocation", "allocations");
        evidence.push(format!(
            "{} still holds {} from these steps, in {count}.",
            line_name(&holder.line),
            bytes(holder.bytes as f64)
        ));
    }
    Some(Draft {
        title: format!("Memory grows by {} a step", bytes(per_step)),
        saving: 0.0,
        evidence,
        advice: "Look for what outlives its step: a list of results, a cache, or in PyTorch a sum such as `total += loss` that \
                 keeps every graph alive (add `loss.item()` or `loss.detach()`). Under a pool, the line is the one that made \
                 the pool grow, and may not be the one that keeps the memory.",
        source: kept.into_iter().map(|holder| (holder.line, 0.0)).collect(),
        place: (last.start, last.end),
    })
}

pub fn retries(view: &View<'_>) -> Option<Draft> {
    let (mut lines, mut all) = (Ledger::default(), Ledger::default());
    let (mut reached, mut largest) = (i64::MIN, 0);
    for failure in &view.readings.failures {
        // Failures in a row end with one success.
        let Some(end) = failure.overcome_at.filter(|&end| end > reached) else { continue };
        reached = end;
        if (view.window.0..=view.window.1).contains(&failure.time) {
            let (time, place) = ((end - failure.time) as f64, (failure.time, end));
            all.add((), time, place);
            failure.line.iter().for_each(|line| lines.add(line, time, place));
            largest = largest.max(failure.bytes);
        }
    }
    let total = all.total();
    if total.count < 2 {
        return None;
    }
    let count = with_commas(total.count);
    Some(Draft {
        title: "Allocations fail, and succeed only after memory has been freed".into(),
        saving: total.time,
        evidence: vec![format!(
            "{count} allocations{} of up to {} failed at first. Freeing and trying again took {}.",
            view.per_step(total.count),
            bytes(largest as f64),
            duration(total.time)
        )],
        advice: "The GPU is nearly full, so the pool gives its cache back and waits for the GPU each time. Use a smaller batch, \
                 keep sizes alike from step to step, or in PyTorch set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
        source: lines.top().into_iter().map(|(line, sum)| (line.clone(), sum.time)).collect(),
        place: total.place,
    })
}
