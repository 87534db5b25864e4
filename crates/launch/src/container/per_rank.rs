//! `warplight profile -- srun docker run ...` becomes `srun warplight profile -- docker run ...`.
//!
//! Only a launcher on the container's own node knows its rank, can ask its engine, and can give that
//! engine files. The ranks then join one report, as those of any job do.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use warplight_core::shell;

use super::line::Line;
use super::pyxis;

/// Its arguments are how many words warplight's own command has, that command, and the user's. On a
/// node that lacks warplight, the user's runs alone.
const ON_EACH_NODE: &str = "n=$1; shift; [ -x \"$1\" ] || { \
    echo \"warplight: this rank runs unrecorded, because its node has no $1\" >&2; shift \"$n\"; }; exec \"$@\"";

/// Returns only if the command is not of that kind, or cannot be executed.
pub fn become_launcher_of_ranks(command: &[OsString]) {
    let Some(words) = rewritten(command) else { return };
    log::info!("running {}", shell::command_line(&words));
    // The ordinary launch fails in the same way, and explains it.
    let _ = Command::new(&words[0]).args(&words[1..]).exec();
}

fn rewritten(command: &[OsString]) -> Option<Vec<OsString>> {
    let line = Line::parse(command).filter(|line| line.starts_container() || line.enters_container())?;
    let launcher = line.wrappers.iter().rfind(|wrapper| wrapper.starts_ranks())?;
    if pyxis::srun_of(&line.wrappers).is_some() {
        return None;
    }
    let typed: Vec<OsString> = env::args_os().skip(1).collect();
    let own = [&[env::current_exe().ok()?.into()], typed.strip_suffix(command)?].concat();
    let shell = ["/bin/sh", "-c", ON_EACH_NODE, "sh", &own.len().to_string()].map(OsString::from);
    let (outside, inside) = command.split_at(launcher.words.end);
    if inside.iter().any(|word| word == ":") {
        log::info!("only the ranks before the `:` are recorded; put `warplight profile` in each part");
    }
    Some([outside, &shell, &own, inside].concat())
}
