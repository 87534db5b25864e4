//! Collectives across ranks: which kernels were the same collective, and how much of each was waiting.
//!
//! A collective ends on all ranks together. So the rank on which it is shortest came last, and had only the
//! transfer to do. That needs no common clock.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use warplight_core::collectives::Kind;
use warplight_report::collectives::CollectiveKernel;
use warplight_report::{Report, Result};

/// One GPU's communication kernels, in order of start.
pub struct Participant {
    pub rank: Option<u32>,
    /// Its recording began with its process.
    pub is_whole: bool,
    pub kernels: Vec<CollectiveKernel>,
}

/// A participant's place, and its kernel's.
pub type Member = (usize, usize);

pub fn participants(reports: &[Report]) -> Result<Vec<Participant>> {
    let mut all = Vec::new();
    for report in reports {
        let mut own = Vec::new();
        for process in &report.processes {
            let mut by_device: BTreeMap<u32, Vec<CollectiveKernel>> = BTreeMap::new();
            for kernel in report.collective_kernels(process)? {
                by_device.entry(kernel.device).or_default().push(kernel);
            }
            let (rank, is_whole) = (process.rank.filter(|_| by_device.len() == 1), process.windows.is_none());
            own.extend(by_device.into_values().map(|kernels| Participant { rank, is_whole, kernels }));
        }
        if has_every_process(report) {
            count_ranks(&mut own);
        }
        all.append(&mut own);
    }
    Ok(all)
}

fn has_every_process(report: &Report) -> bool {
    let ranks: BTreeSet<u32> = report.processes.iter().filter_map(|process| process.rank).collect();
    let is_recorded_here =
        report.processes.iter().all(|it| it.imported_from.is_none() && it.windows.is_none());
    let filter = report.filter();
    is_recorded_here
        && report.job_ranks().is_some_and(|job| job.job.size == Some(ranks.len() as u32))
        && filter.pids.is_empty()
        && filter.ranks.is_empty()
        && !filter.drops_events()
}

/// NCCL does not say how large a split communicator is, until it is destroyed.
fn count_ranks(participants: &mut [Participant]) {
    let mut members: BTreeMap<Rc<str>, u32> = BTreeMap::new();
    for participant in participants.iter() {
        // Two ranks may talk without the others.
        let kernels = participant.kernels.iter().filter(|kernel| kernel.details.sequence.is_some());
        for group in kernels.map(|kernel| &kernel.details.group).collect::<BTreeSet<_>>() {
            *members.entry(group.clone()).or_default() += 1;
        }
    }
    for kernel in participants.iter_mut().flat_map(|participant| &mut participant.kernels) {
        if let (None, Some(&ranks)) = (kernel.details.ranks, members.get(&kernel.details.group)) {
            kernel.details.set_ranks(ranks);
        }
    }
}

/// The kernels of each collective that several participants have, by its communicator and its order there.
pub fn matched(participants: &[Participant]) -> Vec<Vec<Member>> {
    // By group, each participant's kernels.
    let mut groups: BTreeMap<&str, BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
    for (who, participant) in participants.iter().enumerate() {
        for (place, kernel) in participant.kernels.iter().enumerate() {
            let details = &kernel.details;
            if !details.group.is_empty() && !details.kind.is_some_and(Kind::is_between_two) {
                groups.entry(&details.group).or_default().entry(who).or_default().push(place);
            }
        }
    }
    let mut all = Vec::new();
    for group in groups.into_values().filter(|group| is_of_one_job(participants, group)) {
        all.extend(match_group(participants, &group));
    }
    all
}

/// PyTorch's groups have the same names in every job.
fn is_of_one_job(participants: &[Participant], group: &BTreeMap<usize, Vec<usize>>) -> bool {
    let ranks: Vec<u32> = group.keys().filter_map(|&who| participants[who].rank).collect();
    group.len() > 1 && ranks.iter().collect::<BTreeSet<_>>().len() == ranks.len()
}

fn match_group(participants: &[Participant], group: &BTreeMap<usize, Vec<usize>>) -> Vec<Vec<Member>> {
    let kernel = |(who, place): Member| &participants[who].kernels[place];
    let calls = |(&who, places): (&usize, &Vec<usize>)| -> Vec<_> {
        places.iter().map(|&place| &kernel((who, place)).details).map(|it| (it.kind, it.bytes())).collect()
    };
    // With no numbers, or with those of a graph's capture, only recordings of the very same stretch can be paired.
    let first = group.iter().next().map(calls);
    let are_alike = group.iter().all(|own| Some(calls(own)) == first);
    let mut by_key: BTreeMap<(Option<u64>, u32), Vec<Member>> = BTreeMap::new();
    for (&who, places) in group {
        let mut seen: BTreeMap<Option<u64>, u32> = BTreeMap::new();
        for &place in places {
            let own = kernel((who, place));
            let count = seen.entry(own.details.sequence).or_default();
            let is_numbered =
                own.details.sequence.is_some() && (!own.is_in_graph || participants[who].is_whole);
            if is_numbered || are_alike {
                by_key.entry((own.details.sequence, *count)).or_default().push((who, place));
            }
            *count += 1;
        }
    }
    let is_one = |members: &Vec<Member>| {
        members.len() > 1 && members.iter().all(|&it| kernel(it).operation == kernel(members[0]).operation)
    };
    by_key.into_values().filter(is_one).collect()
}

/// For each kernel of each participant, the time of its collective's transfer, where other ranks show that.
pub fn transfer_times(participants: &[Participant]) -> Vec<Vec<Option<i64>>> {
    let mut times: Vec<Vec<Option<i64>>> =
        participants.iter().map(|it| vec![None; it.kernels.len()]).collect();
    for members in matched(participants) {
        let shortest = members.iter().map(|&(who, place)| participants[who].kernels[place].duration_ns).min();
        for (who, place) in members {
            times[who][place] = shortest;
        }
    }
    times
}
