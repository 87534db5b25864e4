//! `warplight env`: the variables that make a process record itself with no launcher.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use serde_json::Value;
use warplight_analysis::text::counted;
use warplight_host::placement;
use warplight_log::{RAW_FOLDER, Settings, variable};
use warplight_report::{Knowledge, folder};

use crate::container::Staging;
use crate::profile::library::{GATE, GATE_EXTENSION, place_gate};
use crate::profile::{self, Lane, Output, Variables};
use crate::{console, diagnosis, input};

/// In the report. It is not the launcher's folder, which goes when a job ends.
const LIBRARY_FOLDER: &str = "runs/recorder";

#[derive(clap::Args)]
pub struct Args {
    /// Record into NAME.warplight. A report that exists is added to
    #[arg(short, long, value_name = "NAME")]
    output: OsString,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// How to print the variables
    #[arg(long, value_enum, default_value = "shell", ignore_case = true)]
    format: Format,
    /// What to record
    #[arg(
        short,
        long,
        value_enum,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "cuda,nvtx",
        ignore_case = true
    )]
    trace: Vec<Lane>,
    /// The report's path as the process will see it, in its pod or container
    #[arg(long, value_name = "PATH")]
    seen_as: Option<PathBuf>,
    /// Let every user who can reach the report record into it
    #[arg(long)]
    any_user: bool,
    /// How often to collect CUPTI's records, which bounds what a kill loses
    #[arg(long, value_name = "MS", default_value_t = Settings::DEFAULT_FLUSH_MS, value_parser = clap::value_parser!(u32).range(1..))]
    cuda_flush_interval: u32,
    /// The CUPTI library to use, in place of a search
    #[arg(long, value_name = "FILE", env = "WARPLIGHT_CUPTI", value_parser = clap::value_parser!(OsString))]
    cupti: Option<OsString>,
    /// Print nothing: the processes have ended, so convert the logs of other hosts and containers too
    #[arg(long, conflicts_with_all = ["force_overwrite", "format", "seen_as", "any_user"])]
    finish: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For `eval`
    Shell,
    /// For `docker run --env-file`
    Dotenv,
    /// For a Jupyter kernel's `env`, or Ray's `env_vars`
    Json,
    /// For `systemctl edit`
    Systemd,
    /// For a container in a pod
    Kubernetes,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.finish {
        return finish(Path::new(&args.output));
    }
    if args.seen_as.as_ref().is_some_and(|path| path.is_relative()) {
        bail!("--seen-as needs an absolute path, such as /profiles/run.warplight");
    }
    let texts = [Some(&*args.output), args.seen_as.as_deref().map(Path::as_os_str), args.cupti.as_deref()];
    texts.into_iter().flatten().try_for_each(|text| as_text(text).map(drop))?;
    let standing = Standing::create(&args.output, args.force_overwrite)?;
    if args.any_user {
        fs::set_permissions(standing.report.join(RAW_FOLDER), Permissions::from_mode(0o1777))
            .context("cannot open the report to other users")?;
    }
    let mut settings = standing.settings();
    (settings.cuda, settings.nvtx) = (args.trace.contains(&Lane::Cuda), args.trace.contains(&Lane::Nvtx));
    settings.flush_interval = Duration::from_millis(args.cuda_flush_interval.into());
    settings.cupti = args.cupti.as_deref().and_then(profile::cupti_path);
    let mut library = standing.library.clone();
    if let Some(seen) = &args.seen_as {
        let inside = library.strip_prefix(&standing.report);
        library = seen.join(inside.context("the report's folder is mounted noexec; choose another with -o")?);
        settings.report.clone_from(seen);
    }
    let all = variables(&settings, &library);
    let set = all.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let pairs = set.map(|(name, value)| Ok((as_text(name)?, as_text(value)?))).collect::<Result<Vec<_>>>()?;
    io::stdout().write_all(args.format.render(&pairs).as_bytes())?;
    let shown = console::shell_word(&standing.shown);
    console::notice(format_args!(
        "processes that start with these variables record into {shown}; read it at any time with `warplight stats {shown}`"
    ));
    Ok(ExitCode::SUCCESS)
}

