//! What stops a Compose project from starting, or from being profiled with the least privilege.

use std::collections::HashSet;

use warplight_core::{CauseId, shell};
use warplight_host::causes::Cause;

use super::project::{Project, Service, valid_name};
use super::tool::existing_volumes;
use super::yaml::Node;

const TOP_LEVEL_KEYS: [&str; 9] =
    ["version", "name", "include", "services", "networks", "volumes", "configs", "secrets", "models"];
/// What people add in the hope of making a profiler work.
const HOPEFUL_CAPABILITIES: [&str; 4] = ["ALL", "SYS_ADMIN", "SYS_PTRACE", "PERFMON"];

pub struct Finding {
    pub cause: Cause,
    /// Compose will refuse the project until it is fixed.
    pub blocks: bool,
}

fn finding(id: CauseId, blocks: bool, evidence: String, fix: impl ToString) -> Finding {
    Finding { cause: Cause { fix: fix.to_string(), ..Cause::new(id, evidence, None) }, blocks }
}

pub fn project_name(project: &Project) -> Option<Finding> {
    let (name, source) = project.given_name()?;
    let valid = valid_name(&name);
    let fix = format!("change it to {valid}, or start the project with `docker compose -p {valid}`");
    (name != valid).then(|| finding(CauseId::ComposeProjectName, true, format!("{source} is {name:?}"), fix))
}

pub fn services_block(project: &Project) -> Option<Finding> {
    let file = project.files.first()?;
    let is_stray = |(key, _): &(&str, &Node)| !TOP_LEVEL_KEYS.contains(key) && !key.starts_with("x-");
    let stray: Vec<_> = file.root.entries().filter(is_stray).take(5).collect();
    let has_services =
        file.root.get("services").entries().next().is_some() || file.root.get("include").exists();
    let Some((first, node)) = stray.first() else {
        let fix = "add one:\nservices:\n  app:\n    image: IMAGE";
        return (!has_services).then(|| {
            finding(
                CauseId::ComposeNoServices,
                true,
                format!("{} defines no service", file.path.display()),
                fix,
            )
        });
    };
    let keys = stray.iter().map(|(key, _)| format!("`{key}`")).collect::<Vec<_>>().join(", ");
    let is_service = node.get("image").exists() || node.get("build").exists();
    let mut fix = match (first.eq_ignore_ascii_case("services") || *first == "service", is_service) {
        (true, _) => "spell it `services:`",
        (_, true) => "indent each service by two spaces, under a top-level `services:` line",
        (_, false) => "a service's settings go four spaces in, under:\nservices:\n  app:\n    image: IMAGE",
    }
    .to_owned();
    if project.spec.is_some() && !has_services {
        fix += "\nor move the file away, and `warplight compose` writes one from .project/spec.yaml";
    }
    let evidence = format!("{}: {keys} at the top level, outside `services:`", file.place(node));
    Some(finding(CauseId::ComposeNoServices, true, evidence, fix))
}

/// An entry of `services:` that is no service, as a slip in the indentation leaves.
pub fn misplaced(project: &Project) -> Option<Finding> {
    let file = project.files.first()?;
    let services = file.root.get("services");
    let is_service = |node: &Node| ["image", "build", "extends"].iter().any(|key| node.get(key).exists());
    let (what, node, fix) = services.entries().find_map(|(key, node)| {
        if TOP_LEVEL_KEYS.contains(&key) && !is_service(node) {
            return Some((format!("`{key}` is under `services:`"), node, "move it to the start of its line"));
        }
        let fix = "indent a service's settings further than its name";
        (!node.is_map()).then(|| (format!("`{key}` is under `services:`, but has no settings"), node, fix))
    })?;
    Some(finding(CauseId::ComposeNoServices, true, format!("{}: {what}", file.place(node)), fix))
}

