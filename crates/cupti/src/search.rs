//! Where a process might find CUPTI, best place first.
//!
//! A library loaded by path also answers later requests for its soname. So the program's own copy
//! comes before the system's: if PyTorch is imported after us, it gets the copy that it shipped.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::loading::Loaded;

/// Lists the host's copies that were carried into a container. They come after all of the image's.
pub const FALLBACK_VARIABLE: &str = "WARPLIGHT_CUPTI_FALLBACK";

const SONAMES: [&str; 4] = ["libcupti.so.14", "libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8"];
const IN_TOOLKIT: [&str; 6] = [
    "extras/CUPTI/lib64",
    "lib64",
    "lib",
    "targets/x86_64-linux/lib",
    "targets/sbsa-linux/lib",
    "targets/aarch64-linux/lib",
];
const IN_SITE_PACKAGES: [&str; 3] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "torch/lib"];

/// A path, or a bare name for the loader to resolve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub path: PathBuf,
    /// The CUDA major version in its file name.
    pub major: Option<u32>,
}

impl Candidate {
    pub fn new(path: PathBuf) -> Self {
        let name = path.file_name().and_then(|name| name.to_str());
        let major = name.and_then(|name| name.split_once(".so.")?.1.split('.').next()?.parse().ok());
        // A toolkit's real files are named by year, such as libcupti.so.2025.3.1.
        Self { path, major: major.filter(|&major| major < 100) }
    }

    pub fn is_bare_name(&self) -> bool {
        self.path.parent() == Some(Path::new(""))
    }
}

/// The copies that the process has loaded, then those of its environment, then the system's.
/// Folders are listed only as far as the caller reads.
pub fn candidates() -> impl Iterator<Item = Candidate> {
    let mapped = mapped_files();
    let loaded: Vec<PathBuf> = mapped.iter().filter(|path| is_cupti(path)).cloned().collect();
    // A mapped file that has since been replaced on disk still answers to its soname.
    let by_soname = SONAMES.iter().filter(|name| Loaded::existing(name).is_some()).map(PathBuf::from);
    let folders = std::iter::once_with(move || application_folders(&mapped));
    let folders = folders.chain([python_folders, system_folders].into_iter().map(|list| list())).flatten();
    let on_disk = folders
        .flat_map(|folder| SONAMES.iter().map(move |name| folder.join(name)).filter(|path| path.exists()));
    let mut seen = Vec::new();
    let all = loaded.into_iter().chain(by_soname).chain(on_disk).chain(SONAMES.iter().map(PathBuf::from));
    all.chain(paths(FALLBACK_VARIABLE))
        .filter(move |path| {
            let file = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
            let fresh = !seen.contains(&file);
            seen.push(file);
            fresh
        })
        .map(Candidate::new)
}

/// Whether the process has loaded a copy for this major version of CUDA.
pub fn is_loaded(major: u32) -> bool {
    Loaded::existing(&format!("libcupti.so.{major}")).is_some()
}

fn is_cupti(path: &Path) -> bool {
    starts_with(path, "libcupti.so") || starts_with(path, "libcupti-")
}

fn starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn mapped_files() -> Vec<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let lines = maps.lines().filter(|line| !line.ends_with(" (deleted)"));
    let mut files: Vec<PathBuf> = lines.filter_map(|line| Some(line[line.find('/')?..].into())).collect();
    files.dedup();
    files
}

fn application_folders(mapped: &[PathBuf]) -> Vec<PathBuf> {
    // A virtual environment's interpreter is a link, so only its first argument shows the environment.
    let programs = env::args_os().next().map(PathBuf::from).into_iter().chain(env::current_exe().ok());
    let beside_program = programs.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    let prefixes: Vec<PathBuf> =
        beside_program.chain(paths("VIRTUAL_ENV")).chain(paths("CONDA_PREFIX")).collect();

    let is_site = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut sites: Vec<PathBuf> =
        mapped.iter().filter_map(|file| Some(file.ancestors().find(is_site)?.into())).collect();
    sites.dedup();
    sites.extend(paths("PYTHONPATH"));
    let shared = paths("HOME").into_iter().map(|home| home.join(".local")).chain(["/usr/local".into()]);
    sites.extend(prefixes.iter().cloned().chain(shared).flat_map(|prefix| python_sites(&prefix)));

    let runtimes = mapped.iter().filter(|file| starts_with(file, "libcudart"));
    let beside_runtime = runtimes.filter_map(|file| Some(file.parent()?.to_owned()));
    let in_sites = sites.iter().flat_map(|site| IN_SITE_PACKAGES.map(|folder| site.join(folder)));
    let on_path = paths("LD_LIBRARY_PATH").into_iter().filter(|folder| !folder.ends_with("stubs"));
    beside_runtime
        .chain(on_path)
        .chain(in_sites)
        .chain(prefixes.iter().flat_map(|prefix| in_toolkit(prefix)))
        .collect()
}

fn python_sites(prefix: &Path) -> Vec<PathBuf> {
    let pythons = ["lib", "lib64"].into_iter().flat_map(|lib| children(&prefix.join(lib), "python"));
    pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]).collect()
}

/// The environment of each `python3` on `PATH`. An image often puts one there and never activates it.
fn python_folders() -> Vec<PathBuf> {
    let mut prefixes = Vec::new();
    for folder in paths("PATH") {
        let python = folder.join("python3");
        let Ok(target) = fs::canonicalize(&python) else { continue };
        // The links in between may lead through a virtual environment.
        let next_link = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let links = std::iter::successors(Some(python), next_link).chain([target]);
        prefixes.extend(links.filter_map(|link| Some(link.parent()?.parent()?.to_owned())));
        // pyenv's stands for any of its versions.
        if folder.ends_with("shims") {
            prefixes.extend(children(&folder.with_file_name("versions"), ""));
        }
    }
    prefixes.dedup();
    let sites = prefixes.iter().flat_map(|prefix| python_sites(prefix));
    let in_sites = sites.flat_map(|site| IN_SITE_PACKAGES.map(|folder| site.join(folder)));
    in_sites.chain(prefixes.iter().flat_map(|prefix| in_toolkit(prefix))).collect()
}

fn system_folders() -> Vec<PathBuf> {
    let named = [paths("CUDA_HOME"), paths("CUDA_PATH"), vec!["/usr/local/cuda".into(), "/opt/cuda".into()]];
    let toolkits = named.into_iter().flatten().chain(children(Path::new("/usr/local"), "cuda-"));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    // Where warplight's own advice installs a wheel.
    let homes = paths("HOME").into_iter().map(|home| home.join(".local/share/warplight"));
    let installed = homes.flat_map(|site| IN_SITE_PACKAGES.map(|folder| site.join(folder)));
    installed.chain(toolkits.flat_map(|toolkit| in_toolkit(&toolkit))).chain([multiarch.into()]).collect()
}

fn in_toolkit(root: &Path) -> [PathBuf; IN_TOOLKIT.len()] {
    IN_TOOLKIT.map(|folder| root.join(folder))
}

fn paths(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// The entries of `folder` that start with `prefix`, highest version first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<PathBuf> = entries.filter(|path| starts_with(path, prefix)).collect();
    found.sort_by_cached_key(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Reverse(
            name.split(|c: char| !c.is_ascii_digit())
                .filter_map(|part| part.parse().ok())
                .collect::<Vec<u32>>(),
        )
    });
    found
}
