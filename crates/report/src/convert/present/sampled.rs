//! The latest sample of each thread, from a sampler's log.

use std::collections::BTreeMap;
use std::io;

use warplight_core::tables::labels::{FrameKind, ThreadState};
use warplight_core::tables::{Row, Sample, Texts, encoding};
use warplight_log::format::Status;
use warplight_log::records::{REAL_TIME, TableRow};
use warplight_log::{Chunk, LogReader};

use super::{Facts, holds_facts};
use crate::stacks::{SourceLine, StackIds, Stacks};

#[derive(Clone, Debug)]
pub struct SampledThread {
    pub host: String,
    pub pid: u32,
    pub command: String,
    pub id: u32,
    pub name: String,
    pub state: ThreadState,
    pub blocked_on: String,
    pub sampled_ns: i64,
    /// The user's own line, and the innermost function that has a name.
    pub line: Option<SourceLine>,
    pub innermost: Option<String>,
}

/// By pid and id. Every live thread has a row that ends when the sampler last flushed.
pub fn sampled_threads(reader: &mut LogReader) -> io::Result<Vec<SampledThread>> {
    let flushed = reader.status(Status::SampledUpTo).cast_signed();
    let (of_facts, of_rows): (Vec<Chunk>, Vec<Chunk>) =
        reader.index()?.into_iter().partition(|it| holds_facts(reader, it));
    let (mut buffer, mut texts) = (Vec::new(), Texts::default());
    let mut latest: BTreeMap<(u32, u32), Sample> = BTreeMap::new();
    for &chunk in of_rows.iter().rev() {
        let mut reaches_back = false;
        for record in reader.read(chunk, &mut buffer)? {
            let Some((TableRow { start, end }, cells)) = record.get() else { continue };
            if end < flushed {
                reaches_back = true;
                continue;
            }
            if record.aux != Sample::TABLE.number | REAL_TIME {
                continue;
            }
            let row =
                Sample { start_ns: start, ..encoding::decode_with_texts(cells, |text| texts.add(text)) };
            let known = latest.entry((row.pid, row.thread)).or_insert(row);
            if row.start_ns > known.start_ns {
                *known = row;
            }
        }
        if reaches_back {
            break;
        }
    }

    let mut facts = Facts::default();
    for chunk in of_facts {
        reader.read(chunk, &mut buffer)?.for_each(|record| facts.take(record));
    }
    for row in latest.values() {
        facts.stacks.claim(row.stack);
    }
    facts.stacks.look_up_symbols();
    let (mut stacks, mut ids) = (Stacks::default(), StackIds::default());
    let _ = facts.stacks.each_frame(|frame| {
        let mut texts = Texts::default();
        let row = frame.row(|text| texts.add(text));
        stacks.add(&mut ids, &row, &texts, &[]);
        Ok(())
    });

    let thread = |row: Sample| {
        let stack = ids.get(row.stack);
        let frames = || stacks.outwards(stack).map(|(_, frame)| frame);
        let innermost = frames().find(|frame| frame.kind == FrameKind::Python).or_else(|| frames().next());
        SampledThread {
            host: reader.identity().host(),
            pid: row.pid,
            command: texts[row.command].to_owned(),
            id: row.thread,
            name: texts[row.name].to_owned(),
            state: row.state,
            blocked_on: texts[row.blocked_on].to_owned(),
            sampled_ns: row.start_ns.saturating_add(row.held_ns),
            line: stacks.line_of(stack).map(|line| stacks.line(line).clone()),
            innermost: innermost.map(|frame| frame.name.to_string()),
        }
    };
    Ok(latest.into_values().map(thread).collect())
}
