//! `warplight doctor`: can this machine trace, and read counters? `examine` gathers the facts through
//! child processes, the host crate judges them, and `show` lays them out.

mod probe;
mod show;
mod waiting;

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use warplight_core::shell;
use warplight_host::examine;
pub use warplight_host::examine::PROBE;
use warplight_host::machine::{FORMAT_VERSION, Machine};
use warplight_output::file::{OutputFile, Replace};

pub use self::probe::Probe;
use crate::{causes, console};

/// Saved facts take a few kilobytes.
const MOST_BYTES: u64 = 1_000_000;
pub const EARLIER_FACTS: Replace = Replace::EarlierOutput {
    recognise: |text| {
        let keys = text.split('"').skip(1).step_by(2);
        keys.clone().take(2).eq(["format_version", "warplight_version"])
            && keys.skip(3).take(1).eq(["system"])
    },
    what: "a file that `doctor --save` wrote",
    advice: "give --save another name",
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print only the causes, as JSON
    #[arg(long)]
    json: bool,
    /// Also write the facts to a file, free of secrets, for a bug report
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Judge saved facts instead of this machine
    #[arg(long, value_name = "FILE", conflicts_with = "save")]
    pub from: Option<PathBuf>,
    /// The CUPTI library to test, in place of a search
    #[arg(long, value_name = "FILE", env = "WARPLIGHT_CUPTI", value_parser = clap::value_parser!(OsString))]
    cupti: Option<OsString>,
    /// How long to wait for the driver before calling it hung
    #[arg(long, value_name = "TIME", default_value = "90", value_parser = timeout)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Status {
    /// Check the environment
    #[arg(short, long, required = true)]
    environment: bool,
    #[command(flatten)]
    pub args: Args,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let saved = args.save.as_deref().map(|file| OutputFile::check(file, EARLIER_FACTS)).transpose()?;
    let machine = match &args.from {
        Some(file) => load(file).with_context(|| format!("cannot judge {}", file.display()))?,
        None => {
            let named = args.cupti.as_deref().filter(|given| !given.is_empty()).map(Path::new);
            examine::machine(named, args.timeout, waiting::show)?
        }
    };

    causes::print(
        &show::answers_and_facts(&machine),
        &machine.causes(),
        args.json,
        "No cause of trouble was found.",
    )?;
    if let Some(file) = &saved {
        save(&machine, file)?;
    }
    if let Some(file) = args.save.as_deref().filter(|file| !warplight_remote::away::travels(file)) {
        let file = shell::quote_path(file);
        console::notice(format_args!(
            "saved the facts; `warplight doctor --from {file}` judges them anywhere"
        ));
    }
    Ok(if machine.tracing().answer == Some(true) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The facts hold no names of users or hosts, but paths can lie under the home folder.
fn save(machine: &Machine, file: &OutputFile) -> Result<()> {
    let mut text = serde_json::to_string_pretty(machine)? + "\n";
    let home = serde_json::to_string(env::var("HOME").unwrap_or_default().trim_end_matches('/'))?;
    if let Some(home) = home.get(1..home.len() - 1).filter(|home| !home.is_empty()) {
        for (before, after) in ["\"", " ", "("].into_iter().flat_map(|before| [(before, "/"), (before, "\"")])
        {
            text = text.replace(&format!("{before}{home}{after}"), &format!("{before}~{after}"));
        }
    }
    file.write(|out| out.write_all(text.as_bytes()))
}

fn load(file: &Path) -> Result<Machine> {
    const EXPECTED: &str = "it is not a file written by `warplight doctor --save FILE`";
    let mut text = Vec::new();
    causes::decoded(fs::File::open(file)?).take(MOST_BYTES + 1).read_to_end(&mut text)?;
    ensure!(text.len() as u64 <= MOST_BYTES, "{EXPECTED}: it is over 1 MB");
    let machine: Machine = serde_json::from_slice(&text).context(EXPECTED)?;
    match machine.format_version {
        FORMAT_VERSION if !machine.warplight_version.is_empty() => Ok(machine),
        0..=FORMAT_VERSION => bail!("{EXPECTED}: it lacks format_version or warplight_version"),
        later => bail!("its format is {later}, and this warplight reads {FORMAT_VERSION}: upgrade warplight"),
    }
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    match warplight_core::units::parse_duration(text)? {
        Duration::ZERO => Err("the driver needs more time than none"),
        time => Ok(time),
    }
}
