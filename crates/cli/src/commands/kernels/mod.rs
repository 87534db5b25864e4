//! `warplight kernels`: reading each kernel's counters, or showing those of a report.

mod args;
mod closing;
pub mod destination;
mod host;
mod lists;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use warplight_analysis::kernels::{Launch, Launches};
use warplight_core::CauseId;
use warplight_core::config::Sources;
use warplight_core::tables::Selection;
use warplight_counters::sets::{self, Set};
use warplight_counters::{Request, outcome};
use warplight_launch::Plan;
use warplight_launch::plan::{Overwrite, cupti_path};
use warplight_output::kernels;
use warplight_output::kernels::{Page, Style};
use warplight_report::{KnownExits, Report, Run};

pub use self::args::Args;
use self::destination::Destination;
pub use self::host::{PROBE, Question};
use crate::closing::{OWN_FAILURE, run_job};
use crate::{console, input};

/// The width for a file or a pipe.
const WIDE: usize = 160;

/// What to show of a report, and where.
pub struct ResultPage {
    request: Request,
    page: Page,
    style: Style,
    destination: Destination,
    pub required: bool,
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

    let by_range = !request.inside.is_empty() || !request.outside.is_empty();
    let plan = Plan {
        output: args.output.clone(),
        overwrite: overwrite(args),
        sources: Sources { nvtx: by_range, ..Sources::WITHOUT_STACKS },
        cupti: args.cupti.as_deref().and_then(cupti_path),
        ranks: args.ranks.clone(),
        counters: Some(request.clone()),
        needs_counters: args.require.is_some(),
        notices: args.notices(),
        ..Plan::new(args.command.clone())
    };
    let showing = ResultPage::new(args, request)?;
    Ok(run_job(plan.prepare()?, true, |summary| {
        showing.conclude(&summary.report, &summary.run, &summary.shown)
    }))
}

pub fn overwrite(args: &Args) -> Overwrite {
    Overwrite { allowed: args.force_overwrite, flag: "-f" }
}

fn read(args: &Args, name: &Path) -> Result<bool> {
    let (report, request) = (input::open(name, &KnownExits::default())?, args.request());
    let mut launches = match report.rows::<Selection>() {
        0 => Launches::of_timeline(&report, &request)?,
        _ => Launches::of_selections(&report)?,
    };
    launches.narrow(&request);
    if launches.selected.is_empty() && launches.skipped.is_empty() {
        input::warn_reader(&report);
        bail!(
            "{} has no kernel, or none that the flags select{}",
            name.display(),
            closing::name_hint(&request)
        );
    }
    let showing = ResultPage::new(args, request)?;
    showing.show(&launches)?;
    closing::notes(&launches, &showing.request);
    input::warn_reader(&report);
    Ok(showing.is_met(&launches))
}

impl ResultPage {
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
        launch.process.problems.iter().any(|problem| problem.id == CauseId::ReplayUnsafe)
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
