//! Grouping rows by name, with a total and statistics for each group.

use foldhash::HashMap;
use warplight_core::tables::labels::Style;
use warplight_core::tables::{Row, Select, Text, Texts};
use warplight_report::{Report, Result};

use crate::distribution::{Distribution, Spread};

/// With [`Detail::Totals`], names past this many share one group.
const MAX_NAMES: usize = 200_000;
/// Each thread has its own groups, so more would cost memory.
const MAX_THREADS: usize = 8;
const OTHERS: &str = "(other names)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Counts and totals alone, in bounded memory.
    Totals,
    Full,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub style: Style,
    pub count: u64,
    pub total: i128,
    /// All zero with [`Detail::Totals`].
    pub(crate) spread: Spread,
}

#[derive(Default)]
struct Tally {
    count: u64,
    total: i128,
    values: Distribution,
}

/// What tells one group's rows from another's within a batch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Key {
    pub name: Text,
    pub domain: Text,
    pub style: Style,
}

pub struct Groups {
    detail: Detail,
    places: HashMap<(String, Style), usize>,
    tallies: Vec<Tally>,
}

impl Groups {
    pub fn new(detail: Detail) -> Self {
        Self { detail, places: HashMap::default(), tallies: Vec::new() }
    }

    /// Adds each row's value to the group of its key, which `label` names.
    pub fn gather<R: Row, F: Fn(&R) -> (Key, i64) + Sync>(
        &mut self,
        report: &Report,
        columns: Select<R, F>,
        label: impl Fn(&Texts, Key) -> String + Sync,
    ) -> Result<()> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if self.detail == Detail::Full { cores.min(MAX_THREADS) } else { 1 };
        let mut others: Vec<Self> = (1..threads).map(|_| Self::new(self.detail)).collect();
        let shares = std::iter::once(&mut *self).chain(&mut others);
        report.scan_in_parallel(columns, shares, |groups, batch| {
            groups.add(batch.texts, batch.rows(), &label)
        })?;
        others.into_iter().for_each(|other| self.absorb(other));
        Ok(())
    }

    fn absorb(&mut self, mut other: Self) {
        for ((name, style), theirs) in other.places {
            let (theirs, place) = (std::mem::take(&mut other.tallies[theirs]), self.place(name, style));
            let tally = &mut self.tallies[place];
            tally.count += theirs.count;
            tally.total += theirs.total;
            tally.values.absorb(theirs.values);
        }
    }

    fn add(
        &mut self,
        texts: &Texts,
        rows: impl Iterator<Item = (Key, i64)>,
        label: impl Fn(&Texts, Key) -> String,
    ) {
        let mut last_by_name: Vec<Option<(Key, usize)>> = vec![None; texts.len()];
        for (key, value) in rows {
            let place = match &mut last_by_name[key.name.index()] {
                Some((last, place)) if *last == key => *place,
                last => last.insert((key, self.place(label(texts, key), key.style))).1,
            };
            let tally = &mut self.tallies[place];
            tally.count += 1;
            tally.total += i128::from(value);
            if self.detail == Detail::Full {
                tally.values.add(value);
            }
        }
    }

    fn place(&mut self, name: String, style: Style) -> usize {
        let mut key = (name, style);
        if self.detail == Detail::Totals && self.places.len() >= MAX_NAMES && !self.places.contains_key(&key)
        {
            key = (OTHERS.to_owned(), Style::default());
        }
        *self.places.entry(key).or_insert_with(|| {
            self.tallies.push(Tally::default());
            self.tallies.len() - 1
        })
    }

    /// Largest total first.
    pub fn finish(mut self) -> Vec<Group> {
        let group = |((name, style), place): ((String, Style), usize)| {
            let Tally { count, total, values } = std::mem::take(&mut self.tallies[place]);
            Group { name, style, count, total, spread: values.spread() }
        };
        let mut groups: Vec<Group> = self.places.into_iter().map(group).collect();
        groups.sort_unstable_by(|a, b| (b.total, &a.name, a.style).cmp(&(a.total, &b.name, b.style)));
        groups
    }
}
