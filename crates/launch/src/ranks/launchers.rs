//! Which job a launcher is a rank of, from the variables that `srun`, `mpirun`, `torchrun` and others set.
//!
//! Launchers nest, and each hands the variables of those around it to all its tasks alike. Only the
//! innermost one's rank tells the tasks apart, and its variables are those that the fewest ancestors have.

use std::env;
use std::ffi::OsString;

use warplight_core::RankSet;
use warplight_report::FORMAT_VERSION;
use warplight_report::job::Job;

use super::agent::Agent;
use super::ancestors::{self, Environment};

/// Names the job where its launcher does not. `none` keeps this launcher out of any.
const JOB: &str = "WARPLIGHT_JOB";
/// The step of the shell that `salloc` opens with `use_interactive_step`.
const INTERACTIVE_STEP: &str = "4294967290";

#[derive(PartialEq)]
struct Launcher {
    name: &'static str,
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    /// Unless one of these is set, or [`JOB`], the rank's variable is left over from something else.
    signs: &'static [&'static str],
    /// The same for all ranks of a job, and as far as possible for no other.
    identity: &'static [&'static str],
}

/// `torchrun` and DeepSpeed.
const PYTORCH: Launcher = Launcher {
    name: "a PyTorch job",
    rank: "RANK",
    size: &["WORLD_SIZE"],
    signs: &["TORCHELASTIC_RUN_ID", "CROSS_RANK"],
    identity: &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_RESTART_COUNT"],
};
/// PyTorch's variables as a script exports them.
const EXPORTED: Launcher = Launcher { signs: &["MASTER_ADDR"], ..PYTORCH };
/// Under Slurm, `mpirun` starts some of its ranks in a step and others outside it.
const OPEN_MPI: Launcher = Launcher {
    name: "an Open MPI job",
    rank: "OMPI_COMM_WORLD_RANK",
    size: &["OMPI_COMM_WORLD_SIZE"],
    signs: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    identity: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"],
};
const FLUX: Launcher = Launcher {
    name: "a Flux job",
    rank: "FLUX_TASK_RANK",
    size: &["FLUX_JOB_SIZE"],
    signs: &["FLUX_JOB_ID"],
    identity: &["FLUX_JOB_ID", "FLUX_JOB_ID_PATH"],
};
/// The `mpiexec` and `aprun` of HPE Cray systems. Not every site's gives a size.
const PALS: Launcher = Launcher {
    name: "a PALS job",
    rank: "PALS_RANKID",
    size: &["PMI_SIZE"],
    signs: &["PALS_APID"],
    identity: &["PALS_APID"],
};
/// MPICH and its relatives, which give their jobs no name.
const PMI: Launcher = Launcher {
    name: "an MPI job",
    rank: "PMI_RANK",
    size: &["PMI_SIZE"],
    signs: &["PMI_SIZE"],
    identity: &["PMI_JOBID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "LSB_JOBID"],
};
/// PMIx has no variable for the size.
const PMIX: Launcher = Launcher {
    name: "a PMIx job",
    rank: "PMIX_RANK",
    size: &[],
    signs: &["PMIX_NAMESPACE"],
    identity: &["PMIX_NAMESPACE"],
};
/// A batch script has a SLURM_PROCID too, but no step.
const SRUN: Launcher = Launcher {
    name: "a Slurm step",
    rank: "SLURM_PROCID",
    size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    signs: &["SLURM_STEP_ID"],
    identity: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"],
};

/// Where the ancestors do not tell which is innermost, the first counts.
const LAUNCHERS: [&Launcher; 8] = [&PYTORCH, &OPEN_MPI, &FLUX, &PALS, &PMI, &PMIX, &SRUN, &EXPORTED];

/// This launcher's place in a job of several ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub job: Job,
    pub rank: u32,
    pub agent: Option<Agent>,
}

impl Member {
    pub fn from_environment(command: &[OsString], chosen: Option<&RankSet>) -> Option<Self> {
        let mut origin = Origin::of_this_process();
        // A `RANK` that was exported before such a command is meant for its tasks.
        if crate::container::starts_ranks(command) {
            origin.own.remove(EXPORTED.rank);
        }
        let mut member = origin.member()?;
        member.job.chosen_ranks = chosen.map(RankSet::to_string);
        Some(member)
    }
}

/// How often this command has been started again, whether or not it is one of several ranks.
#[derive(Clone, Copy, Default)]
pub struct Restarts {
    pub of_slurm: u32,
    /// As this node's agent counts them. `None` without `torchrun`.
    of_torchrun: Option<u32>,
}

