//! A process's rank in its job, and sets of ranks as people write them: `0,8-15`.

use std::str::FromStr;
use std::{env, fmt};

/// The ranks that are to record. Without it, every process does.
pub const CHOSEN_VARIABLE: &str = "WARPLIGHT_RANKS";
/// The rank of a process's launcher. It counts unless something between the two has set another.
pub const INHERITED_VARIABLE: &str = "WARPLIGHT_RANK";
/// The ranks that the launcher itself was given, as `RANK=0,SLURM_PROCID=3`. Some may be stale, such as
/// a `RANK` that a batch script exported to all its tasks.
pub const OUTER_VARIABLE: &str = "WARPLIGHT_OUTER_RANKS";
/// Launchers' names for a process's rank. The innermost launcher comes first.
pub const RANK_VARIABLES: [&str; 7] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "FLUX_TASK_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];
/// `torchrun` and DeepSpeed set these with `RANK`, which is then new even if it equals a stale one.
const NODE_VARIABLES: [&str; 2] = ["GROUP_RANK", "CROSS_RANK"];

fn number(name: &str) -> Option<u32> {
    env::var(name).ok()?.parse().ok()
}

fn assignment(name: &str) -> Option<String> {
    Some(format!("{name}={}", number(name)?))
}

/// The value of [`OUTER_VARIABLE`] for this process's descendants.
pub fn outer() -> Option<String> {
    let set: Vec<String> = RANK_VARIABLES.into_iter().chain(NODE_VARIABLES).filter_map(assignment).collect();
    (!set.is_empty()).then(|| set.join(","))
}

pub fn of_this_process() -> Option<u32> {
    let outer = env::var(OUTER_VARIABLE).unwrap_or_default();
    let is_new = |name: &&str| assignment(name).is_some_and(|own| outer.split(',').all(|it| it != own));
    let of_worker = NODE_VARIABLES.iter().any(is_new).then_some("RANK");
    let new = of_worker.into_iter().chain(RANK_VARIABLES.into_iter().filter(is_new));
    new.chain([INHERITED_VARIABLE]).chain(RANK_VARIABLES).find_map(number)
}

/// Whether this process is to record. Once ranks are chosen, one that has no rank is not.
pub fn is_chosen() -> bool {
    let chosen = env::var(CHOSEN_VARIABLE).ok().and_then(|list| list.parse::<RankSet>().ok());
    chosen.is_none_or(|chosen| of_this_process().is_some_and(|rank| chosen.contains(rank)))
}

/// Kept as stretches, so that `0-4000000000` costs no more than `0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankSet {
    /// Each one's first and last rank: in order, and with gaps between them.
    stretches: Vec<(u32, u32)>,
}

impl RankSet {
    fn of(mut stretches: Vec<(u32, u32)>) -> Self {
        stretches.sort_unstable();
        stretches.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self { stretches }
    }

    /// The ranks of a job of this size.
    pub fn below(size: u32) -> Self {
        Self { stretches: size.checked_sub(1).map(|last| (0, last)).into_iter().collect() }
    }

    /// Every rank from the lowest of these to the highest.
    pub fn filled(&self) -> Self {
        let ends = self.stretches.first().zip(self.stretches.last());
        Self { stretches: ends.map(|(first, last)| (first.0, last.1)).into_iter().collect() }
    }

    pub fn contains(&self, rank: u32) -> bool {
        let after = self.stretches.partition_point(|stretch| stretch.0 <= rank);
        self.stretches[..after].last().is_some_and(|stretch| rank <= stretch.1)
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.stretches.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.stretches.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn stretches(&self) -> &[(u32, u32)] {
        &self.stretches
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::of([&self.stretches[..], &other.stretches].concat())
    }

    pub fn without(&self, other: &Self) -> Self {
        self.complement().with(other).complement()
    }

    pub fn within(&self, other: &Self) -> Self {
        self.without(&other.complement())
    }

    fn complement(&self) -> Self {
        let (mut stretches, mut from) = (Vec::new(), Some(0));
        for &(first, last) in &self.stretches {
            stretches.extend(from.zip(first.checked_sub(1)));
            from = last.checked_add(1);
        }
        stretches.extend(from.map(|from| (from, u32::MAX)));
        Self { stretches }
    }

    /// For a sentence: `rank 3`, or `ranks 0,8-15`. A long list is cut short.
    pub fn in_words(&self) -> String {
        const SHOWN: usize = 12;
        let shown = Self { stretches: self.stretches.iter().copied().take(SHOWN).collect() };
        match (self.len(), self.len() - shown.len()) {
            (1, _) => format!("rank {shown}"),
            (_, 0) => format!("ranks {shown}"),
            (_, more) => format!("ranks {shown} and {more} more"),
        }
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self::of(ranks.into_iter().map(|rank| (rank, rank)).collect())
    }
}

impl FromStr for RankSet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let stretch = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some((first.trim().parse().ok()?, last.trim().parse().ok()?))
                .filter(|(first, last)| first <= last)
        };
        let stretches = text.split(',').map(stretch).collect::<Option<_>>();
        stretches.map(Self::of).ok_or("expected ranks and rising ranges of them, such as 0,8-15")
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.stretches.iter().enumerate() {
            write!(out, "{}{first}", if index > 0 { "," } else { "" })?;
            if last > first {
                write!(out, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_list_is_read_in_any_order_and_written_in_its_shortest_form() {
        let ranks: RankSet = "9-15, 0,8,12".parse().unwrap();
        assert_eq!((ranks.in_words(), ranks.len()), ("ranks 0,8-15".to_owned(), 9));
        assert_eq!("0-4294967295".parse::<RankSet>().map(|all| all.without(&ranks).len()), Ok((1 << 32) - 9));
        for bad in ["", "1,", "3-1", "-1", "1-", "a", "1-2-3", "4294967296"] {
            assert!(bad.parse::<RankSet>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn sets_combine_as_plain_sets_do(
            a in prop::collection::btree_set(0_u32..24, 1..20),
            b in prop::collection::btree_set(0_u32..24, 0..20),
        ) {
            let [ours, theirs] = [&a, &b].map(|set| set.iter().copied().collect::<RankSet>());
            prop_assert!(ours.with(&theirs).iter().eq(&a | &b));
            prop_assert!(ours.without(&theirs).iter().eq(&a - &b));
            prop_assert!(ours.within(&theirs).iter().eq(&a & &b));
            prop_assert!((0..25).all(|rank| ours.contains(rank) == a.contains(&rank)));
            prop_assert_eq!(ours.to_string().parse(), Ok(ours));
        }
    }
}
