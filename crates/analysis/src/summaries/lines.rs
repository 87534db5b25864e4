//! `gpu_line_sum` and `cpu_line_sum`: time by the user's own lines.

use std::cmp::Reverse;

use foldhash::HashMap;
use warplight_report::stacks::{SourceLine, StackId, Stacks};
use warplight_report::{Report, Result};

use crate::stacked::{each_operation, each_sample, lack_of_line, state_in_words};
use crate::table::{Cell, Table, TimeUnit};

/// A time and a count.
type Tally = (i128, u64);
/// A state, a file, a line and a function.
type Key = (Option<String>, String, Option<u32>, String);

/// By state and stack.
type Tallies = HashMap<(Option<String>, StackId), Tally>;

pub fn gpu(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let (stacks, tallies) = of_gpu_work(reports)?;
    Ok(table("Time (%),Total Time ({}),Instances,File,Line,Function", unit, &stacks, tallies))
}

pub fn cpu(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let (stacks, tallies) = of_samples(reports)?;
    Ok(table("Time (%),Total Time ({}),Samples,State,File,Line,Function", unit, &stacks, tallies))
}

/// A line's time, and its share of all the time.
pub struct TopLine {
    pub line: SourceLine,
    pub time_ns: i128,
    pub share: f64,
}

/// The user's lines by their GPU work, or by their samples if there is none. Largest first.
pub fn top(report: &Report) -> Result<Vec<TopLine>> {
    let reports = std::slice::from_ref(report);
    let (stacks, tallies) = if report.has_gpu_work() { of_gpu_work(reports)? } else { of_samples(reports)? };
    let (mut times, mut whole) = (HashMap::default(), 0);
    for ((_, stack), (time, _)) in tallies {
        whole += time;
        if let Some(line) = stacks.line_of(stack) {
            *times.entry(line).or_insert(0) += time;
        }
    }
    let mut ranked = Vec::from_iter(times);
    ranked.sort_unstable_by_key(|&(line, time)| (Reverse(time), line));
    let top = |(line, time_ns)| TopLine {
        line: stacks.line(line).clone(),
        time_ns,
        share: time_ns as f64 / whole.max(1) as f64,
    };
    Ok(ranked.into_iter().map(top).collect())
}

fn of_gpu_work(reports: &[Report]) -> Result<(Stacks, Tallies)> {
    let (mut stacks, mut tallies) = (Stacks::default(), HashMap::default());
    for report in reports {
        for process in &report.processes {
            let ids = stacks.load(report, process)?;
            each_operation(report, process, &ids, |_, work, stack| {
                let (time, count): &mut Tally = tallies.entry((None, stack)).or_default();
                *time += i128::from(work.end_ns.saturating_sub(work.start_ns));
                *count += 1;
            })?;
        }
    }
    Ok((stacks, tallies))
}

fn of_samples(reports: &[Report]) -> Result<(Stacks, Tallies)> {
    let (mut stacks, mut tallies) = (Stacks::default(), HashMap::default());
    for report in reports {
        each_sample(report, &mut stacks, |_, samples| {
            let state = state_in_words(samples.row.state, &samples.texts[samples.row.blocked_on]);
            let (time, count): &mut Tally = tallies.entry((Some(state), samples.stack)).or_default();
            *time += i128::from(samples.time_ns);
            *count += u64::from(samples.count);
        })?;
    }
    Ok((stacks, tallies))
}

fn table(headings: &str, unit: TimeUnit, stacks: &Stacks, by_stack: Tallies) -> Table {
    let mut by_line: HashMap<Key, Tally> = HashMap::default();
    for ((state, stack), (time, count)) in by_stack {
        let SourceLine { file, line, function, .. } = match stacks.line_of(stack) {
            Some(line) => stacks.line(line).clone(),
            None => SourceLine { function: lack_of_line(stack).into(), ..SourceLine::default() },
        };
        let tally = by_line.entry((state, file, line, function)).or_default();
        *tally = (tally.0 + time, tally.1 + count);
    }
    let mut rows = Vec::from_iter(by_line);
    rows.sort_unstable_by(|(a, of_a), (b, of_b)| (Reverse(of_a), a).cmp(&(Reverse(of_b), b)));
    let whole = rows.iter().map(|(_, (time, _))| time).sum();
    Table::new(headings, unit.symbol(), rows, move |((state, file, line, function), (time, count))| {
        let mut row = vec![Cell::share(*time, whole), unit.whole(*time), Cell::Integer((*count).into())];
        row.extend(state.as_deref().map(Cell::text));
        row.extend([Cell::text(file), line.map_or(Cell::Empty, Cell::Id), Cell::text(function)]);
        row
    })
}
