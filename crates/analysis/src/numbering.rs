//! Small numbers for values, so that millions of rows need not each hold the value.

use foldhash::HashMap;

/// Gives small numbers to values, in the order in which they are first seen.
pub(crate) struct Numbering<K> {
    numbers: HashMap<K, u32>,
    pub values: Vec<K>,
    /// The same value mostly comes many times in a row.
    latest: u32,
}

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), values: Vec::new(), latest: 0 }
    }
}

impl<K: Copy + Eq + std::hash::Hash> Numbering<K> {
    pub fn number(&mut self, value: K) -> u32 {
        if self.values.get(self.latest as usize) != Some(&value) {
            self.latest = *self.numbers.entry(value).or_insert_with(|| {
                self.values.push(value);
                self.values.len() as u32 - 1
            });
        }
        self.latest
    }

    /// The number that a value already has.
    pub fn find(&self, value: K) -> Option<u32> {
        self.numbers.get(&value).copied()
    }
}
