//! The usual cases of a push and a pop, for the [fast path](crate::nvtx::fast_path). Each gives `None` for any
//! other case, and has then changed nothing that a reader or a later call can see.

use warplight_log::clock::Ticker;
use warplight_log::open_ranges::Slot;
use warplight_log::records::{Attributes, WholeRange};

use super::{NO_FAST_POP, Thread};
use crate::nvtx::unlikely;

/// Set in place of [`NO_FAST_POP`] if the range began in a window, and has a short name and no attributes.
const PLAIN_IN_WINDOW: u32 = 1 << 30;

impl Thread {
    /// As [`Self::push`], in the usual case only. `write_name` says whether the whole name had room.
    #[inline(always)]
    pub fn try_push(
        &mut self,
        domain: u32,
        attributes: Option<(u32, Attributes)>,
        write_name: impl FnOnce(Slot<'_>) -> bool,
    ) -> Option<i32> {
        let edges = self.window_state.edges();
        let stack = self.stacks.get_mut(domain)?;
        let depth = stack.depth;
        let slot = stack.outer_slot(depth)?;
        if edges != self.fast_edges || !write_name(slot) {
            return None;
        }
        let mut began = self.window_state.coarse_clock();
        let mut edges_word = edges;
        if edges % 2 == 1 {
            unlikely();
            began = Ticker::CycleCounter.now();
            edges_word |= if attributes.is_none() { PLAIN_IN_WINDOW } else { NO_FAST_POP };
            if self.recorder.is_reading_due(began) {
                return None;
            }
        }
        stack.depth = depth + 1;
        self.state = self.state.next();
        slot.open(self.state, began, edges_word, attributes);
        Some(stack.level(depth))
    }

    /// As [`Self::pop`], only for a range that [`Self::try_push`] opened outside a window, if none has opened since.
    #[inline(always)]
    pub fn try_pop(&mut self, domain: u32) -> Option<i32> {
        let stack = self.stacks.get_mut(domain)?;
        let depth = stack.depth.wrapping_sub(1);
        let slot = stack.outer_slot(depth)?;
        if slot.edges_word() != self.window_state.edges() {
            return None;
        }
        slot.close();
        stack.depth = depth;
        Some(stack.level(depth))
    }

    /// As [`Self::pop`], only for a plain range that lies inside one window and repeats an earlier one.
    #[inline(always)]
    pub fn try_pop_in_window(&mut self, domain: u32) -> Option<i32> {
        let stack = self.stacks.get_mut(domain)?;
        let depth = stack.depth.wrapping_sub(1);
        let slot = stack.outer_slot(depth)?;
        if slot.edges_word() != self.window_state.edges() | PLAIN_IN_WINDOW {
            return None;
        }
        let ticks = Ticker::CycleCounter.now();
        let (WholeRange { began, .. }, place) = slot.range();
        let lasted = ticks.wrapping_sub(began);
        if lasted > self.longest_repeat || self.recorder.is_reading_due(ticks) {
            return None;
        }
        if !self.writer.repeat_range(place, began, lasted as u32, slot.padded_name(&mut self.text)) {
            return None;
        }
        slot.close();
        stack.depth = depth;
        Some(stack.level(depth))
    }
}
