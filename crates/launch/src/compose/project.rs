//! Finding a project's Compose files and its AI Workbench specification, and reading its services.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::files::{self, Files};
use super::yaml::Node;

pub const SPEC: &str = ".project/spec.yaml";
/// Any of these makes an engine give the service NVIDIA's GPUs.
const GPU_CAPABILITIES: [&str; 8] =
    ["gpu", "nvidia", "compute", "compat32", "graphics", "utility", "video", "display"];
const MAX_EXTENDS: usize = 8;
/// Deep enough for `services.NAME.deploy.resources.reservations.devices`.
const MERGE_DEPTH: usize = 6;

pub struct File {
    pub path: PathBuf,
    pub root: Node,
}

pub struct Project {
    /// Those that Compose would read by itself, in its order. There may be none.
    pub files: Vec<File>,
    /// The `.env` files, if naming `files` with `-f` would leave one of them unread.
    pub env_files: Vec<PathBuf>,
    pub spec: Option<File>,
    /// The folder that holds `.project`, or else the one that was named.
    pub folder: PathBuf,
}

pub struct Service<'a> {
    pub name: &'a str,
    /// One for each file that defines it, with what it extends. A service from an `include` has none.
    pub parts: Vec<(&'a File, Node)>,
    /// Its settings as Compose resolves them, or else as those parts give them.
    pub settings: Node,
}

impl File {
    pub fn read(path: PathBuf) -> Result<Self> {
        Ok(Self { root: Node::read(&path)?, path })
    }

    pub fn place(&self, node: &Node) -> String {
        format!("{}:{}", self.path.display(), node.line.max(1))
    }
}

impl Project {
    /// `given` is a folder, a Compose file or a specification.
    pub fn find(given: &Path) -> Result<Self> {
        let parent = |path: &Path| path.parent().unwrap_or(path).to_owned();
        let (start, named) = match given {
            _ if given.as_os_str().is_empty() || given.is_dir() => (given.to_owned(), None),
            _ if given.ends_with(SPEC) && given.exists() => (parent(&parent(given)), None),
            _ => (parent(given), Some(given.to_owned())),
        };
        let root = parents(&start).find(|folder| folder.join(SPEC).is_file());
        let spec = root.as_ref().map(|folder| File::read(folder.join(SPEC))).transpose()?;
        let folder = root.unwrap_or_else(|| start.clone());

        let from_spec = spec.as_ref().map(|spec| spec.root.at("environment.compose_file_path"));
        let from_spec = from_spec.map(|path| folder.join(path.text().trim_start_matches('/')));
        let found = match (named, from_spec.filter(|path| path.is_file())) {
            (Some(named), _) => Some(Files { paths: vec![named], env_files: Vec::new() }),
            (None, Some(path)) => Some(Files::with_override(path)),
            (None, None) if spec.is_some() => Files::listed(&start).or_else(|| {
                let below = parents(&start).take_while(|it| *it != folder);
                below.chain([folder.clone(), folder.join("deploy")]).find_map(|it| Files::in_folder(&it))
            }),
            (None, None) => {
                Files::listed(&start).or_else(|| parents(&start).find_map(|it| Files::in_folder(&it)))
            }
        };
        if found.is_none() && spec.is_none() {
            let start = std::path::absolute(start.join("."))?;
            let names = files::NAMES.join(", ");
            bail!("neither {} nor a folder above it has {names} or {SPEC}; name the file", start.display());
        }
        let Files { paths, env_files } = found.unwrap_or_default();
        Ok(Self { files: paths.into_iter().map(File::read).collect::<Result<_>>()?, env_files, spec, folder })
    }

    /// The flags with which Compose reads this same project, wherever it is started.
    pub fn flags(&self) -> Vec<OsString> {
        let mut words: Vec<OsString> = Vec::new();
        // Workbench gives the name itself, so Compose would not come to it alone.
        if let Some((name, _)) =
            self.given_name().filter(|(name, _)| self.spec.is_some() || *name != valid_name(name))
        {
            words.extend(["-p".into(), valid_name(&name).into()]);
        }
        words.extend(self.env_files.iter().flat_map(|path| ["--env-file".into(), path.into()]));
        words.extend(self.files.iter().flat_map(|file| ["-f".into(), file.path.clone().into()]));
        words
    }

    /// A variable of Compose's own, and where it comes from.
    pub fn variable(&self, name: &str) -> Option<(String, String)> {
        let beside = self.files.first().map(|file| file.path.with_file_name(".env"));
        files::variable(name, self.env_files.iter().rev().chain(&beside))
    }

    /// The name that Compose will be told to use, and where it comes from.
    pub fn given_name(&self) -> Option<(String, String)> {
        let from_spec = self.spec.as_ref().map(|spec| (spec, spec.root.at("meta.name")));
        let from_spec = from_spec
            .map(|(spec, name)| (name.text().to_owned(), format!("`meta.name` at {}", spec.place(&name))));
        [from_spec, self.variable("COMPOSE_PROJECT_NAME")]
            .into_iter()
            .flatten()
            .find(|(name, _)| !name.is_empty() && !name.contains('$'))
    }

    /// The top-level key of all the files together.
    pub fn merged(&self, key: &str) -> Node {
        self.files.iter().fold(Node::default(), |all, file| all.overlaid(&file.root.get(key), MERGE_DEPTH))
    }

