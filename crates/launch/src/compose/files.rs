//! The files that Compose reads when it is given no `-f`. It cannot be asked for their names, and the
//! command that adds an override has to name them all.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Both are in Compose's order of preference. Any override goes with any file.
pub const NAMES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

#[derive(Default)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    /// With `-f`, Compose reads only the `.env` beside the first file. These keep the others; the last wins.
    pub env_files: Vec<PathBuf>,
}

impl Files {
    /// Those of `COMPOSE_FILE`, for a Compose that is started in `folder`.
    pub fn listed(folder: &Path) -> Option<Self> {
        let own = folder.join(".env");
        let setting = |name| variable(name, [&own]).map(|(value, _)| value);
        let separator = setting("COMPOSE_PATH_SEPARATOR").unwrap_or(":".into());
        let list = setting("COMPOSE_FILE")?;
        // Someone who has added our override to the list still means the rest of it.
        let names = list.split(&separator).filter(|name| !name.ends_with(super::OVERRIDE));
        let paths: Vec<PathBuf> = names.map(|name| folder.join(name)).collect();
        let beside = paths.first()?.with_file_name(".env");
        let mut env_files = Vec::new();
        if own.is_file() && fs::canonicalize(&own).ok() != fs::canonicalize(&beside).ok() {
            env_files.extend([beside, own].into_iter().filter(|path| path.is_file()));
        }
        Some(Self { paths, env_files })
    }

    pub fn in_folder(folder: &Path) -> Option<Self> {
        NAMES.iter().map(|name| folder.join(name)).find(|path| path.exists()).map(Self::with_override)
    }

    pub fn with_override(base: PathBuf) -> Self {
        let has_usual_name = NAMES.iter().any(|name| base.ends_with(name));
        let found = OVERRIDES.iter().map(|name| base.with_file_name(name)).find(|path| path.is_file());
        let mut paths = vec![base];
        if has_usual_name {
            paths.extend(found);
        }
        Self { paths, env_files: Vec::new() }
    }
}

/// A variable from the environment or the first of these `.env` files that has it, and where it is from.
pub fn variable<'a>(name: &str, files: impl IntoIterator<Item = &'a PathBuf>) -> Option<(String, String)> {
    let from_file = |path: &PathBuf| {
        let text = fs::read_to_string(path).ok()?;
        let (_, value) = assignments(&text).filter(|(known, _)| *known == name).last()?;
        Some((value.to_owned(), format!("{name} in {}", path.display())))
    };
    let from_shell = env::var(name).ok().map(|value| (value, format!("the variable {name}")));
    from_shell.into_iter().chain(files.into_iter().filter_map(from_file)).find(|(value, _)| !value.is_empty())
}

/// The `NAME=value` lines of a `.env` file.
fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        Some((name.trim(), value.split(" #").next()?.trim().trim_matches(['"', '\''])))
    })
}
