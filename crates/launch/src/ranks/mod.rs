//! A launcher that is one rank of a job: under `srun`, `mpirun` or `torchrun`, it shares its report
//! with the others. It looks after its own processes and converts their logs, as it would alone.

pub(crate) mod agent;
mod ancestors;
pub(crate) mod heartbeat;
mod launchers;
mod rank_dir;
mod wall_clock;

use warplight_core::RankSet;
use warplight_core::ranks::{self, CHOSEN_VARIABLE, INHERITED_VARIABLE, OUTER_VARIABLE};
use warplight_report::Run;

pub use self::launchers::Member;
pub(crate) use self::launchers::Restarts;
pub(crate) use self::rank_dir::RankDir;

/// Notes in a launcher's run which rank it is, and which are to record.
pub(crate) fn describe(run: &mut Run, member: Option<&Member>, chosen: Option<&RankSet>) {
    run.chosen_ranks = chosen.map(RankSet::to_string);
    if let Some(member) = member {
        (run.job, run.rank) = (Some(member.job.id.clone()), Some(member.rank));
        run.clock_error_ns = wall_clock::error_ns();
    }
}

/// Each process goes by its own rank, which need not be its launcher's: `srun warplight torchrun`.
pub(crate) fn variables(run: &Run) -> Vec<(String, String)> {
    let pairs = [
        (CHOSEN_VARIABLE, run.chosen_ranks.clone()),
        (INHERITED_VARIABLE, run.rank.map(|rank| rank.to_string())),
        (OUTER_VARIABLE, ranks::outer()),
    ];
    pairs.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
