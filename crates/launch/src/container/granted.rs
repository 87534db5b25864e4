//! Passing a grant of counters on to the command that `kernels` runs.

use std::ffi::OsString;
use std::path::Path;

use warplight_host::grants;
use warplight_host::machine::{Machine, Passed};

use super::line::{Line, Tool};
use super::{address, is_installed};

/// The command, changed if need be so that it has the counters that this user has been granted.
pub fn with_grant(command: &[OsString]) -> Vec<OsString> {
    let changed = match (Machine::at_a_glance().grant_to_pass_on(), Line::parse(command)) {
        (Some(Passed::Node), Some(line)) => grants::node_path().and_then(|node| with_node(&line, &node)),
        // No capability counts in a user's container. A missing program gets the launcher's own message.
        (Some(Passed::Helper), None) if is_installed(&command[0]) => grants::usable_helper().map(|helper| {
            log::info!("using your grant of CAP_PERFMON, through {}", helper.display());
            [&[helper.into(), "--".into()], command].concat()
        }),
        _ => None,
    };
    changed.unwrap_or_else(|| command.to_vec())
}

fn with_node(line: &Line, node: &Path) -> Option<Vec<OsString>> {
    let node = node.to_str()?;
    let is_given =
        line.values("-v --volume --mount -B --bind", false).any(|it| it.contains("/dev/nvidia-caps"));
    if is_given || !line.starts_container() || address::remote_host(line).is_some() {
        return None;
    }
    let flags = match line.tool {
        Tool::Apptainer if hides_devices(line) => vec!["--bind".into(), node.into()],
        // The host's /dev is there already, and a bind into it would be `nodev`.
        Tool::Apptainer => return None,
        Tool::Enroot => vec!["--mount".into(), format!("{node}:{node}:none:x-create=file,bind").into()],
        // The first lets the container use the device, and the second brings the ACL.
        Tool::Engine => {
            let device = (!line.values("--device", false).any(|it| it.starts_with(node)))
                .then(|| format!("--device={node}:{node}:r").into());
            device.into_iter().chain(["-v".into(), format!("{node}:{node}:ro").into()]).collect()
        }
        Tool::Compose => {
            log::info!(
                "Compose takes the profiler's node only from a file: see `warplight compose --counters`",
            );
            return None;
        }
    };
    Some(line.with_flags(&flags))
}

fn hides_devices(line: &Line) -> bool {
    let is_on =
        |name: String| std::env::var(name).is_ok_and(|it| ["1", "t", "true"].contains(&&*it.to_lowercase()));
    let by_variable =
        |prefix| ["CONTAIN", "CONTAINALL", "COMPAT"].iter().any(|name| is_on(format!("{prefix}_{name}")));
    line.has("-c --contain -C --containall --compat")
        || ["APPTAINER", "SINGULARITY"].into_iter().any(by_variable)
}
