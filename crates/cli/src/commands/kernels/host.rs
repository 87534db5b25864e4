//! Asking CUPTI about chips and metrics. A child process asks, since some releases crash without a driver.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use warplight_counters::Request;
use warplight_counters::sets::Set;
use warplight_cupti::Cupti;
use warplight_cupti::driver::Driver;
use warplight_cupti::profiler::{Chip, Failure, Metric};
use warplight_cupti::search::{self, Candidate};
use warplight_host::probe;
use warplight_launch::plan::cupti_path;

/// The hidden subcommand that asks.
pub const PROBE: &str = "kernels-probe";
/// One chip of each family, commonest first. A metric that none of them has is taken for a slip.
const FAMILIES: [&str; 8] = ["GH100", "GB202", "GA100", "AD102", "GB100", "GA102", "TU104", "GB20B"];

#[derive(Clone, Default, clap::Args)]
pub struct Question {
    #[arg(long)]
    cupti: PathBuf,
    /// Without it: any chip for `names`, and otherwise that of the first GPU.
    #[arg(long)]
    pub chip: Option<String>,
    /// Count the passes of each set.
    #[arg(long)]
    pub passes: bool,
    /// Resolve this request's metrics.
    #[arg(long)]
    pub request: Option<String>,
    /// Describe every metric.
    #[arg(long)]
    pub all: bool,
    /// Find which of these no chip has.
    #[arg(long)]
    pub names: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub chips: Vec<String>,
    pub chip: String,
    /// For each set, its passes and how many of its metrics are absent.
    pub passes: Vec<(u32, usize)>,
    /// A name, a unit and a description. An absent metric has no description.
    pub metrics: Vec<(String, String, Option<String>)>,
    pub unknown: Vec<String>,
    /// Given with unknown names, to suggest from.
    pub known: Vec<String>,
}

impl Question {
    /// Puts it to the first copy of CUPTI that can answer.
    pub fn ask(&self, named: Option<&OsStr>) -> Result<Answer> {
        let copies: Vec<Candidate> = match named.and_then(cupti_path) {
            Some(path) => vec![Candidate::new(path)],
            None => search::candidates().collect(),
        };
        let mut first_error = None;
        for copy in &copies {
            match self.ask_copy(copy) {
                Ok(answer) => return Ok(answer),
                Err(_) if copy.is_bare_name() && copies.len() > 1 => {}
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            anyhow!("no CUPTI library was found; `pip install nvidia-cuda-cupti-cu12` brings one, and `--cupti FILE` names one")
        }))
    }

    fn ask_copy(&self, copy: &Candidate) -> Result<Answer> {
        let mut command =
            probe::command(&[PROBE, "--cupti"]).context("cannot find warplight's own executable")?;
        command.arg(&copy.path);
        command.args(self.chip.iter().map(|chip| format!("--chip={chip}")));
        command.args(self.request.iter().map(|request| format!("--request={request}")));
        command.args(self.names.iter().map(|name| format!("--names={name}")));
        command.args(self.passes.then_some("--passes")).args(self.all.then_some("--all"));
        let outcome = probe::ask_without_timeout::<Result<Answer, String>>(command)
            .context("cannot start a process")?;
        match outcome.answer {
            Some(answer) => answer.map_err(|error| anyhow!(error)),
            None => {
                let fault = outcome.fault.map(|fault| format!(" (its probe {fault})")).unwrap_or_default();
                bail!("{} crashed{fault}; without a driver, use CUPTI 12.6 to 13.1", copy.path.display())
            }
        }
    }

    /// The child's side.
    pub fn run(&self) -> Result<ExitCode> {
        probe::begin();
        probe::answer(&self.answer().map_err(|error| format!("{error:#}")));
        Ok(ExitCode::SUCCESS)
    }

    fn answer(&self) -> Result<Answer> {
        let cupti = &Cupti::open(&self.cupti)
            .map_err(|error| anyhow!("{error}; without a driver, use CUPTI 12.6 to 13.1"))?;
        let label = format!("CUPTI {} ({})", cupti.version, cupti.path.display());
        if !cupti.has_range_profiler() {
            bail!(
                "{label} is too old for counters, which need 12.6 Update 2; name a later one with `--cupti FILE`"
            );
        }
        cupti.load_companions();
        let failed = |failure: Failure| anyhow!("{} in {label}", failure.describe(cupti));
        let mut answer = Answer { chips: cupti.chips().map_err(failed)?, ..Answer::default() };
        let open = |name: &str| Chip::open(cupti, name, Vec::new()).map_err(failed);
        let about_one = self.passes || self.all || self.request.is_some();
        let chip = match &self.chip {
            Some(chip) => Some(chip.trim().to_ascii_uppercase()),
            None if about_one => Some(
                own_chip(cupti).context("no GPU says which chip it is; name one, as in `--chip GH100`")?,
            ),
            None => None,
        };
        if let Some(chip) = chip.as_ref().filter(|chip| !answer.chips.contains(chip)) {
            bail!("{label} knows no chip {chip}; it knows {}", answer.chips.join(", "));
        }

        let families = FAMILIES.into_iter().filter(|name| answer.chips.iter().any(|known| known == name));
        let to_search: Vec<&str> = chip.as_deref().map_or_else(|| families.collect(), |chip| vec![chip]);
        answer.unknown.clone_from(&self.names);
        for name in to_search {
            if !answer.unknown.is_empty() {
                let chip = open(name)?;
                answer.unknown.retain(|metric| chip.metric(metric).is_none());
                if answer.known.is_empty() && !answer.unknown.is_empty() {
                    answer.known = chip.names().map_err(failed)?;
                }
            }
        }

        let name = match chip {
            Some(name) if about_one => name,
            _ => return Ok(answer),
        };
        let chip = open(&name)?;
        let sets = if self.passes { &Set::ALL[..] } else { &[] };
        for set in sets {
            let request = Request { sections: set.sections().collect(), ..Request::default() };
            let plan = chip.plan(&request.wanted()).map_err(failed)?;
            let is_shown = |metric: &&Metric| warplight_counters::sets::label_of(&metric.name).is_some();
            answer
                .passes
                .push((plan.passes, plan.metrics.iter().filter(is_shown).filter(|it| !it.present).count()));
        }
        let request = self.request.as_deref().and_then(Request::decode);
        let mut metrics: Vec<Metric> =
            request.iter().flat_map(Request::wanted).map(|names| chip.resolve(&names)).collect();
        if self.all {
            let others = chip
                .names()
                .map_err(failed)?
                .into_iter()
                .filter(|name| metrics.iter().all(|it| it.name != *name));
            let others: Vec<Metric> = others.filter_map(|name| chip.metric(&name)).collect();
            metrics.extend(others);
        }
        answer.metrics =
            metrics.into_iter().map(|it| (it.name, it.unit, it.present.then_some(it.description))).collect();
        Ok(Answer { chip: name, ..answer })
    }
}

fn own_chip(cupti: &Cupti) -> Option<String> {
    Driver::open().and_then(Driver::init).ok()?;
    let _ = cupti.start_profiler();
    cupti.chip_name(0).ok()
}
