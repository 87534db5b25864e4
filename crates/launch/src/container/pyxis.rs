//! `srun --container-image=...`, with which Slurm's plugin Pyxis starts an Enroot container on each node.

use std::ffi::OsString;
use std::io;

use warplight_core::{CauseId, shell};
use warplight_report::{Exit, Problem, Report, Run};

use super::assignment;
use super::flags::is_among;
use super::mounts::ContainerMounts;
use super::staging::Staging;
use super::wrappers::{self, Wrapper};

/// The `srun` among these wrappers, if it asks for a container.
pub fn srun_of(wrappers: &[Wrapper]) -> Option<&Wrapper> {
    let srun = wrappers.iter().find(|wrapper| wrapper.name == "srun")?;
    let by_variable = ["PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_NAME"]
        .iter()
        .any(|name| wrappers::variable(wrappers, name).is_some());
    (by_variable || srun.flag("--container-image --container-name").is_some()).then_some(srun)
}

/// The command, with the mounts and the variables. A node that cannot see a mount goes on without it.
pub fn rewrite(
    words: &[OsString],
    wrappers: &[Wrapper],
    srun: &Wrapper,
    given: &ContainerMounts,
    staging: &mut Staging,
) -> io::Result<Vec<OsString>> {
    let setting = |flag, name| srun.value(flag).map(str::to_owned).or(wrappers::variable(wrappers, name));
    // Slurm passes on only the last of a repeated flag, and the flag hides the variable.
    let mut mounts = Vec::from_iter(setting("--container-mounts", "PYXIS_CONTAINER_MOUNTS"));
    for mount in &given.mounts {
        let access = if mount.writable { "rw" } else { "ro" };
        mounts.push(format!("{}:{}:{access}+nofail", staging.plain(&mount.source)?, mount.target));
    }
    let mut added = vec![format!("--container-mounts={}", mounts.join(","))];
    let mut replaced = "--container-mounts";
    let exported =
        setting("--export", "SRUN_EXPORT_ENV").or(wrappers::variable(wrappers, "SLURM_EXPORT_ENV"));
    if let Some(list) = exported
        && !list.split(',').any(|name| name.eq_ignore_ascii_case("ALL"))
    {
        let theirs = (!list.eq_ignore_ascii_case("NONE")).then_some(list);
        let ours = given.variables.iter().map(|(name, _)| name.to_string_lossy().into_owned());
        added.push(format!("--export={}", theirs.into_iter().chain(ours).collect::<Vec<_>>().join(",")));
        replaced = "--container-mounts --export";
    }
    let is_replaced =
        |at: usize| srun.flags.iter().any(|flag| is_among(replaced, &flag.name) && flag.words.contains(&at));
    let start = srun.words.start;
    let mut command = words[..start].to_vec();
    command.push("env".into());
    command.extend(given.variables.iter().map(|(name, value)| assignment("", name, value)));
    command.push(words[start].clone());
    command.extend(added.into_iter().map(OsString::from));
    command.extend((start + 1..words.len()).filter(|&at| !is_replaced(at)).map(|at| words[at].clone()));
    Ok(command)
}

/// How many nodes the step runs on, where the command or its allocation says so.
pub fn node_count(wrappers: &[Wrapper], srun: &Wrapper) -> Option<usize> {
    let nodes = match srun.value("-N --nodes") {
        Some(nodes) => nodes.to_owned(),
        None if srun.flag("-n --ntasks -w --nodelist").is_some() => return None,
        None => wrappers::variable(wrappers, "SLURM_JOB_NUM_NODES")?,
    };
    let nodes: usize = nodes.split(['-', ',']).next()?.parse().ok()?;
    Some(
        srun.value("-n --ntasks")
            .and_then(|tasks| tasks.parse().ok())
            .map_or(nodes, |tasks| nodes.min(tasks)),
    )
}

/// Why nodes recorded nothing. This machine's own driver, or its lack of one, has no part in that.
pub fn problem(report: &Report, run: &Run, nodes: Option<usize>) -> Option<Problem> {
    let mut hosts: Vec<&str> = report.processes.iter().map(|process| &*process.host).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let folder = shell::quote_path(report.folder());
    match nodes {
        _ if run.chosen_ranks.is_some() => None,
        _ if hosts.is_empty() && run.exit != Some(Exit::Code(0)) => {
            Some(Problem::new(CauseId::LauncherError, "srun failed before any rank had started to record"))
        }
        _ if hosts.is_empty() => Some(Problem::new(
            CauseId::CudaNotStarted,
            format!(
                "no rank left a log: none called CUDA or NVTX, or the nodes do not share {folder}, or the step \
                 joined a running container, which takes no new mounts"
            ),
        )),
        Some(nodes) if hosts.len() < nodes => Some(Problem::new(
            CauseId::RankMissing,
            format!("of {nodes} nodes, only {} left logs in {folder}", hosts.join(", ")),
        )),
        _ => None,
    }
}
