//! What `plan` says of each route, and the files that it has installed.

use crate::driver::Route;

pub fn about(route: Route) -> &'static str {
    match route {
        Route::Node => {
            "A lease lets one user read the driver's profiler-device node, for a time or for one Slurm job.\n\
             It works in containers, under --fakeroot too. It gives nothing but GPU counters, though those of\n\
             every GPU that the user can open, and counters can reveal other users' work on that GPU."
        }
        Route::Perfmon => {
            "`warplight-perfmon CMD` runs one command as its caller, with CAP_PERFMON.\n\
             \n\
             WARNING: CAP_PERFMON also allows CPU sampling of the whole host, which can expose other users'\n\
             and root's secrets. It is off by default, and recommended only for exclusive nodes.\n\
             \n\
             Before driver 610 no per-user grant exists inside a user namespace, such as Apptainer's --fakeroot\n\
             or rootless Podman. For those, upgrade the driver or see `warplight-grant plan --route reload`."
        }
        Route::Reload => {
            "No per-user grant exists before driver 565, nor in a user namespace before 610. Instead, for a\n\
             permitted user's node-exclusive Slurm job, the prolog stops DCGM and the driver's daemons and\n\
             reloads the module with counters open. The epilog restores all three.\n\
             \n\
             WARNING: during that job, anyone who can run a process on the node can read its counters."
        }
    }
}

pub const OPENING: &str = r#"set -eu
umask 022
put() { mkdir -p "${2%/*}"; cat >"$2.new"; chmod "$1" "$2.new"; mv "$2.new" "$2"; }
"#;

pub const UNRESTRICTED: &str = "counters are open to every user here, so a grant adds nothing until \
    NVreg_RestrictProfilingToAdminUsers=0 is taken out of /etc/modprobe.d";

pub fn policy(route: Route) -> String {
    let own = match route {
        Route::Node => "",
        Route::Perfmon => {
            "\n# CAP_PERFMON can expose other users' and root's secrets. \"leased\" lends it to members while they\n\
             # have a lease or a granted job, and \"members\" at any time.\n\
             perfmon = \"off\"\n"
        }
        Route::Reload => {
            "\n# Whether a member's exclusive job may have the module reloaded.\nreload_module = true\n"
        }
    };
    format!("{POLICY}{own}")
}

const POLICY: &str = r#"# Who may be granted GPU counters. Everyone else is refused.
users = []
groups = []
max_lease = "2h"

# A job asks with `srun --exclusive -C gpucounters`.
slurm_constraint = "gpucounters"
allow_shared_nodes = false
"#;

pub const SERVICE: &str = "\
[Unit]
Description=End expired grants of GPU counters

[Service]
Type=oneshot
ExecStart=COMMAND reconcile
SyslogLevel=notice
LogLevelMax=notice
";

pub const TIMER: &str = "\
[Unit]
Description=End expired grants of GPU counters every minute

[Timer]
OnActiveSec=0
OnUnitInactiveSec=55s
AccuracySec=5s

[Install]
WantedBy=timers.target
";

pub const SLURM: &str = "\
Add these to slurm.conf, or call the hooks from the scripts that it already names:

  Prolog=HOOKS/slurm-prolog
  Epilog=HOOKS/slurm-epilog
  PrologFlags=Alloc

Every node that reads those lines needs the hooks. Add FEATURE to the Features of each GPU node, and
restart slurmctld and slurmd. If slurm.conf has a TaskProlog line that names HOOKS, take it out: it
stops every job that runs in a Pyxis container. A permitted user then runs:

  srun --exclusive -C FEATURE CMD";
