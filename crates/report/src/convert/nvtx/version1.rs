//! Pairing the pushes and pops of a log of version 1, which has no whole ranges.

use warplight_core::tables::labels::Style;
use warplight_log::records::Place;

use super::rows::{Began, Ended};
use crate::Result;
use crate::convert::Output;

/// One thread's open ranges, by domain. A thread uses few.
#[derive(Default)]
pub struct Stacks(Vec<(u32, Stack)>);

/// Each range with the start of its name.
#[derive(Default)]
struct Stack {
    open: Vec<(Began, usize)>,
    names: Vec<u8>,
}

impl Stacks {
    pub fn push(&mut self, began: Began, name: &[u8]) {
        let stack = self.stack(began.place.domain());
        stack.open.push((Began { depth: stack.open.len() as u32, ..began }, stack.names.len()));
        stack.names.extend_from_slice(name);
    }

    /// A pop whose place is not that of the innermost range has its push in another log, as in a forked child.
    pub fn pop(&mut self, place: Place, ended: &Ended, out: &mut Output<'_>) -> Result<()> {
        let stack = self.stack(place.domain());
        if stack.open.last().is_some_and(|(began, _)| began.place == place) {
            stack.close_top(ended, out)?;
        }
        Ok(())
    }

    pub fn close_all(&mut self, ended: &Ended, out: &mut Output<'_>) -> Result<()> {
        for (_, stack) in &mut self.0 {
            while !stack.open.is_empty() {
                stack.close_top(ended, out)?;
            }
        }
        Ok(())
    }

    fn stack(&mut self, domain: u32) -> &mut Stack {
        let index = self.0.iter().position(|(known, _)| *known == domain).unwrap_or_else(|| {
            self.0.push((domain, Stack::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

impl Stack {
    fn close_top(&mut self, ended: &Ended, out: &mut Output<'_>) -> Result<()> {
        let Some((began, name)) = self.open.pop() else { return Ok(()) };
        out.range(&began, &self.names[name..], ended, Style::PushPop)?;
        self.names.truncate(name);
        Ok(())
    }
}
