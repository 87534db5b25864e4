//! From what users call a GPU to its UUID. Only the driver knows the indices, and a child process asks it:
//! the process that waits and holds the turn should have nothing of the GPU open.

use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use warplight_cupti::driver::Driver;
use warplight_host::probe;
use warplight_queue::GpuUuid;

/// With none given, all that are visible.
pub fn resolve(given: &[String]) -> Result<Vec<GpuUuid>> {
    let whole = |words: &[String]| words.iter().map(|word| GpuUuid::parse(word)).collect::<Option<Vec<_>>>();
    let in_variable = || {
        env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default().split(',').map(String::from).collect::<Vec<_>>()
    };
    if let Some(uuids) = if given.is_empty() { whole(&in_variable()) } else { whole(given) } {
        return Ok(uuids);
    }
    let is_start = |word: &str| word.len() > 4 && word.to_ascii_uppercase().starts_with("GPU-");
    let is_sound = |word: &&String| {
        GpuUuid::parse(word).is_some() || is_start(word.trim()) || word.trim().parse::<usize>().is_ok()
    };
    if let Some(wrong) = given.iter().find(|word| !is_sound(word)) {
        bail!("`--gpu {wrong}` is neither an index nor a UUID as `nvidia-smi -L` gives it");
    }
    let visible =
        visible().context("cannot list the GPUs; a whole UUID, as in `--gpu GPU-…`, needs no driver")?;
    let find = |word: &String| {
        let start = word.trim().to_ascii_lowercase();
        let named: Vec<&GpuUuid> =
            visible.iter().filter(|it| it.to_string().to_ascii_lowercase().starts_with(&start)).collect();
        let by_start = (named.len() == 1 && is_start(&start)).then(|| *named[0]);
        let found =
            GpuUuid::parse(word).or(by_start).or_else(|| visible.get(start.parse::<usize>().ok()?).copied());
        found.ok_or_else(|| anyhow!("`--gpu {word}` does not name one of the {} visible here; `warplight queue --list-gpus` shows them", visible.len()))
    };
    if given.is_empty() { Ok(visible) } else { given.iter().map(find).collect() }
}

/// The machine's GPUs if the kernel lists them, which wakes no driver, and otherwise the visible ones.
pub fn known() -> Vec<GpuUuid> {
    let folders = fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let files = folders.filter_map(|folder| fs::read_to_string(folder.path().join("information")).ok());
    let uuid = |file: String| GpuUuid::parse(file.lines().find_map(|line| line.strip_prefix("GPU UUID:"))?);
    let listed: Vec<GpuUuid> = files.filter_map(uuid).collect();
    if listed.is_empty() { resolve(&[]).unwrap_or_default() } else { listed }
}

/// The hidden subcommand that lists the GPUs.
pub const PROBE: &str = "queue-probe";

/// Each GPU's UUID and name, or why they cannot be listed.
type Listing = Result<Vec<(String, String)>, String>;

fn visible() -> Result<Vec<GpuUuid>> {
    let outcome = probe::ask_without_timeout::<Listing>(probe::command(&[PROBE])?)?;
    let gpus = outcome.answer.unwrap_or(Ok(Vec::new())).map_err(|error| anyhow!(error))?;
    if gpus.is_empty() {
        bail!("the driver lists none");
    }
    Ok(gpus.iter().filter_map(|(uuid, _)| GpuUuid::parse(uuid)).collect())
}

/// The child's side.
pub fn answer() -> ExitCode {
    probe::begin();
    probe::answer(&list());
    ExitCode::SUCCESS
}

fn list() -> Listing {
    let driver = Driver::open()?;
    driver.init()?;
    let mut gpus = Vec::new();
    for (gpu, index) in driver.gpus()?.into_iter().zip(0..) {
        gpus.push((GpuUuid(driver.uuid(driver.device(index)?)?).to_string(), gpu.name));
    }
    Ok(gpus)
}

pub fn print() -> Result<()> {
    let gpus = list().map_err(|error| anyhow!(error))?;
    let lines = gpus.iter().enumerate().map(|(index, (uuid, name))| format!("{index} {uuid} {name}\n"));
    crate::stdout::print(lines.collect::<String>()).map(drop)
}
