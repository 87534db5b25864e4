//! The commands that warplight itself gives to a container tool, beside the user's own.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::line::Line;

/// The start of a line, without the wrappers that are meant for the job alone, such as `timeout`.
/// It never asks for a password: the job may have the terminal, or nobody may be there to answer.
pub fn words_up_to(line: &Line, end: usize) -> Vec<OsString> {
    let mut words = Vec::new();
    for wrapper in &line.wrappers {
        let own = &line.words[wrapper.words.clone()];
        if wrapper.changes_user() {
            words.extend([&own[..1], &["-n".into()], &own[1..]].concat());
        } else if wrapper.name == "env" {
            words.extend_from_slice(own);
        }
    }
    words.extend_from_slice(&line.words[line.program..end]);
    words
}

/// The client of a line's engine, with its own flags, such as `sudo -n docker -c gpu`.
pub fn engine_client(line: &Line) -> Vec<OsString> {
    let Some(engine) = line.name().strip_suffix("-compose") else {
        return words_up_to(line, line.engine_end);
    };
    let mut words = words_up_to(line, line.program);
    words.push(engine.into());
    words.extend(
        line.named("-H --host --context", true).flat_map(|it| &line.words[it.words.clone()]).cloned(),
    );
    words
}

/// A command that neither reads the terminal nor writes to it, and that a signal can end.
pub fn quietly(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: between fork and exec, the closure makes only system calls, on a set that is its own.
    unsafe {
        command.pre_exec(|| {
            let mut none = MaybeUninit::uninit();
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
            Ok(())
        })
    };
    command
}

/// Gives a command a session of its own.
pub fn leave_terminal(command: &mut Command) {
    // SAFETY: between fork and exec, the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// What a client prints for these arguments, if it succeeds.
pub fn answer(client: &[OsString], arguments: &[&str]) -> Option<String> {
    let done = quietly(client).args(arguments).stdout(Stdio::piped()).output().ok()?;
    done.status.success().then(|| String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

/// Starts a client and gives its pid. The launcher reaps it, with its other children.
pub fn start(client: &[OsString], arguments: &[&str]) -> Option<u32> {
    quietly(client).args(arguments).spawn().ok().map(|child| child.id())
}
