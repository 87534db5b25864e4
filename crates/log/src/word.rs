//! A word of shared memory. The protocols between writers and readers are generic over it, so that tests can
//! run the same code on loom's atomics and try every order of their steps.

use std::sync::atomic::{self, AtomicU64, Ordering};

pub trait Word {
    fn get(&self, order: Ordering) -> u64;
    fn set(&self, value: u64, order: Ordering);
    /// Acquires and releases, and says whether the word held `old`.
    fn replace_if(&self, old: u64, new: u64) -> bool;
    fn fence(order: Ordering);
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn get(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn set(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline(always)]
    fn replace_if(&self, old: u64, new: u64) -> bool {
        self.compare_exchange(old, new, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }
}

pub(crate) fn copy_of<W: Word>(words: &[W]) -> Vec<u64> {
    words.iter().map(|word| word.get(Ordering::Relaxed)).collect()
}
