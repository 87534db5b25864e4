//! One thread's push/pop ranges in one domain, and the slots that hold them.

use warplight_log::open_ranges::Slot;

/// A stack's outermost ranges keep their slots, and this many of its innermost share the rest.
pub const OUTER_SLOTS: u32 = 32;
pub const INNER_SLOTS: u32 = 992;

/// A thread's open ranges in one domain.
#[derive(Default)]
pub struct Stack {
    pub depth: u32,
    /// How many ranges of a parent process lie under them.
    pub inherited: u32,
    outer_slots: [Option<Slot<'static>>; OUTER_SLOTS as usize],
    inner_slots: Vec<Option<Slot<'static>>>,
    /// The depths of the ranges that hold the window open.
    pub holding: Vec<u32>,
}

impl Stack {
    fn inner_index(depth: u32) -> usize {
        (depth % INNER_SLOTS) as usize
    }

    #[inline(always)]
    pub fn slot(&self, depth: u32) -> Option<Slot<'static>> {
        if depth < OUTER_SLOTS {
            self.outer_slot(depth)
        } else {
            *self.inner_slots.get(Self::inner_index(depth))?
        }
    }

    /// A slot that is this depth's alone.
    #[inline(always)]
    pub fn outer_slot(&self, depth: u32) -> Option<Slot<'static>> {
        *self.outer_slots.get(depth as usize)?
    }

    pub fn set_slot(&mut self, depth: u32, slot: Option<Slot<'static>>) {
        if let Some(outer) = self.outer_slots.get_mut(depth as usize) {
            *outer = slot;
            return;
        }
        let index = Self::inner_index(depth);
        if index >= self.inner_slots.len() {
            self.inner_slots.resize(index + 1, None);
        }
        self.inner_slots[index] = slot;
    }

    /// What NVTX calls the depth.
    #[inline(always)]
    pub fn level(&self, depth: u32) -> i32 {
        depth.wrapping_add(self.inherited) as i32
    }
}

/// A thread's stack in each domain.
#[derive(Default)]
pub struct Stacks {
    /// The default domain's is here, where it is quickest to reach.
    default: Stack,
    /// From domain 1 on.
    others: Vec<Stack>,
}

impl Stacks {
    #[inline(always)]
    pub fn get_mut(&mut self, domain: u32) -> Option<&mut Stack> {
        match domain.checked_sub(1) {
            None => Some(&mut self.default),
            Some(index) => self.others.get_mut(index as usize),
        }
    }

    #[inline(always)]
    pub fn get_or_add(&mut self, domain: u32) -> &mut Stack {
        let Some(index) = domain.checked_sub(1) else { return &mut self.default };
        if index as usize >= self.others.len() {
            self.others.resize_with(domain as usize, Stack::default);
        }
        &mut self.others[index as usize]
    }

    /// A forked child's: empty, and at the same levels.
    pub fn inherited(&self) -> Self {
        let inherit =
            |stack: &Stack| Stack { inherited: stack.level(stack.depth) as u32, ..Stack::default() };
        Self { default: inherit(&self.default), others: self.others.iter().map(inherit).collect() }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot<'static>> {
        let stacks = std::iter::once(&self.default).chain(&self.others);
        stacks.flat_map(|stack| stack.outer_slots.iter().chain(&stack.inner_slots)).copied().flatten()
    }
}
