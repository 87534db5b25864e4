//! Numbers by key, in bounded memory: those that have gone unused the longest are forgotten.

use std::hash::Hash;

use foldhash::HashMap;

/// It fills a hash table of a power of two to the brim.
const GENERATION: usize = 229_000;

#[derive(Default)]
pub struct Recent<K> {
    newer: HashMap<K, u32>,
    older: HashMap<K, u32>,
}

impl<K: Copy + Eq + Hash> Recent<K> {
    pub fn insert(&mut self, key: K, number: u32) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, number);
    }

    pub fn take(&mut self, key: K) -> Option<u32> {
        self.newer.remove(&key).or_else(|| self.older.remove(&key))
    }

    pub fn get(&mut self, key: K) -> Option<u32> {
        self.newer.get(&key).copied().or_else(|| {
            let number = self.older.remove(&key)?;
            self.insert(key, number);
            Some(number)
        })
    }
}
