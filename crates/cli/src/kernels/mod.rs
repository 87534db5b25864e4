//! `warplight kernels`. It runs through the launcher of `profile`, with a request in one more variable.

mod args;
mod closing;
pub mod destination;
mod host;
mod lists;
pub mod waiting;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::Parser;
use warplight_analysis::kernels::{self, Launch, Launches, Page, Style};
use warplight_counters::sets::{self, Set};
use warplight_counters::{Request, VARIABLE, cause, outcome};
use warplight_report::tables::Selection;
use warplight_report::{Knowledge, Report, Run};

pub use self::args::Args;
use self::destination::Destination;
pub use self::host::{PROBE, Question};
use crate::profile::{self, OWN_FAILURE};
use crate::{console, diagnosis, input, queue};

/// The width for a file or a pipe.
const WIDE: usize = 160;

/// What to show of a report, and where. The launcher calls it in place of its own summary.
pub struct Showing {
    request: Request,
    page: Page,
    style: Style,
    destination: Destination,
    pub required: bool,
}

/// The launcher's options, all at their defaults but for those given.
#[derive(Parser)]
struct Launcher {
    #[command(flatten)]
    options: profile::Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.command.is_empty() {
        // With no program's exit status to pass on, a failure is an ordinary one.
        let done =
            args.import.as_ref().map_or_else(|| lists::print(args).map(|()| true), |name| read(args, name));
        return Ok(match done.inspect_err(|error| console::error(format_args!("{error:#}"))) {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => OWN_FAILURE.into(),
            Err(_) => ExitCode::FAILURE,
        });
    }
    check_force(args)?;
    let mut request = args.request();
    if request.sections.is_empty() && request.metrics.is_empty() {
        request.sections.extend(Set::Basic.sections());
    }
    lists::check_names(&request.metrics, args)?;
    args.notices().iter().for_each(console::notice);

    let by_range = !request.inside.is_empty() || !request.outside.is_empty();
    let lanes = if by_range { "cuda,nvtx" } else { "cuda" };
    let mut options = Launcher::try_parse_from(["kernels", "--trace", lanes])?.options;
    (options.output, options.force_overwrite) = (args.output.clone(), args.force_overwrite);
    (options.cupti, options.ranks) = (args.cupti.clone(), args.ranks.clone());
    let mut variables = queue::for_descendants()?;
    variables.push((VARIABLE.into(), request.encode()));
    options.env_var.push(profile::Assignments(variables));
    options.kernels = Some(Showing::new(args, request)?);
    profile::run(&options, &args.command)
        .map_err(|error| anyhow!(format!("{error:#}").replace("`-f true`", "`-f`")))
}

fn read(args: &Args, name: &Path) -> Result<bool> {
    let (report, request) = (input::open(name, &Knowledge::default())?, args.request());
    let mut launches = match report.rows::<Selection>() {
        0 => Launches::of_timeline(&report, &request)?,
        _ => Launches::of_selections(&report)?,
    };
    launches.narrow(&request);
    if launches.selected.is_empty() && launches.skipped.is_empty() {
        diagnosis::warn_reader(&report);
        bail!(
            "{} has no kernel, or none that the flags select{}",
            name.display(),
            closing::name_hint(&request)
        );
    }
    let showing = Showing::new(args, request)?;
    showing.show(&launches)?;
    closing::notes(&launches, &showing.request);
    diagnosis::warn_reader(&report);
    Ok(showing.is_met(&launches))
}

impl Showing {
    fn new(args: &Args, request: Request) -> Result<Self> {
        let destination = Destination::check(args)?;
        let width = destination.width(WIDE);
        let style = match (args.csv, args.json) {
            (true, _) => Style::Csv,
            (_, true) => Style::Json,
            _ => Style::Text { width, base_units: args.print_units.eq_ignore_ascii_case("base") },
        };
        Ok(Self { request, page: args.page(), style, destination, required: args.require.is_some() })
    }

    /// Shows a finished run, and says whether `--require` is met.
    pub fn conclude(&self, report: &Report, run: &Run, shown: &Path) -> Result<bool> {
        let launches = Launches::of_selections(report)?;
        let printed = self.show(&launches);
        closing::print(report, run, shown, &launches, &self.request, self.required);
        if let Err(error) = &printed {
            console::error(format_args!("{error:#}"));
        }
        Ok(printed.is_ok() && self.is_met(&launches))
    }

    fn is_met(&self, launches: &Launches<'_>) -> bool {
        let are_all_counted =
            (1..=launches.count(outcome::COUNTED)).contains(&(launches.selected.len() as u64));
        !self.required || are_all_counted && !launches.selected.iter().any(|it| self.lacks_named_metric(it))
    }

    /// Whether a metric of `--metrics` was left out because the launch could not be replayed.
    fn lacks_named_metric(&self, launch: &Launch<'_>) -> bool {
        let mut named = self.request.metrics.iter().filter(|name| sets::computed(name).is_none());
        launch.process.problems.iter().any(|problem| problem.id == cause::REPLAY_UNSAFE)
            && named.any(|name| launch.find(name).is_none())
    }

    fn show(&self, launches: &Launches<'_>) -> Result<()> {
        self.destination.print(|out| kernels::write(launches, &self.request, self.page, self.style, out))
    }
}

/// Refuses `-f true CMD`, which would replace the report with that of the program `true`.
pub fn check_force(args: &Args) -> Result<()> {
    if let [word, _, ..] = &args.command[..]
        && args.force_overwrite
        && ["true", "false"].iter().any(|value| word.eq_ignore_ascii_case(value))
    {
        bail!("`-f` takes no value here, unlike in `profile`: leave out `{}`", word.display());
    }
    Ok(())
}