impl Restarts {
    pub fn from_environment() -> Self {
        let number = |name| env::var(name).ok()?.parse::<u16>().ok().map(u32::from);
        if env::var_os(JOB).is_some_and(|name| name == "none") {
            return Self::default();
        }
        Self {
            of_slurm: number("SLURM_RESTART_COUNT").unwrap_or(0),
            of_torchrun: number("TORCHELASTIC_RESTART_COUNT"),
        }
    }

    pub fn total(self) -> u32 {
        self.of_slurm + self.of_torchrun.unwrap_or(0)
    }

    /// Whether this may be a restart. Under `torchrun` it may, whatever the count says.
    pub fn are_expected(self) -> bool {
        self.of_slurm > 0 || self.of_torchrun.is_some()
    }
}

/// What is known of how a process was started.
#[derive(Default)]
struct Origin {
    own: Environment,
    ancestors: Vec<Environment>,
    was_typed: bool,
}

impl Origin {
    fn of_this_process() -> Self {
        let text =
            |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
        let mut origin = Self { own: env::vars_os().filter_map(text).collect(), ..Self::default() };
        if LAUNCHERS.iter().any(|launcher| origin.get(launcher.rank).is_some()) {
            origin.ancestors = ancestors::environments();
            origin.was_typed = ancestors::was_typed();
        }
        origin
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.own.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    fn size(&self, launcher: &Launcher) -> Option<u32> {
        launcher.size.iter().find_map(|name| self.number(name))
    }

    fn member(&self) -> Option<Member> {
        let named = self.get(JOB);
        if named == Some("none") {
            return None;
        }
        let launcher = self.innermost()?;
        let size = self.size(launcher);
        let agent_folder = self.get("TORCHELASTIC_ERROR_FILE").and_then(|file| file.rsplit_once("/attempt_"));
        let agent_folder = agent_folder.map(|(folder, _)| folder).filter(|_| launcher.rank == PYTORCH.rank);
        let size_text = size.map(|size| size.to_string());
        let mut identity = vec![Some(launcher.name), size_text.as_deref()];
        if named.is_some() {
            identity.push(named);
        } else {
            identity.extend(launcher.identity.iter().map(|name| self.get(name)));
            // By default every `torchrun` has the same id and port. On one node, its folder tells it apart.
            identity.push(agent_folder.filter(|_| self.get("LOCAL_WORLD_SIZE") == self.get("WORLD_SIZE")));
        }
        let job = Job {
            format_version: FORMAT_VERSION,
            id: hash(&format!("{identity:?}")),
            launcher: launcher.name.to_owned(),
            size,
            chosen_ranks: None,
        };
        let restarts = self.number("TORCHELASTIC_RESTART_COUNT").unwrap_or(0);
        let agent = agent_folder.map(|folder| Agent { id: hash(folder), restarts });
        Some(Member { job, rank: self.number(launcher.rank)?, agent })
    }

    /// The innermost launcher that has started several tasks.
    fn innermost(&self) -> Option<&'static Launcher> {
        let mut found: Vec<&Launcher> = LAUNCHERS.into_iter().filter(|it| self.has_tasks(it)).collect();
        let has_sign = |launcher: &&Launcher| launcher.signs.iter().any(|name| self.get(name).is_some());
        if self.get(JOB).is_none() || found.iter().any(has_sign) {
            found.retain(has_sign);
        }
        // With one process for each task, an exported RANK is at best a copy of the task's own.
        let is_copied = |launcher: &&Launcher| {
            launcher.rank != EXPORTED.rank
                && self.size(&EXPORTED).is_none_or(|size| self.size(launcher) == Some(size))
        };
        if found.iter().any(is_copied) {
            found.retain(|launcher| **launcher != EXPORTED);
        }
        found.into_iter().min_by_key(|launcher| self.depth(launcher))
    }

    fn has_tasks(&self, launcher: &Launcher) -> bool {
        if self.number(launcher.rank).is_none() || self.size(launcher).is_some_and(|size| size < 2) {
            return false;
        }
        if *launcher == SRUN {
            return !self.is_slurm_shell() || self.get(JOB).is_some();
        }
        !self.is_slurm_plugin(launcher) || self.get(SRUN.rank).is_none()
    }

    /// `srun --pty` and `salloc` give one task a shell, and what is typed there runs once. Steps that
    /// are started from that shell inherit its variables, but not its terminal.
    fn is_slurm_shell(&self) -> bool {
        let is_interactive = self.get("SLURM_STEP_ID") == Some(INTERACTIVE_STEP);
        is_interactive || self.was_typed && self.get("SLURM_PTY_PORT").is_some()
    }

