//! Finding the rank that differs from the others. In a hung collective all but one wait inside it.

use std::collections::{BTreeMap, BTreeSet};

use warplight_report::logs::WriterState;
use warplight_report::present::RangeNow;

use super::{Entered, Process};

/// A range that is younger says where a rank happens to be, and not where it is stuck.
const SETTLED_NS: i64 = 200_000_000;
/// A GPU that has finished nothing for this long is compared by what it finished last.
const QUIET_NS: i64 = 2_000_000_000;

/// Processes, by their places in the view.
#[derive(Default)]
pub struct Verdict {
    /// One for each rank or, in a job without ranks, the workers of one parent.
    pub compared: Vec<usize>,
    /// The largest group that agrees. It is empty if no group is the largest.
    pub usual: Vec<usize>,
    /// The other groups.
    pub odd: Vec<Vec<usize>>,
}

impl Verdict {
    pub fn differs(&self, index: usize) -> bool {
        !self.usual.is_empty() && self.odd.iter().any(|group| group.contains(&index))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    state: WriterState,
    stacks: BTreeSet<Vec<String>>,
    gpu_is_overdue: bool,
    last_work: Vec<String>,
}

/// Ways to describe a process, each telling more of them apart than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    /// Ranges such as `request 17` count as one.
    WithoutNumbers,
    Names,
    LastWork,
}

pub fn odd_ones_out(processes: &[Process]) -> Verdict {
    let compared = peers(processes);
    for detail in [Detail::WithoutNumbers, Detail::Names, Detail::LastWork] {
        let mut by_place: BTreeMap<Place, Vec<usize>> = BTreeMap::new();
        for &index in &compared {
            by_place.entry(place(&processes[index], detail, SETTLED_NS)).or_default().push(index);
        }
        let mut groups: Vec<Vec<usize>> = by_place.into_values().collect();
        groups.sort_by_key(|group| (std::cmp::Reverse(group.len()), group[0]));
        match &groups[..] {
            [] | [_] => {}
            [largest, next, ..] if largest.len() > next.len() => {
                // Ranks that entered a range moments apart are on two sides of the limit, and yet together.
                let exact = |index: &usize| place(&processes[*index], detail, i64::MIN);
                let usual_places: BTreeSet<Place> = largest.iter().map(exact).collect();
                let is_in_step = |index: &usize| {
                    usual_places.contains(&exact(index))
                        && !is_far_behind(&processes[*index], largest, processes)
                };
                let mut usual = largest.clone();
                usual.extend(groups[1..].iter().flatten().filter(|index| is_in_step(index)));
                let mut odd = groups[1..].to_vec();
                odd.iter_mut().for_each(|group| group.retain(|index| !usual.contains(index)));
                odd.retain(|group| !group.is_empty());
                if !odd.is_empty() {
                    usual.sort_unstable();
                    return Verdict { compared, usual, odd };
                }
            }
            _ if detail == Detail::WithoutNumbers || compared.len() == 2 => {
                return Verdict { compared, usual: Vec::new(), odd: groups };
            }
            _ => break,
        }
    }
    Verdict { usual: compared.clone(), compared, odd: Vec::new() }
}

/// A collective that some members of its communicator have entered, and others have not.
pub struct Awaited {
    pub collective: Entered,
    pub entered: Vec<usize>,
    pub missing: Vec<usize>,
}

pub fn awaited_collectives(processes: &[Process]) -> Vec<Awaited> {
    let mut members: BTreeMap<u64, Vec<(usize, Entered)>> = BTreeMap::new();
    for (index, process) in processes.iter().enumerate() {
        process
            .collectives
            .iter()
            .for_each(|&it| members.entry(it.communicator).or_default().push((index, it)));
    }
    let awaited = |members: Vec<(usize, Entered)>| {
        let collective = members.iter().map(|(_, it)| *it).max_by_key(|it| it.sequence)?;
        let those = |has_entered: bool| {
            let chosen = members.iter().filter(|(_, it)| (it.sequence == collective.sequence) == has_entered);
            chosen.map(|(index, _)| *index).collect()
        };
        Some(Awaited { collective, entered: those(true), missing: those(false) })
            .filter(|it| !it.missing.is_empty())
    };
    members.into_values().filter_map(awaited).collect()
}

/// Whether it is stuck in a range that the others only pass through.
fn is_far_behind(process: &Process, others: &[usize], processes: &[Process]) -> bool {
    let still_for = |process: &Process| {
        let ranges = process.present.threads.iter().flat_map(|thread| &thread.ranges);
        ranges.map(|range| process.as_of - range.began_ns).min().unwrap_or(0)
    };
    others.iter().all(|&other| still_for(process) > still_for(&processes[other]) + 2 * SETTLED_NS)
}