pub fn volumes(project: &Project, services: &[Service<'_>]) -> Vec<Finding> {
    const ID: CauseId = CauseId::ComposeMissingVolume;
    let project_name = project.given_name().map(|(name, _)| name);
    let project_name = project_name.unwrap_or_else(|| project.merged("name").text().to_owned());
    let (mut findings, existing) = (Vec::new(), std::cell::LazyCell::new(existing_volumes));
    for file in &project.files {
        for (key, volume) in file.root.get("volumes").entries() {
            let names = [volume.get("name"), volume.at("external.name")];
            let name = names.iter().map(Node::text).find(|name| !name.is_empty()).unwrap_or(key);
            let external = volume.get("external").is_true() || volume.get("external").is_map();
            let listed = (external && !name.contains('$')).then(|| existing.as_deref()).flatten();
            let exists = listed.map(|listed| listed.lines().any(|line| line == name));
            let stale = is_stale(name, &project_name);
            let why = match (stale, exists) {
                (true, _) => format!("is named after another project than {project_name:?}"),
                (false, Some(false)) => "is external, and the engine has no such volume".to_owned(),
                _ => continue,
            };
            let create = shell::command_line(&["docker", "volume", "create", name]);
            let fix = format!(
                "correct the name (`docker volume ls` lists them), remove the volume, or run `{create}`"
            );
            let evidence = format!("{}: the volume {name:?} {why}", file.place(volume));
            findings.push(finding(ID, external && exists != Some(true), evidence, fix));
        }
    }
    if let Some(spec) = &project.spec {
        for options in spec.root.at("execution.mounts").items().iter().map(|mount| mount.get("options")) {
            let names =
                options.text().split(',').filter_map(|option| option.trim().strip_prefix("volumeName="));
            findings.extend(names.filter(|name| is_stale(name, &project_name)).map(|name| {
                let evidence =
                    format!("{}: the volume {name:?} is named after another project", spec.place(&options));
                finding(
                    ID,
                    false,
                    evidence,
                    "remove that mount, or correct its name (`docker volume ls` lists them)",
                )
            }));
        }
    }
    let declared = project.merged("volumes");
    let declared: HashSet<&str> = declared.entries().map(|(key, _)| key).collect();
    // An included file may declare them.
    let services = if project.merged("include").exists() { &[] } else { services };
    for service in services {
        for (file, mount) in service.items("volumes") {
            let source = mount.get("source");
            let name = match mount.text().split_once(':') {
                Some((name, _)) => name,
                None if mount.get("type").text() == "volume" => source.text(),
                None => continue,
            };
            let is_path = name.len() <= 1 || name.starts_with(['.', '/', '~']) || name.contains('$');
            if !is_path && !declared.contains(name) {
                let evidence = format!(
                    "{}: {} uses {name:?}, which no `volumes:` declares",
                    file.place(&mount),
                    service.name
                );
                let fix =
                    "remove that line, start a folder's path with ./, or declare the volume at the top level";
                findings.push(finding(ID, true, evidence, fix));
            }
        }
    }
    findings
}

/// Whether this is AI Workbench's shared volume with the name of some other project in it.
fn is_stale(volume: &str, project: &str) -> bool {
    let words = |name: &str| {
        let own = |word: &&str| !["", "nvwb", "project", "shared", "volume"].contains(word);
        name.split(['-', '_']).filter(own).map(str::to_owned).collect::<Vec<_>>()
    };
    let (owner, project) = (words(volume), words(project));
    let is_shared = volume.contains("nvwb") || volume.replace('_', "-").contains("shared-volume");
    is_shared
        && !volume.contains('$')
        && !owner.is_empty()
        && !project.is_empty()
        && !owner.ends_with(&project)
}

pub fn gpu(service: &Service<'_>) -> Option<Finding> {
    if service.has_gpu() {
        return None;
    }
    let place = service.parts.first().map_or("an included file".into(), |(file, node)| file.place(node));
    let evidence = format!("{place}: {} has no GPU reservation", service.name);
    let fix = "the override adds one; to keep it, give the service:\n\
               deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}";
    Some(finding(CauseId::GpuNotVisible, false, evidence, fix))
}

/// `needed` is the capability that counters need, if they are wanted.
pub fn privileges(service: &Service<'_>, needed: Option<&str>) -> Option<Finding> {
    let privileged = service.at("privileged").last().filter(|(_, node)| node.is_true());
    let mut found: Vec<String> = privileged
        .map(|(file, node)| format!("`privileged: true` ({})", file.place(&node)))
        .into_iter()
        .collect();
    for (file, node) in service.items("cap_add") {
        let name = capability(&node);
        if HOPEFUL_CAPABILITIES.contains(&&*name) && Some(&*name) != needed {
            found.push(format!("{name} ({})", file.place(&node)));
        }
    }
    let unconfined = service.items("security_opt").filter(|(_, node)| node.text().ends_with("unconfined"));
    found.extend(unconfined.map(|(file, node)| format!("{} ({})", node.text(), file.place(&node))));
    let cause = Cause::new(
        CauseId::ComposeNeedlessPrivilege,
        format!("{} has {}", service.name, found.join(", ")),
        None,
    );
    (!found.is_empty()).then_some(Finding { cause, blocks: false })
}

pub fn capability(node: &Node) -> String {
    node.text().to_uppercase().trim_start_matches("CAP_").to_owned()
}
