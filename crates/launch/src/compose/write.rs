//! The two files that `compose` can write: the override, and a Compose file for a project with none.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value;
use warplight_output::file::{OutputFile, Replace};

use super::checks::capability;
use super::grant::Grant;
use super::project::{self, Service, valid_name};
use crate::container::mounts::ContainerMounts;
use crate::standing::as_text;

/// The first line of an override. No file without it is ever replaced.
const HEADING: &str =
    "# Written by `warplight compose`, which replaces this file. Its paths are this machine's.";

/// A string that stays text, to YAML and to Compose's interpolation.
fn quoted(text: &str) -> String {
    Value::from(text.replace('$', "$$")).to_string()
}

fn quoted_os(text: impl AsRef<OsStr>) -> Result<String> {
    as_text(text.as_ref()).map(quoted)
}

fn gpu_reservation(count: &str) -> String {
    format!(
        "    deploy:\n      resources:\n        reservations:\n          devices:\n            \
         - {{driver: nvidia, count: {count}, capabilities: [gpu]}}\n"
    )
}

pub fn check_override(path: &Path) -> Result<OutputFile> {
    let recognise = |text: &str| text.trim_start_matches('\u{feff}').starts_with(HEADING);
    let what = "an override that warplight wrote";
    OutputFile::check(path, Replace::EarlierOutput { recognise, what, advice: "move it away first" })
}

pub fn profiling_override(
    file: &OutputFile,
    services: &[&Service<'_>],
    given: &ContainerMounts,
    grant: &Grant,
) -> Result<()> {
    let mut recording = "    environment:\n".to_owned();
    for (name, value) in &given.variables {
        recording += &format!("      {}: {}\n", name.display(), quoted_os(value)?);
    }
    recording += "    volumes:\n";
    for mount in &given.mounts {
        let (source, target) = (quoted_os(&mount.source)?, quoted(&mount.target));
        recording += &format!("      - type: bind\n        source: {source}\n        target: {target}\n");
        recording += if mount.writable { "" } else { "        read_only: true\n" };
        recording +=
            if mount.needs_label() { "        bind: {selinux: z, create_host_path: true}\n" } else { "" };
    }
    let mut text = format!("{HEADING}\nservices:\n");
    for service in services {
        text += &format!("  {}:\n{recording}", Value::from(service.name));
        match grant {
            // A device alone carries no ACL into the container, so its folder goes too.
            Grant::Node(node) => {
                text += &format!(
                    "      - /dev/nvidia-caps:/dev/nvidia-caps:ro\n    devices: [\"{node}:{node}:r\"]\n"
                );
            }
            Grant::Capability(name)
                if service.settings.get("cap_add").items().iter().all(|has| capability(has) != *name) =>
            {
                text += &format!("    cap_add: [{name}]\n");
            }
            _ => {}
        }
        if !service.has_gpu() {
            text += &gpu_reservation("all");
        }
    }
    file.write(|file| file.write_all(text.as_bytes()))
}

/// A Compose file with one service, which is the container that AI Workbench builds for the project.
pub fn from_spec(spec: &project::File) -> Result<String> {
    let (name, image) = (spec.root.at("meta.name"), spec.root.at("meta.image"));
    if name.text().is_empty() {
        bail!("{} has no `meta.name`, so no Compose file can be made from it", spec.path.display());
    }
    let name = valid_name(name.text());
    let image =
        Some(image.text().to_lowercase()).filter(|it| !it.is_empty()).unwrap_or(format!("project-{name}"));
    let mounts = spec.root.at("execution.mounts");
    let target =
        mounts.items().iter().find(|mount| mount.get("type").text() == "project").map(|it| it.get("target"));
    let target = quoted(target.as_ref().map_or("/project", |target| target.text().trim_end_matches('/')));
    let number = |path| spec.root.at(path).text().parse::<u32>().ok().filter(|&number| number > 0);
    let (name, image) = (quoted(&name), quoted(&image));
    let mut text = format!(
        "# Made from .project/spec.yaml by `warplight compose`. It is yours to edit and to commit.\n\
         name: {name}\nservices:\n  {name}:\n    image: {image}\n    command: [sleep, infinity]\n    init: true\n    \
         working_dir: {target}\n    volumes:\n      - {{type: bind, source: ., target: {target}}}\n"
    );
    text.extend(number("execution.resources.sharedMemoryMB").map(|size| format!("    shm_size: {size}mb\n")));
    let gpus = number("execution.resources.gpu.requested");
    Ok(text + &gpu_reservation(&gpus.map_or("all".into(), |count| count.to_string())))
}

pub fn new_file(path: &Path, text: &str) -> Result<()> {
    OutputFile::check(path, Replace::None { advice: "move it away first" })?
        .write(|file| file.write_all(text.as_bytes()))
}
