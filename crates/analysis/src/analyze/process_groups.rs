//! Which GPUs a report has, and which processes must be read together because they share one.

use foldhash::HashMap;
use warplight_report::{Process, Report, Result};

/// A process, with each device number that it used and that GPU's place in the group.
pub type Member<'a> = (&'a Process, Vec<(u32, usize)>);

#[derive(Default)]
pub struct ProcessGroup<'a> {
    pub members: Vec<Member<'a>>,
    pub gpus: usize,
}

/// A device's number means something only on one host or, in an import, in one file or merged part.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Uuid(&'a str),
    Number([Option<&'a str>; 2], u32),
}

/// Those with no GPU come last, one at a time.
pub fn process_groups(report: &Report) -> Result<Vec<ProcessGroup<'_>>> {
    let mut numbers: HashMap<(&str, Identity<'_>), usize> = HashMap::default();
    let mut members: Vec<Member<'_>> = Vec::new();
    for process in &report.processes {
        let used = report.devices_used(process)?;
        let gpu = |device: u32| {
            let uuid =
                process.device(device).map(|known| known.uuid.as_str()).filter(|uuid| !uuid.is_empty());
            let source = [process.imported_from.as_deref(), process.merged_part.as_deref()];
            let identity = uuid.map_or(Identity::Number(source, device), Identity::Uuid);
            let next = numbers.len();
            (device, *numbers.entry((&process.host, identity)).or_insert(next))
        };
        members.push((process, used.into_iter().map(gpu).collect()));
    }
    // Each GPU points to an earlier one that some process ties it to, or to itself.
    let mut ties: Vec<usize> = (0..numbers.len()).collect();
    let root = |ties: &[usize], mut gpu: usize| {
        while ties[gpu] != gpu {
            gpu = ties[gpu];
        }
        gpu
    };
    for pair in members.iter().flat_map(|(_, gpus)| gpus.windows(2)) {
        let (a, b) = (root(&ties, pair[0].1), root(&ties, pair[1].1));
        ties[a.max(b)] = a.min(b);
    }
    let mut process_groups: Vec<ProcessGroup<'_>> = ties.iter().map(|_| ProcessGroup::default()).collect();
    let place_in_group = |gpu: usize| {
        let group = &mut process_groups[root(&ties, gpu)];
        group.gpus += 1;
        group.gpus - 1
    };
    let places: Vec<usize> = (0..ties.len()).map(place_in_group).collect();
    for (process, mut gpus) in members {
        let group = gpus.first().map_or(process_groups.len(), |&(_, gpu)| root(&ties, gpu));
        gpus.iter_mut().for_each(|(_, gpu)| *gpu = places[*gpu]);
        process_groups.resize_with(process_groups.len().max(group + 1), ProcessGroup::default);
        process_groups[group].members.push((process, gpus));
    }
    process_groups.retain(|group| !group.members.is_empty());
    Ok(process_groups)
}
