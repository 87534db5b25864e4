//! A sampler's rows as the events of a timeline, each on a track beside its thread's.

use foldhash::HashMap;
use warplight_analysis::stacked::{is_of_interest, state_in_words};
use warplight_core::tables::{Row, Sample, Shape, Throttle};
use warplight_report::Process;
use warplight_report::stacks::Stacks;

use super::cells::{Value, own_columns};
use super::events::{Event, Kind, Place};
use super::{Export, Result, Source};

/// An import's rows are left out, since they only repeat its ranges.
pub fn walk(
    export: &Export<'_>,
    stacks: &mut Stacks,
    mut visit: impl FnMut(&Source<'_>, &Event<'_>) -> Result<()>,
) -> Result<()> {
    let mut pids = export.pids.clone();
    for (report, sampler) in
        export.reports.iter().flat_map(|it| it.samplers.iter().map(move |sampler| (it, sampler)))
    {
        let ids = stacks.load(report, sampler)?;
        let logged = report.sampled_by(sampler);

        // By pid, the processes that have no log, each with its pid in the export.
        let mut others: HashMap<u32, (Process, u32)> = HashMap::default();
        let mut outcome = Ok(());
        report.scan_samples(sampler, |row, texts| {
            let stack = ids.get(row.stack);
            if outcome.is_err() || !is_of_interest(row, stacks, stack) {
                return;
            }
            let source = match logged.get(&row.pid).and_then(|process| export.source_of(process)) {
                Some(source) => Source { ..*source },
                None => {
                    let (process, pid) = others.entry(row.pid).or_insert_with(|| {
                        let (command, host) = (texts[row.command].to_owned(), sampler.host.clone());
                        (
                            Process { pid: row.pid, command, host, ..Process::default() },
                            pids.claim(row.pid.max(1)),
                        )
                    });
                    Source { report, process, pid: *pid }
                }
            };
            let state = state_in_words(row.state, &texts[row.blocked_on]);
            let line = stacks.line_of(stack).map(|line| format!("{} {state}", stacks.line(line)));
            let own =
                [("state", Some(Value::Text(&state))), ("samples", Some(Value::Int(row.samples.into())))];
            let event = Event {
                stack: Some((stacks, stack)),
                ..Event::of(
                    row,
                    Kind::Other(Shape::Span, &Sample::TABLE.track),
                    Place::Samples(row.thread),
                    line.as_ref().unwrap_or(&state),
                    [&own, &[]],
                )
            };
            outcome = visit(&source, &event);
        })?;
        outcome?;

        let Some(source) =
            logged.values().filter_map(|process| export.source_of(process)).min_by_key(|it| it.pid)
        else {
            continue;
        };
        let track = &Throttle::TABLE.track;
        export.each(&Source { report, process: sampler, pid: 0 }, |row: &Throttle, texts| {
            let own = own_columns(*row, texts);
            visit(
                source,
                &Event::of(
                    row,
                    Kind::Other(Shape::Span, track),
                    Place::Track(track),
                    &texts[row.name],
                    [&own, &[]],
                ),
            )
        })?;
    }
    Ok(())
}
