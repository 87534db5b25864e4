//! Putting the hosts of one job on one clock.
//!
//! Each host moves by one constant, so that durations and nesting stay exactly as recorded. Drift
//! during the run goes into the uncertainty.

use std::collections::BTreeMap;
use std::thread;

use warplight_core::tables::Kernel;

use super::collectives::Collectives;
use super::{Alignment, Member};
use crate::threads::join;
use crate::{Basis, HostClock};

/// How many hosts that matched no other are kept for later ones to match, besides the reference.
const MAX_ANCHORS: usize = 4;
/// How many of a host's processes are searched for collectives.
const MAX_TRIES: usize = 2;
const MAX_THREADS: usize = 8;

struct Host<'a> {
    name: &'a str,
    /// In order of rank.
    members: Vec<Member<'a>>,
}

/// A clock for each host, with its processes. There are none if there is nothing to align.
pub(super) fn align(
    members: Vec<Member<'_>>,
    alignment: Alignment,
    max_skew_ns: i64,
) -> Vec<(HostClock, Vec<Member<'_>>)> {
    let hosts = hosts(members);
    if hosts.len() < 2 {
        return Vec::new();
    }
    let mut clocks: Vec<HostClock> = hosts.iter().map(|host| host.by_wall_clock(&hosts[0])).collect();
    (clocks[0].basis, clocks[0].uncertainty_ns) = (Basis::Reference, Some(0));
    if alignment == Alignment::Collectives {
        refine(&hosts, &mut clocks, max_skew_ns);
    }
    // Traces that name no host may well be from one.
    let is_known = |(host, clock): (&Host<'_>, &HostClock)| {
        !host.members[0].process.host.is_empty() || matches!(clock.basis, Basis::Collectives(_))
    };
    if !hosts.iter().zip(&clocks).skip(1).any(is_known) {
        return Vec::new();
    }
    clocks.into_iter().zip(hosts.into_iter().map(|host| host.members)).collect()
}

/// In order of their lowest ranks.
fn hosts(mut members: Vec<Member<'_>>) -> Vec<Host<'_>> {
    let order = |member: &Member<'_>| (member.process.rank.unwrap_or(u32::MAX), member.input);
    members.sort_by_key(order);
    let mut by_name: BTreeMap<&str, Vec<Member<'_>>> = BTreeMap::new();
    for member in members {
        let file = if member.process.host.is_empty() { member.process.imported_from.as_ref() } else { None };
        by_name.entry(file.unwrap_or(&member.process.host)).or_default().push(member);
    }
    let mut hosts: Vec<Host<'_>> =
        by_name.into_iter().map(|(name, members)| Host { name, members }).collect();
    hosts.sort_by_key(|host| order(&host.members[0]));
    hosts
}

fn refine(hosts: &[Host<'_>], clocks: &mut [HostClock], max_skew_ns: i64) {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut anchors: Vec<(usize, Collectives)> = Vec::new();
    // A few hosts at a time, so that memory does not grow with their number.
    for (index, found) in hosts.chunks(threads).flat_map(read_together).enumerate() {
        let Some(found) = found else { continue };
        let fit = anchors.iter().find_map(|(anchor, theirs)| {
            // Two hosts with the same rank are two runs of a program.
            let apart = clocks[*anchor].ranks.within(&clocks[index].ranks).is_empty();
            let fit = apart.then(|| found.fit_to(theirs))??;
            (fit.offset_ns.saturating_abs() <= max_skew_ns).then_some((*anchor, fit))
        });
        if let Some((anchor, fit)) = fit {
            let clock = &mut clocks[index];
            (clock.basis, clock.against) = (Basis::Collectives(fit.matched), hosts[anchor].name.to_owned());
            (clock.offset_ns, clock.uncertainty_ns) = (fit.offset_ns, Some(fit.uncertainty_ns));
            continue;
        }
        if anchors.len() > MAX_ANCHORS {
            anchors.remove(1);
        }
        anchors.push((index, found));
    }
}

fn read_together(hosts: &[Host<'_>]) -> Vec<Option<Collectives>> {
    thread::scope(|scope| {
        let spawn = |host| thread::Builder::new().spawn_scoped(scope, move || Host::collectives(host)).ok();
        let threads: Vec<_> = hosts.iter().map(spawn).collect();
        threads
            .into_iter()
            .zip(hosts)
            .map(|(thread, host)| thread.map_or_else(|| host.collectives(), join))
            .collect()
    })
}

impl Host<'_> {
    fn collectives(&self) -> Option<Collectives> {
        let working = self.members.iter().filter(|member| member.process.stored::<Kernel>().rows > 0);
        working.take(MAX_TRIES).find_map(|member| Collectives::of(member.report, member.process))
    }

    fn by_wall_clock(&self, reference: &Self) -> HostClock {
        let errors = self.clock_error().zip(reference.clock_error());
        HostClock {
            host: self.name.to_owned(),
            ranks: self.members.iter().filter_map(|member| member.process.rank).collect(),
            basis: Basis::WallClock,
            against: reference.name.to_owned(),
            offset_ns: 0,
            uncertainty_ns: errors.map(|(own, theirs)| own.saturating_add(theirs)),
        }
    }

    fn clock_error(&self) -> Option<i64> {
        self.members[0].report.runs.iter().find(|run| run.host == self.name)?.clock_error_ns
    }
}
