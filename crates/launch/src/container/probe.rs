//! Finding out whether the library can load in an image. CUDA and NVTX say nothing when it cannot,
//! so after a run that left no log the image's own loader is asked, in a second container.

use std::ffi::OsString;
use std::process::{Output, Stdio};

use warplight_core::{CauseId, shell};
use warplight_report::Problem;

use super::helper::{self, quietly};
use super::inner_shell::Shell;
use super::line::{Line, Tool};

#[cfg(target_arch = "aarch64")]
const LOADER: &str = "/lib/ld-linux-aarch64.so.1";
#[cfg(not(target_arch = "aarch64"))]
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// The user's flags without which a container may not start at all.
const NEEDED_TO_START: [&str; 5] = ["--platform", "--ulimit", "--cgroups", "--userns", "--security-opt"];

/// `mounts` are the flags that put the library at `library`. None of the user's command runs.
pub fn library_problem(line: &Line, mounts: &[OsString], library: &OsString) -> Option<Problem> {
    let words = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
    let mut command = helper::words_up_to(line, line.verb);
    let verb = command.len();
    match line.tool {
        Tool::Engine => {
            command.extend(words("run --rm --pull never --network none --cap-drop ALL --entrypoint"))
        }
        Tool::Compose => command.extend(words("run --rm --no-deps -T --entrypoint")),
        Tool::Apptainer => command.push("exec".into()),
        // Its `start` always runs the image's entry point.
        Tool::Enroot => return None,
    }
    if line.tool == Tool::Apptainer {
        command.extend([mounts, &line.words[line.verb + 1..=line.target], &[LOADER.into()]].concat());
    } else {
        command.push(LOADER.into());
        for flag in NEEDED_TO_START {
            command.extend(line.values(flag, false).map(|value| format!("{flag}={value}").into()));
        }
        command.extend(mounts.iter().cloned().chain(line.has("--rootfs").then(|| "--rootfs".into())));
        command.push(line.words[line.target].clone());
    }
    command.extend(["--list".into(), library.clone()]);
    let mut done = quietly(&command).stdout(Stdio::piped()).stderr(Stdio::piped()).output().ok()?;
    let judged = |done: &Output| {
        let said = [&done.stderr[..], &done.stdout].join(&b'\n');
        judge(&String::from_utf8_lossy(&said), &library.to_string_lossy(), done.status.success())
    };
    let failure = (!done.status.success()).then(|| String::from_utf8_lossy(&done.stderr).trim().to_owned());
    // Podman's service says why a container did not start only to a client that does not attach.
    if line.tool != Tool::Apptainer && !done.status.success() && judged(&done).is_none() {
        command.insert(verb + 1, "-d".into());
        done = quietly(&command).stderr(Stdio::piped()).output().ok()?;
    }
    let reason = judged(&done);
    if let Some(failure) = failure
        && reason.is_none()
    {
        log::info!("that check could not run, so the image may be the cause: {failure}");
    }
    Some(Problem::new(CauseId::LibraryCannotLoad, reason?))
}

/// The same for a running container, where `library` is the copy in it.
pub fn ask_shell(shell: &mut Shell, library: &OsString) -> Option<Problem> {
    let library = library.to_string_lossy();
    let reason = match shell.ask(&format!("{LOADER} --list {}", shell::quote(&library))) {
        Ok(said) => judge(&said, &library, true),
        Err(said) => judge(&said.to_string(), &library, false),
    };
    Some(Problem::new(CauseId::LibraryCannotLoad, reason?))
}

/// `None` if the library loads, or if the second container failed for some other reason.
fn judge(said: &str, library: &str, succeeded: bool) -> Option<String> {
    let needs = format!(
        "this build needs glibc {} or later and libgcc_s, on {}",
        env!("WARPLIGHT_LIBRARY_GLIBC"),
        std::env::consts::ARCH
    );
    let complaint = said.lines().find(|line| {
        line.contains("error while loading")
            || line.contains(".so") && line.contains("not found") && !line.contains("exec")
    });
    let missing = |line: &str| line.contains(LOADER) || line.to_lowercase().contains("exec format error");
    match complaint.map(|line| line.trim().rsplit_once("libraries: ").map_or(line.trim(), |(_, rest)| rest)) {
        Some(line) if line.starts_with(&format!("{library}: cannot")) => Some(format!(
            "the container was not given a usable library, as when the engine sees other files than this shell ({line})"
        )),
        Some(line) if !line.contains(LOADER) => Some(format!("{needs}; the image's loader says: {line}")),
        _ if !succeeded && said.lines().any(missing) => Some(format!(
            "{needs}; the image has no working {LOADER}, so it uses musl, as Alpine does, or is for another architecture"
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_loaders_own_complaints_count_against_an_image() {
        let judged = |said, succeeded| judge(said, "/w.so", succeeded);
        let old = "/w.so: /lib64/libc.so.6: version `GLIBC_2.17' not found (required by /w.so)";
        assert!(judged(old, true).unwrap().ends_with(old));
        let unseen = "/w.so: error while loading shared libraries: /w.so: cannot read file data: Error 21";
        assert!(judged(unseen, false).unwrap().contains("sees other files"));
        assert!(judged("exec /bin/sh: exec format error", false).unwrap().contains("another architecture"));
        assert_eq!(judged("Error: image not known", false), None);
        assert_eq!(judged(&format!("\tlibc.so.6 => /lib/libc.so.6\n\t{LOADER} (0x7f)"), true), None);
    }
}