/// A report that waits for processes, and a library that outlasts this command.
pub struct Standing {
    pub shown: PathBuf,
    pub report: PathBuf,
    pub library: PathBuf,
}

impl Standing {
    pub fn create(name: &OsStr, overwrite: bool) -> Result<Self> {
        let mut shown = folder::named(Path::new(name));
        if overwrite || !folder::is_report(&shown) {
            let output = Output::claim(name, std::process::id(), overwrite)?;
            output.commit();
            shown = output.shown;
        }
        let report = std::path::absolute(&shown)?;
        // Staged logs may have gone with the host's temporary files, and left their link behind.
        if !report.join(RAW_FOLDER).exists() {
            let _ = fs::remove_file(report.join(RAW_FOLDER));
        }
        for folder in [RAW_FOLDER, folder::RUNS] {
            fs::create_dir_all(report.join(folder))
                .with_context(|| format!("cannot write to {}", shown.display()))?;
        }
        // Whoever can see the report can then see the library too.
        let library = placement::place_for_good(
            profile::library::NAME,
            profile::library::RECORDER,
            &report.join(LIBRARY_FOLDER),
        );
        let library = library.with_context(|| format!("cannot put the recorder in {}", shown.display()))?;
        if !GATE.is_empty() {
            place_gate(&library)
                .with_context(|| format!("cannot put the recorder in {}", shown.display()))?;
        }
        Ok(Self { shown, report, library })
    }

    pub fn settings(&self) -> Settings {
        Settings::recording_all(self.report.clone())
    }
}

pub fn variables(settings: &Settings, library: &Path) -> Variables {
    let gate =
        if GATE.is_empty() { library.to_owned() } else { library.with_added_extension(GATE_EXTENSION) };
    let hooks = [(variable::CUDA_HOOK, settings.cuda, library), (variable::NVTX_HOOK, settings.nvtx, &gate)];
    let hooks = hooks.map(|(name, wanted, path)| (name, wanted.then(|| path.into())));
    hooks.into_iter().chain(settings.to_variables()).map(|(name, value)| (name.into(), value)).collect()
}

/// No format here can hold every byte, and one line is one variable in most.
pub fn as_text(value: &OsStr) -> Result<&str> {
    let text = value.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("{value:?} is not plain UTF-8 text; choose a path that is"))
}

impl Format {
    fn render(self, pairs: &[(&str, &str)]) -> String {
        let quoted = |text: &str| Value::from(text).to_string();
        let lines = |head: &str, line: &dyn Fn(&str, &str) -> String| {
            pairs.iter().fold(head.to_owned(), |text, (name, value)| text + &line(name, value) + "\n")
        };
        match self {
            Self::Shell => lines("", &|name, value| {
                format!("export {name}={}", crate::container::shell_line(&[value.into()]))
            }),
            Self::Dotenv => lines("", &|name, value| format!("{name}={value}")),
            Self::Json => format!("{:#}\n", pairs.iter().copied().collect::<Value>()),
            Self::Systemd => lines("[Service]\n", &|name, value| {
                format!("Environment={}", quoted(&format!("{name}={}", value.replace('%', "%%"))))
            }),
            Self::Kubernetes => lines("env:\n", &|name, value| {
                format!("  - name: {name}\n    value: {}", quoted(&value.replace('$', "$$")))
            }),
        }
    }
}

fn finish(name: &Path) -> Result<ExitCode> {
    let report = input::open(name, &Knowledge { writers_ended: true, ..Knowledge::default() })?;
    diagnosis::warn_reader(&report);
    let left = report.processes.iter().filter(|process| report.is_read_in_place(process)).count() as u64;
    let (all, shown) = (report.processes.len() as u64, console::shell_word(report.folder()));
    if left > 0 {
        bail!(
            "{} of {shown} cannot be converted yet: still in use, or in a read-only folder",
            counted(left, "log", "logs")
        );
    }
    for home in crate::live::homes(report.folder()) {
        drop(Staging::left_in(&home));
    }
    console::notice(format_args!("{shown} holds {}, all as Parquet", counted(all, "process", "processes")));
    Ok(ExitCode::SUCCESS)
}