    /// Whether `srun --mpi` set these variables. They then name its step, and say less than its own.
    fn is_slurm_plugin(&self, launcher: &Launcher) -> bool {
        let Some((job, step)) = self.get("SLURM_JOB_ID").zip(self.get("SLURM_STEP_ID")) else { return false };
        if *launcher == PMIX {
            return self.get("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm.pmix."));
        }
        *launcher == PALS && self.get("PALS_APID") == Some(&format!("{job}.{step}"))
    }

    /// How many ancestors in a row started with this launcher's variables as we have them.
    fn depth(&self, launcher: &Launcher) -> usize {
        let names = [&[launcher.rank], launcher.size, launcher.signs].concat();
        let shares = |theirs: &&Environment| names.iter().all(|&name| theirs.get(name) == self.own.get(name));
        self.ancestors.iter().take_while(shares).count()
    }
}

/// FNV-1a, which is the same in every build, as the standard library's hash need not be.
pub fn hash(text: &str) -> String {
    let mix = |sum: u64, byte: u8| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(variables: &str) -> Environment {
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn member(variables: &str) -> Option<Member> {
        Origin { own: environment(variables), ..Origin::default() }.member()
    }

    fn id(variables: &str) -> String {
        member(variables).unwrap().job.id
    }

    const STEP: &str = "SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=16";

    #[test]
    fn a_batch_script_a_shell_or_a_stray_variable_is_no_job() {
        assert_eq!(member(STEP).map(|it| (it.rank, it.job.size)), Some((1, Some(2))));
        for alone in ["SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=16", "RANK=3", "OMPI_COMM_WORLD_RANK=3"] {
            assert_eq!(member(alone), None, "{alone}");
        }
        for more in ["SLURM_STEP_ID=4294967290", "SLURM_STEP_NUM_TASKS=1", "WARPLIGHT_JOB=none"] {
            assert_eq!(member(&format!("{STEP} {more}")), None, "{more}");
        }
    }

    #[test]
    fn the_launcher_whose_variables_the_fewest_ancestors_have_is_the_innermost() {
        let flux = "FLUX_JOB_ID=f1 FLUX_TASK_RANK=0 FLUX_JOB_SIZE=4 PMI_RANK=0 PMI_SIZE=4";
        let rank = |outer: &str, inner: &str| {
            let own = environment(&format!("{outer} {inner}"));
            Origin { own, ancestors: vec![environment(outer)], was_typed: false }.member().map(|it| it.rank)
        };
        assert_eq!(rank(STEP, flux), Some(0));
        assert_eq!(rank(flux, STEP), Some(1));
        assert_eq!(rank(flux, "PMI_RANK=7 PMI_SIZE=8"), Some(7));
    }

    #[test]
    fn another_step_or_a_requeue_is_another_job_and_another_rank_is_not() {
        assert_eq!(id(STEP), id(&format!("{STEP} SLURM_PROCID=0")));
        for other in ["SLURM_STEP_ID=1", "SLURM_JOB_ID=6", "SLURM_RESTART_COUNT=1", "WARPLIGHT_JOB=x"] {
            assert_ne!(id(STEP), id(&format!("{STEP} {other}")), "{other}");
        }
    }

    #[test]
    fn mpirun_under_slurm_is_one_job_inside_and_outside_the_step_of_its_daemons() {
        let mpi = "OMPI_COMM_WORLD_SIZE=8 PMIX_NAMESPACE=7 SLURM_JOB_ID=5 OMPI_COMM_WORLD_RANK=";
        let far = member(&format!("{STEP} {mpi}6")).unwrap();
        assert_eq!((far.rank, far.job.id), (6, id(&format!("{mpi}0"))));
    }

    #[test]
    fn torchrun_goes_by_its_temporary_folder_only_where_all_ranks_share_it() {
        let torchrun = |local: u32, folder: &str, rank: u32| {
            id(&format!(
                "TORCHELASTIC_RUN_ID=none WORLD_SIZE=4 LOCAL_WORLD_SIZE={local} RANK={rank} \
                 TORCHELASTIC_ERROR_FILE=/tmp/{folder}/attempt_0/{rank}/error.json"
            ))
        };
        assert_eq!(torchrun(4, "a", 0), torchrun(4, "a", 1));
        assert_ne!(torchrun(4, "a", 0), torchrun(4, "b", 1));
        assert_eq!(torchrun(2, "a", 0), torchrun(2, "b", 3));
    }
}
