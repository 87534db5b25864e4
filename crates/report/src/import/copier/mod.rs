//! Moving one process's rows from the sorter into batches, without those whose times are impossible.

mod with_stacks;

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::tables::labels::Style;
use warplight_core::tables::{
    Allocation, AllocationFailure, ApiCall, GpuWork, Range, Row, Sample, Shape, Storage, Text,
};
use warplight_core::{for_each_gpu_table, for_each_table};

use super::impossible::{Bounds, Extent, Overruns, Strays};
use super::scratch::no_room;
use super::sorted_rows::{Owner, SortedRows};

use super::strings;
use crate::Result;
use crate::batch::Batcher;
use crate::export_notes::PartialRange;
use crate::sorter::Sorted;

/// The duration of a range that never ended, until the trace's end is known.
pub const OPEN: i64 = i64::MAX;
pub const ROWS_PER_ADVANCE: u64 = 1 << 14;

pub struct Copier<'a, 'b> {
    pub sorted: &'a Sorted,
    pub owners: &'a [Owner],
    pub strings: strings::Reader<'a>,
    pub rows: Batcher<'b>,
    pub origin: i64,
    /// The process's pid, if the trace has stacks.
    pub stacks_of: Option<u32>,
    pub bounds: &'a Bounds,
    pub believes_zeros: bool,
    pub overruns: Overruns,
    pub strays: Option<Strays>,
    pub partial_ranges: &'a BTreeMap<(i64, i64), PartialRange>,
    /// Of the whole file's rows that are not left out.
    pub kept: &'a mut Extent,
    pub impossible: u64,
    pub copied: u64,
    pub advance: &'a dyn Fn(),
}

impl Copier<'_, '_> {
    /// Gives the count of unfinished ranges.
    pub fn copy_all(&mut self) -> Result<u64> {
        self.strays = self
            .bounds
            .plausible_times()
            .map(|plausible| self.read_calls(Strays::new(plausible)))
            .transpose()?;
        for_each_gpu_table!(Work => { self.copy_work::<Work>()? });
        for_each_table!(Other => {
            let is_swept = self.stacks_of.is_some() && [ApiCall::INDEX, Sample::INDEX, Allocation::INDEX, AllocationFailure::INDEX].contains(&Other::INDEX);
            if Other::TABLE.shape != Shape::GpuWork && Other::INDEX != Range::INDEX && !is_swept {
                self.copy(|row: Other| row)?;
            }
        });
        if let Some(pid) = self.stacks_of {
            self.copy_with_stacks(pid)?;
        }

        // For each thread and domain, the ends of the ranges that are open.
        let (mut stacks, mut unfinished) = (HashMap::<(u32, Text), Vec<i64>>::default(), 0);
        let partial_ranges = self.partial_ranges;
        self.copy(|mut range: Range| {
            let Range { start_ns, duration_ns, .. } = range;
            if let Some(partial) = partial_ranges.get(&(start_ns, duration_ns)) {
                range.cut = partial.cut;
                range.unfinished = partial.unfinished;
            }
            if range.style == Style::PushPop {
                let (stack, end) =
                    (stacks.entry((range.thread, range.domain)).or_default(), start_ns + duration_ns);
                while stack.pop_if(|&mut outer| outer < end || outer <= start_ns).is_some() {}
                range.depth = stack.len() as u32;
                stack.push(end);
            }
            unfinished += u64::from(range.unfinished);
            range
        })?;
        Ok(unfinished)
    }

    fn read_calls(&mut self, mut strays: Strays) -> Result<Strays> {
        let mut merge = SortedRows::<ApiCall>::of(self.sorted, self.owners).map_err(no_room)?;
        while let Some((.., call)) = merge.take().map_err(no_room)? {
            if call.name != Text::default() {
                strays.add_call(&self.strings.get(call.name).map_err(no_room)?.text, call.correlation);
            }
        }
        Ok(strays)
    }

    fn copy<R: Row>(&mut self, mut complete: impl FnMut(R) -> R) -> Result<()> {
        let mut merge = SortedRows::of(self.sorted, self.owners).map_err(no_room)?;
        while let Some(found) = merge.take().map_err(no_room)? {
            self.put_if_possible(found, &mut complete)?;
        }
        Ok(())
    }

    fn put_if_possible<R: Row>(
        &mut self,
        (start, duration, row): (i64, i64, R),
        complete: impl FnOnce(R) -> R,
    ) -> Result<()> {
        if start == 0 && !self.believes_zeros {
            self.impossible += 1;
            return Ok(());
        }
        let duration = if duration == OPEN { self.bounds.end() - start } else { duration };
        self.put(complete(self.timed(row, start, duration)))
    }

    fn copy_work<R: GpuWork>(&mut self) -> Result<()> {
        let mut merge = SortedRows::<R>::of(self.sorted, self.owners).map_err(no_room)?;
        let mut late = Vec::new();
        while let Some((start, duration, row)) = merge.take().map_err(no_room)? {
            let is_stray = self.strays.as_ref().is_some_and(|it| it.is_stray(&row, start, start + duration));
            if is_stray || self.bounds.is_misplaced(start, start + duration) {
                self.impossible += 1;
            } else if self.overruns.ends_in_time(&row, start, start + duration) {
                self.kept.add(start, start + duration);
                self.put(self.timed(row, start, duration))?;
            } else {
                late.push((start, duration, row));
            }
        }
        for (start, duration, row) in late {
            if self.overruns.is_overrun(&row, start, start + duration) {
                self.impossible += 1;
            } else {
                self.kept.add(start, start + duration);
                self.put(self.timed(row, start, duration))?;
            }
        }
        Ok(())
    }

    fn timed<R: Row>(&self, mut row: R, start: i64, duration: i64) -> R {
        row.set_times(self.origin + start, duration);
        row
    }

    fn put<R: Row>(&mut self, mut row: R) -> Result<()> {
        let mut outcome = Ok(());
        self.rows.push(|texts| {
            row.map_cells(|storage, cell| match (storage, cell) {
                (Storage::Text, Some(place @ 1..)) => {
                    let name = self.strings.get(Text(place as u32)).map_err(|error| outcome = Err(error));
                    name.ok().map(|name| texts.name(name).0.into())
                }
                _ => cell,
            });
            row
        })?;
        self.copied += 1;
        if self.copied.is_multiple_of(ROWS_PER_ADVANCE) {
            (self.advance)();
        }
        outcome.map_err(no_room)
    }
}
