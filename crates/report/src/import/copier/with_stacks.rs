//! Copying the rows that get a stack, in one order with the frames that make it.

use std::cmp::Reverse;

use warplight_core::tables::{Allocation, AllocationFailure, ApiCall, Range, Row, Sample, Text};

use super::{Copier, OPEN};
use crate::Result;
use crate::import::scratch::no_room;
use crate::import::sorted_rows::SortedRows;
use crate::import::stacks::Sweep;

/// A table's rows, with the next one in sight.
struct Queue<'a, R> {
    rest: SortedRows<'a, R>,
    next: Option<(i64, i64, R)>,
}

/// A row's start, whether it is no frame, and its duration. Frames come before what starts with them.
type Turn = (i64, bool, Reverse<i64>);

impl<'a, R: Row> Queue<'a, R> {
    fn of(copier: &Copier<'a, '_>) -> Result<Self> {
        let mut rest = SortedRows::of(copier.sorted, copier.owners).map_err(no_room)?;
        Ok(Self { next: rest.take().map_err(no_room)?, rest })
    }

    fn turn(&self) -> Option<Turn> {
        let is_frame = [Sample::INDEX, Range::INDEX].contains(&R::INDEX);
        self.next.as_ref().map(|&(start, duration, _)| (start, !is_frame, Reverse(duration)))
    }

    fn take_at(&mut self, turn: Turn) -> Result<Option<(i64, i64, R)>> {
        if self.turn() != Some(turn) {
            return Ok(None);
        }
        Ok(std::mem::replace(&mut self.next, self.rest.take().map_err(no_room)?))
    }
}

impl Copier<'_, '_> {
    pub(super) fn copy_with_stacks(&mut self, pid: u32) -> Result<()> {
        let (mut given, mut ranges) = (Queue::<Sample>::of(self)?, Queue::<Range>::of(self)?);
        let (mut calls, mut allocations) = (Queue::<ApiCall>::of(self)?, Queue::<Allocation>::of(self)?);
        let mut failures = Queue::<AllocationFailure>::of(self)?;
        let mut sweep = Sweep::new(pid, self.origin);
        loop {
            let turns = [given.turn(), ranges.turn(), calls.turn(), allocations.turn(), failures.turn()];
            let Some(turn) = turns.into_iter().flatten().min() else { break };
            if let Some((start, duration, row)) = given.take_at(turn)? {
                let frames = self.text(row.name)?;
                sweep.add_call_stack(row.thread, (start, start + duration), &frames, &mut self.rows)?;
            } else if let Some((start, duration, row)) = ranges.take_at(turn)? {
                if duration != OPEN && (start != 0 || self.believes_zeros) {
                    let (domain, name) = (self.text(row.domain)?, self.text(row.name)?);
                    sweep.add_range(row.thread, (start, start + duration), &domain, &name, &mut self.rows)?;
                }
            } else if let Some(found) = calls.take_at(turn)? {
                let stack = self.stack_of(&mut sweep, &found)?;
                self.put_if_possible(found, |row| ApiCall { stack, ..row })?;
            } else if let Some(found) = allocations.take_at(turn)? {
                let stack = self.stack_of(&mut sweep, &found)?;
                self.put_if_possible(found, |row| Allocation { stack, ..row })?;
            } else if let Some(found) = failures.take_at(turn)? {
                let stack = self.stack_of(&mut sweep, &found)?;
                self.put_if_possible(found, |row| AllocationFailure { stack, ..row })?;
            }
        }
        sweep.finish(&mut self.rows)
    }

    fn stack_of<R: Row>(
        &mut self,
        sweep: &mut Sweep,
        (start, _, row): &(i64, i64, R),
    ) -> Result<Option<u32>> {
        row.thread().map_or(Ok(None), |thread| sweep.stack_of_call(thread, *start, &mut self.rows))
    }

    fn text(&mut self, text: Text) -> Result<Box<str>> {
        if text == Text::default() {
            return Ok("".into());
        }
        Ok(self.strings.get(text).map_err(no_room)?.as_str().into())
    }
}
