//! Recording in a container that the command starts on this host, through mounts.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use warplight_core::CauseId;
use warplight_host::facts::DriverFacts;
use warplight_report::{Exit, Problem, Report, Run};

use super::line::{Line, Tool};
use super::mounts::{ContainerMounts, Mount, Reach, for_another_disk};
use super::staging::Staging;
use super::{ROOT, assignment, probe, variable_flags};
use crate::environment::Environment;

/// The exit status of an engine that could not start the container.
const ENGINE_FAILED: Exit = Exit::Code(125);

/// What is needed afterwards, to explain a container that recorded nothing.
pub struct Started {
    line: Line,
    mount_flags: Vec<OsString>,
    library: Option<OsString>,
}

/// The command with the mounts and the variables, and for an engine the label.
pub fn rewrite(
    line: &Line,
    environment: &Environment,
    label: &str,
    staging: &mut Staging,
) -> io::Result<(Vec<OsString>, Started, ContainerMounts)> {
    let environment =
        if staging.with_logs().is_some() { for_another_disk(environment) } else { environment.clone() };
    // Apptainer cannot add mount points to a writable image, but shows it the user's own folders.
    let writable_image = line.tool == Tool::Apptainer && line.has("-w --writable");
    let mut given = ContainerMounts::new((!writable_image).then_some(ROOT), &environment, Reach::ThisHost);
    if given.mounts.iter().any(|mount| mount.source.starts_with("/proc")) {
        return Err(io::Error::other("no folder can hold the library; set XDG_CACHE_HOME to one"));
    }
    if line.mounts_as_another_user() {
        staging.copy_libraries(&mut given, |mount| staging.must_stage(&mount.source))?;
        if let Some(mount) = given.mounts.iter().find(|it| it.writable && staging.must_stage(&it.source)) {
            return Err(io::Error::other(format!(
                "{} may be closed to {}",
                mount.source.display(),
                line.name()
            )));
        }
    }
    let mut mount_flags = Vec::new();
    for mount in &given.mounts {
        mount_flags.extend(mount_flag(line, mount, &staging.plain(&mount.source)?).map(OsString::from));
    }
    let mut flags = mount_flags.clone();
    if line.tool != Tool::Apptainer {
        flags.extend(variable_flags(&given.variables));
    }
    if line.tool.has_engine() {
        flags.extend(["--label".into(), label.into()]);
    }
    let mut command = line.with_flags(&flags);
    if line.tool == Tool::Apptainer {
        command.splice(line.program..line.program, apptainer_variables(line, &given));
    }
    let started = Started { line: line.clone(), mount_flags, library: given.library.clone() };
    Ok((command, started, given))
}

fn mount_flag(line: &Line, mount: &Mount, source: &str) -> [String; 2] {
    let (target, access) = (&mount.target, if mount.writable { "rw" } else { "ro" });
    match line.tool {
        Tool::Apptainer => ["--bind".into(), format!("{source}:{target}:{access}")],
        // A line of fstab, with colons for its spaces.
        Tool::Enroot => ["--mount".into(), format!("{source}:{target}:none:x-create=auto,bind,{access}")],
        Tool::Engine | Tool::Compose => {
            let label = if mount.needs_label() && line.name() != "nerdctl" { ",z" } else { "" };
            ["-v".into(), format!("{source}:{target}:{access}{label}")]
        }
    }
}

/// An `env` command. These prefixes get a variable past `--cleanenv`, and `env` gets it past `sudo`.
fn apptainer_variables(line: &Line, given: &ContainerMounts) -> Vec<OsString> {
    // `singularity` may be either program, and Apptainer complains of the old prefix on its own.
    let prefixes = &["APPTAINERENV_", "SINGULARITYENV_"][..if line.name() == "singularity" { 2 } else { 1 }];
    let is_evaluated = !line.has("--no-eval --compat");
    let mut words = vec!["env".into()];
    for (name, value) in &given.variables {
        let escape = |&byte: &u8| {
            [b'\\', byte].into_iter().skip(usize::from(!is_evaluated || !b"$`\\".contains(&byte)))
        };
        let value = OsString::from_vec(value.as_bytes().iter().flat_map(escape).collect());
        words.extend(prefixes.iter().map(|prefix| assignment(prefix, name, &value)));
    }
    words
}

impl Started {
    pub fn problem(&self, report: &Report, run: &Run, ended: bool) -> Option<Problem> {
        let line = &self.line;
        if line.tool.has_engine() && run.exit == Some(ENGINE_FAILED) && report.processes.is_empty() {
            let evidence = format!(
                "{} exited with 125, as it does when it cannot start a container; see its message above",
                line.name()
            );
            return Some(Problem::new(CauseId::LauncherError, evidence));
        }
        let started = ended && matches!(run.exit?, exit @ Exit::Code(_) if exit != ENGINE_FAILED);
        let is_left_out = report.processes.is_empty() && run.is_left_out();
        if let Some(library) = &self.library
            && started
            && report.processes.is_empty()
            && !is_left_out
        {
            log::info!("nothing was recorded; checking that the recorder can load in this image");
            if let found @ Some(_) = probe::library_problem(line, &self.mount_flags, library) {
                return found;
            }
        }
        let mentions_gpu = |value: &str| value.contains("nvidia");
        let has_gpu = match line.tool {
            Tool::Engine => {
                line.has("--gpus")
                    || line.name() == "nvidia-docker"
                    || line.values("--device --runtime", false).any(mentions_gpu)
            }
            Tool::Apptainer => line.has("--nv --nvccli --device"),
            Tool::Compose | Tool::Enroot => true,
        };
        let wanted = run.traces("cuda") && DriverFacts::gather().kernel_driver;
        let none_started = report.processes.iter().all(|process| process.cuda.is_none());
        (started && wanted && !has_gpu && none_started && !is_left_out).then(|| {
            Problem::new(
                CauseId::GpuNotVisible,
                "no process started CUDA, and the command gives the container no GPU",
            )
        })
    }
}
