//! The launches of one kernel with one shape, together.

use foldhash::HashMap;

use super::Launch;

/// The launches of one kernel with one shape, on one model of GPU.
pub struct Group<'a> {
    pub launches: u64,
    pub total_ns: i128,
    /// The launch of median duration, whose figures are shown: an average of launches is no launch.
    pub typical: &'a Launch<'a>,
    /// Its place among all selected launches.
    pub typical_id: usize,
}

/// By total duration, greatest first.
pub fn groups<'a>(launches: &'a [Launch<'a>]) -> Vec<Group<'a>> {
    let mut members: HashMap<_, Vec<usize>> = HashMap::default();
    for (id, launch) in launches.iter().enumerate() {
        let model = launch.device().map(|device| &device.name);
        let key = (
            &launch.name,
            launch.outcome,
            model,
            launch.grid(),
            launch.block(),
            launch.row.dynamic_shared_bytes,
        );
        members.entry(key).or_default().push(id);
    }
    let group = |mut ids: Vec<usize>| {
        let count = ids.len() as u64;
        let total_ns = ids.iter().filter_map(|&id| launches[id].duration_ns).map(i128::from).sum();
        // A launch that could not be replayed has only some of the metrics.
        let most_metrics = ids.iter().map(|&id| launches[id].metrics.len()).max();
        ids.retain(|&id| Some(launches[id].metrics.len()) == most_metrics);
        ids.sort_by_key(|&id| launches[id].duration_ns);
        let untimed = ids.partition_point(|&id| launches[id].duration_ns.is_none());
        let typical_id = ids[(untimed + ids.len() - 1).div_ceil(2).min(ids.len() - 1)];
        Group { launches: count, total_ns, typical: &launches[typical_id], typical_id }
    };
    let mut groups: Vec<Group<'a>> = members.into_values().map(group).collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.total_ns), group.typical_id));
    groups
}
