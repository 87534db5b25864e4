//! A launcher that is one rank of a job: under `srun`, `mpirun` or `torchrun`, it shares its report
//! with the others. It looks after its own processes and converts their logs, as it would alone.

mod agent;
mod ancestors;
mod join;
mod launchers;
mod local_rank;
mod naming;
mod pulse;
mod seat;
mod unrecorded;
mod wall_clock;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use warplight_analysis::text::{counted, duration, for_terminal};
use warplight_analysis::{GpuBusy, gpu_busy};
use warplight_log::ranks::{self, CHOSEN_VARIABLE, INHERITED_VARIABLE, OUTER_VARIABLE};
use warplight_report::job::Roll;
use warplight_report::{Busy, RankSet, Report, Result, Run};

pub use self::join::withdraw;
pub use self::launchers::Member;
use self::launchers::Restarts;
pub use self::local_rank::pass_on_local_rank;
pub use self::naming::claim;
pub use self::pulse::live_rank;
pub use self::seat::Seat;
pub use self::unrecorded::Unrecorded;
use super::{Options, Variables};
use crate::export::{self, Target};
use crate::{console, diagnosis};

/// Notes in a launcher's run which rank it is, and which are to record.
pub fn describe(run: &mut Run, member: Option<&Member>, chosen: Option<&RankSet>) {
    run.chosen_ranks = chosen.map(RankSet::to_string);
    if let Some(member) = member {
        (run.job, run.rank) = (Some(member.job.id.clone()), Some(member.rank));
        run.clock_error_ns = wall_clock::error_ns();
    }
}

/// Each process goes by its own rank, which need not be its launcher's: `srun warplight torchrun`.
pub fn variables(run: &Run) -> Variables {
    let pairs = [
        (CHOSEN_VARIABLE, run.chosen_ranks.clone()),
        (INHERITED_VARIABLE, run.rank.map(|rank| rank.to_string())),
        (OUTER_VARIABLE, ranks::outer()),
    ];
    pairs.into_iter().filter_map(|(name, value)| Some((name.into(), Some(value?.into())))).collect()
}

/// Plans the exports. A rank that cannot have them still runs, and the report can be exported later.
pub fn plan_exports(
    member: Option<&Member>,
    options: &Options,
    report: &Path,
) -> anyhow::Result<Vec<Target>> {
    let planned = export::plan(&options.export, report, options.force_overwrite);
    match planned {
        Err(error) if member.is_some() || Restarts::from_environment().total() > 0 => {
            if member.is_none_or(|member| member.rank == 0) {
                let report = console::shell_word(report);
                console::say(format_args!(
                    "warning: ignoring --export, so use `warplight export {report}` afterwards: {error:#}"
                ));
            }
            Ok(Vec::new())
        }
        planned => planned,
    }
}

/// Whether `--ranks` is why this launcher's processes recorded nothing.
pub fn is_left_out(own: &Report, run: &Run) -> bool {
    let chosen = run.chosen_ranks.as_ref().and_then(|list| list.parse::<RankSet>().ok());
    own.processes.is_empty() && run.rank.zip(chosen).is_some_and(|(rank, chosen)| !chosen.contains(rank))
}

pub fn busy(own: &Report) -> Result<Vec<Busy>> {
    let brief = |gpu: GpuBusy| Busy { device: gpu.device, busy_ns: gpu.busy_ns, span_ns: gpu.span_ns };
    Ok(gpu_busy(own)?.into_iter().map(brief).collect())
}

/// The first line of a job's summary: who ran, and how each ended.
pub fn headline(report: &Report, roll: &Roll, own: &Run) -> String {
    let unfinished = roll.unfinished();
    let mut by_ending: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for (exit, rank) in report.runs.iter().filter_map(|run| run.exit.zip(run.rank)) {
        by_ending.entry(diagnosis::describe_exit(exit)).or_default().push(rank);
    }
    let ending = |(how, ranks): (String, Vec<u32>)| {
        let how = if ranks.len() > 1 { how.replace("was ", "were ") } else { how };
        format!("{} {how}", RankSet::from_iter(ranks).in_words())
    };
    // A container has a host name of its own, so processes count only where their launcher left no run.
    let lost = report.processes.iter().filter(|it| it.rank.is_some_and(|rank| unfinished.contains(rank)));
    let of_processes = lost.map(|process| &process.host);
    let hosts: BTreeSet<&String> = report.runs.iter().map(|run| &run.host).chain(of_processes).collect();
    let longest = report.runs.iter().map(|run| run.ended_ns.saturating_sub(run.began_ns)).max();
    format!(
        "{} ran as {} on {} for {}: {}",
        for_terminal(&own.command),
        counted(roll.seated.len(), "rank", "ranks"),
        counted(hosts.len() as u64, "host", "hosts"),
        duration(longest.unwrap_or(0) as f64),
        by_ending.into_iter().map(ending).collect::<Vec<_>>().join(", ")
    )
}

/// How busy the ranks kept their GPUs: the two ends, which show a straggler, and the middle.
pub fn gpu_line(report: &Report) -> Option<String> {
    let share = |gpu: &Busy| 100.0 * gpu.busy_ns as f64 / gpu.span_ns.max(1) as f64;
    let all =
        report.runs.iter().flat_map(|run| run.gpus.iter().map(move |gpu| (share(gpu), run, gpu.device)));
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.rank.cmp(&b.1.rank)));
    let one = |(share, run, device): &(f64, &Run, u32)| {
        format!("{share:.1}% (rank {}, GPU {device} of {})", run.rank.unwrap_or(0), for_terminal(&run.host))
    };
    match &all[..] {
        [] => None,
        [only] => Some(format!("busy {}", one(only))),
        [least, .., most] => {
            let median = all[(all.len() - 1) / 2].0.midpoint(all[all.len() / 2].0);
            Some(format!("busy from {} to {}; median {median:.1}%", one(least), one(most)))
        }
    }
}