fn place(process: &Process, detail: Detail, settled_ns: i64) -> Place {
    let label = |range: &RangeNow| {
        let name = format!("{}:{}", range.domain, range.name);
        if detail >= Detail::Names { name } else { name.replace(|c: char| c.is_ascii_digit(), "") }
    };
    let stacks = process.present.threads.iter().map(|thread| {
        let settled = thread.ranges.iter().filter(|range| process.as_of - range.began_ns >= settled_ns);
        settled.map(label).collect::<Vec<_>>()
    });
    let quiet = process.present.gpus.iter().filter(|gpu| process.as_of - gpu.latest.end_ns > QUIET_NS);
    Place {
        state: process.state,
        stacks: stacks.filter(|stack| !stack.is_empty()).collect(),
        gpu_is_overdue: process.gpu_overdue_ns.is_some(),
        last_work: quiet.filter(|_| detail >= Detail::LastWork).map(|gpu| gpu.latest.name.clone()).collect(),
    }
}

/// Data loaders inherit their rank, so each rank is stood for by the process that is likeliest to be it.
fn peers(processes: &[Process]) -> Vec<usize> {
    let key =
        |process: &Process| (process.identity.host, process.identity.pid_namespace, process.identity.pid);
    let ranked: BTreeSet<_> = processes.iter().map(|process| (key(process), process.rank())).collect();
    let mut by_rank: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    let mut by_parent: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, process) in processes.iter().enumerate() {
        let Process { identity, state, .. } = process;
        match process.rank() {
            Some(rank) => by_rank.entry(rank).or_default().push(index),
            None if state.is_alive() => {
                by_parent
                    .entry((identity.host, identity.parent_pid, identity.command))
                    .or_default()
                    .push(index);
            }
            None => {}
        }
    }
    let likelihood = |&index: &usize| {
        let process = &processes[index];
        let (host, namespace, _) = key(process);
        let is_helper = ranked.contains(&((host, namespace, process.identity.parent_pid), process.rank()));
        (process.uses_cuda, !is_helper, process.state.is_alive(), process.identity.began_ns)
    };
    if by_rank.len() > 1 {
        return by_rank.into_values().filter_map(|group| group.into_iter().max_by_key(likelihood)).collect();
    }
    by_parent.into_values().max_by_key(Vec::len).filter(|workers| workers.len() > 2).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use warplight_core::Identity;
    use warplight_core::tables::labels::Style;
    use warplight_report::present::{Present, ThreadNow};

    use super::*;

    /// Each rank is its ranges, each as `name=milliseconds`. Gives the ranks that differ.
    fn odd(ranks: &[&str]) -> Vec<usize> {
        let range = |text: &str| {
            let (name, age) = text.split_once('=').unwrap();
            let began_ns = -age.parse::<i64>().unwrap() * 1_000_000;
            RangeNow { domain: String::new(), name: name.into(), style: Style::PushPop, began_ns }
        };
        let process = |(ranges, rank): (&&str, u32)| Process {
            identity: Identity {
                rank: rank.into(),
                pid: rank + 10,
                parent_pid: 1,
                ..Identity::of_this_process()
            },
            state: WriterState::Running,
            as_of: 0,
            gpu_overdue_ns: None,
            uses_cuda: false,
            is_converted: false,
            collectives: Vec::new(),
            present: Present {
                threads: vec![ThreadNow {
                    id: 1,
                    name: String::new(),
                    ranges: ranges.split(' ').map(range).collect(),
                }],
                ..Present::default()
            },
        };
        let verdict = odd_ones_out(&ranks.iter().zip(0..).map(process).collect::<Vec<_>>());
        (0..ranks.len()).filter(|&index| verdict.differs(index)).collect()
    }

    #[test]
    fn the_rank_that_is_not_in_the_collective_differs() {
        let waiting = "step=900 all_reduce=800";
        assert_eq!(odd(&[waiting, waiting, "step=900 load=850", waiting]), [2]);
        assert_eq!(odd(&["step7=900", "step6=990", "step7=900"]), [1]);
        assert_eq!(odd(&["job1=900 sum=800", "job2=900 sum=800", "job3=900"]), [2]);
    }

    #[test]
    fn a_rank_that_is_stuck_differs_from_those_that_move_on() {
        assert_eq!(odd(&["run=9000 a=3", "run=9000 b=1", "run=9000 a=5000", "run=9000 a=2"]), [2]);
    }

    #[test]
    fn ranks_that_are_in_step_or_all_apart_single_nobody_out() {
        let none: [usize; 0] = [];
        assert_eq!(odd(&["run=9000 a=3", "run=9000 b=1", "run=9000 c=20"]), none);
        assert_eq!(odd(&["step=205", "step=203", "step=198"]), none);
        assert_eq!(odd(&["step=195", "step=193", "step=208"]), none);
        assert_eq!(odd(&["a=900", "b=900"]), none);
        assert_eq!(odd(&["request1=900", "request2=900", "request3=900"]), none);
    }
}
