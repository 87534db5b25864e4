//! Asking CUPTI about chips and metrics. A child process asks, since some releases crash without a driver.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use warplight_core::config::variable::{CUDA_HOOK, NVTX_HOOK};
use warplight_counters::Request;
use warplight_counters::sets::Set;
use warplight_cupti::Cupti;
use warplight_cupti::driver::Driver;
use warplight_cupti::profiler::{Chip, Failure, Metric};
use warplight_cupti::search::{self, Candidate};
use warplight_launch::plan::cupti_path;

/// The hidden subcommand that asks.
pub const PROBE: &str = "kernels-probe";
/// It tells the answer from whatever the libraries print.
const MARK: &str = "warplight-answer: ";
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
            Command::new(std::env::current_exe().context("cannot find warplight's own executable")?);
        command.arg(PROBE).arg("--cupti").arg(&copy.path).env_remove(CUDA_HOOK).env_remove(NVTX_HOOK);
        command.args(self.chip.iter().map(|chip| format!("--chip={chip}")));
        command.args(self.request.iter().map(|request| format!("--request={request}")));
        command.args(self.names.iter().map(|name| format!("--names={name}")));
        command.args(self.passes.then_some("--passes")).args(self.all.then_some("--all"));
        let output = command.stdin(Stdio::null()).output().context("cannot start a process")?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let said =
            printed.rsplit_once(MARK).and_then(|(_, rest)| serde_json::from_str(rest.lines().next()?).ok());
        let said: Result<Answer, String> = said.unwrap_or_else(|| {
            Err(format!(
                "{} crashed ({}); without a driver, use CUPTI 12.6 to 13.1",
                copy.path.display(),
                output.status
            ))
        });
        said.map_err(|error| anyhow!(error))
    }

    /// The child's side.
    pub fn run(&self) -> Result<ExitCode> {
        use rustix::process::{Resource, Rlimit, setrlimit};
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let answer = self.answer().map_err(|error| format!("{error:#}"));
        writeln!(io::stdout(), "{MARK}{}", serde_json::to_string(&answer)?)?;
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

        let Some(name) = chip.filter(|_| about_one) else { return Ok(answer) };
        let chip = open(&name)?;
        for set in Set::ALL.into_iter().filter(|_| self.passes) {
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