    /// `resolved` is the project as Compose gives it, if Compose could be asked.
    pub fn services<'a>(&'a self, resolved: Option<&'a Node>) -> Vec<Service<'a>> {
        let mut services: Vec<Service<'_>> = Vec::new();
        let (mut positions, mut read) = (HashMap::new(), HashMap::new());
        let mut position = |services: &mut Vec<Service<'a>>, name: &'a str| {
            *positions.entry(name).or_insert_with(|| {
                services.push(Service { name, parts: Vec::new(), settings: Node::default() });
                services.len() - 1
            })
        };
        let defined = |root: &'a Node| {
            root.entries().filter(|(key, _)| *key == "services").flat_map(|(_, services)| services.entries())
        };
        for file in &self.files {
            for (name, node) in defined(&file.root) {
                let (at, part) =
                    (position(&mut services, name), extended(file, node, MAX_EXTENDS, &mut read));
                services[at].settings = services[at].settings.overlaid(&part, MERGE_DEPTH);
                services[at].parts.push((file, part));
            }
        }
        for (name, node) in resolved.into_iter().flat_map(defined) {
            let at = position(&mut services, name);
            services[at].settings = node.clone();
        }
        // `!reset` removes a whole service.
        services.retain(|service| service.settings.exists());
        services
    }
}

/// A folder and those above it, as paths that start as it does.
fn parents(start: &Path) -> impl Iterator<Item = PathBuf> {
    let depth = std::path::absolute(start.join(".")).map_or(1, |path| path.ancestors().count());
    let up = |folder: &PathBuf| match folder.file_name() {
        Some(_) => folder.parent().map(Path::to_owned),
        None => Some(folder.join("..")),
    };
    std::iter::successors(Some(start.to_owned()), up).take(depth)
}

/// `read` holds the other files that were needed so far.
fn extended(file: &File, service: &Node, remaining: usize, read: &mut HashMap<PathBuf, Node>) -> Node {
    let extends = service.get("extends");
    let name = if extends.is_map() { extends.get("service") } else { extends.clone() };
    if !name.exists() || remaining == 0 {
        return service.clone();
    }
    let other = Some(extends.get("file")).filter(Node::exists).map(|path| {
        let path = file.path.with_file_name(path.text());
        let root = read.entry(path.clone()).or_insert_with(|| Node::read(&path).unwrap_or_default());
        File { root: root.clone(), path }
    });
    let file = other.as_ref().unwrap_or(file);
    let base = file.root.get("services").get(name.text());
    extended(file, &base, remaining - 1, read).overlaid(service, MERGE_DEPTH)
}

/// The nearest name that Compose accepts for a project or a service.
pub fn valid_name(name: &str) -> String {
    let kept =
        name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c), "");
    Some(kept.trim_start_matches(['-', '_'])).filter(|name| !name.is_empty()).unwrap_or("project").to_owned()
}

impl Service<'_> {
    /// The values at a path of keys, one for each file whose value counts.
    pub fn at(&self, path: &str) -> impl Iterator<Item = (&File, Node)> {
        let first = self.parts.iter().rposition(|(_, node)| node.replaces(path)).unwrap_or(0);
        let values = self.parts[first..].iter().map(move |(file, node)| (*file, node.at(path)));
        values.filter(|(_, node)| node.exists())
    }

    /// The entries of a list, from every file.
    pub fn items(&self, path: &str) -> impl Iterator<Item = (&File, Node)> {
        self.at(path)
            .flat_map(|(file, list)| list.items().iter().map(|item| (file, item.clone())).collect::<Vec<_>>())
    }

    pub fn has_gpu(&self) -> bool {
        let lists =
            |list: Node, wanted: &dyn Fn(&str) -> bool| list.items().iter().any(|it| wanted(it.text()));
        let reserves = |device: &Node| {
            device.get("driver").text() == "nvidia"
                || lists(device.get("capabilities"), &|name| GPU_CAPABILITIES.contains(&name))
                || lists(device.get("device_ids"), &|id| id.starts_with("nvidia.com/"))
        };
        let names_gpu = |device: &Node| {
            [&device.get("source"), &device.get("target"), device]
                .iter()
                .any(|it| it.text().contains("nvidia"))
        };
        let (settings, gpus) = (&self.settings, self.settings.get("gpus"));
        settings.at("deploy.resources.reservations.devices").items().iter().any(reserves)
            || settings.get("devices").items().iter().any(names_gpu)
            || !gpus.text().is_empty()
            || !gpus.items().is_empty()
            || settings.get("runtime").text() == "nvidia"
    }

    /// Whether a plain `up` starts it, with these profiles enabled.
    pub fn is_enabled(&self, enabled: &[&str]) -> bool {
        let profiles = self.settings.get("profiles");
        profiles.items().is_empty()
            || enabled.contains(&"*")
            || profiles.items().iter().any(|profile| enabled.contains(&profile.text()))
    }

    /// Whether its command only keeps the container alive, for the work to be started with `exec`.
    pub fn is_idle(&self) -> bool {
        let mut line = String::new();
        for part in ["entrypoint", "command"].map(|key| self.settings.get(key)) {
            line.extend(part.items().iter().chain([&part]).flat_map(|word| [word.text(), " "]));
        }
        let words: Vec<&str> = line.split([' ', '\n', '"', '\'']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [.., program, "infinity" | "inf"] => program.ends_with("sleep"),
            [.., program, "-f" | "-F", "/dev/null"] => program.ends_with("tail"),
            [shell] => ["sh", "bash"].contains(&shell.rsplit('/').next().unwrap_or(shell)),
            _ => false,
        }
    }

    /// Whether its image's name suggests that it runs CUDA.
    pub fn looks_like_cuda(&self) -> bool {
        let image = self.settings.get("image").text().to_lowercase();
        "cuda nvidia nvcr torch tensorflow jax vllm rapids gpu project-"
            .split(' ')
            .any(|word| image.contains(word))
    }
}
