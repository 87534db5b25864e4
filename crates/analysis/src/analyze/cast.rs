//! Which GPUs a report has, and which processes must be read together because they share one.

use std::collections::BTreeSet;

use foldhash::HashMap;
use warplight_report::tables::{GpuWork, Graph, Kernel, Memcpy, Memset};
use warplight_report::{Process, Report, Result, Scan};

/// A process, with each device number that it used and that GPU's place in the cast.
pub type Member<'a> = (&'a Process, Vec<(u32, usize)>);

#[derive(Default)]
pub struct Cast<'a> {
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
pub fn casts(report: &Report) -> Result<Vec<Cast<'_>>> {
    let mut numbers: HashMap<(&str, Identity<'_>), usize> = HashMap::default();
    let mut members: Vec<Member<'_>> = Vec::new();
    for process in &report.processes {
        let mut used = BTreeSet::new();
        for add in [devices::<Kernel>, devices::<Memcpy>, devices::<Memset>, devices::<Graph>] {
            add(report, process, &mut used)?;
        }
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
    let mut casts: Vec<Cast<'_>> = ties.iter().map(|_| Cast::default()).collect();
    let place_in_cast = |gpu: usize| {
        let cast = &mut casts[root(&ties, gpu)];
        cast.gpus += 1;
        cast.gpus - 1
    };
    let places: Vec<usize> = (0..ties.len()).map(place_in_cast).collect();
    for (process, mut gpus) in members {
        let cast = gpus.first().map_or(casts.len(), |&(_, gpu)| root(&ties, gpu));
        gpus.iter_mut().for_each(|(_, gpu)| *gpu = places[*gpu]);
        casts.resize_with(casts.len().max(cast + 1), Cast::default);
        casts[cast].members.push((process, gpus));
    }
    casts.retain(|cast| !cast.members.is_empty());
    Ok(casts)
}

fn devices<R: GpuWork>(report: &Report, process: &Process, used: &mut BTreeSet<u32>) -> Result<()> {
    report.scan_process::<R>(process, Scan::of(&["device"]), |batch| {
        used.extend(batch.rows.chunk_by(|a, b| a.span().0 == b.span().0).map(|run| run[0].span().0));
    })
}
