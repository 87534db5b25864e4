//! The command line of `warplight-grant`.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use lexopt::Arg;

use crate::accounts::User;
use crate::audit::Record;
use crate::driver::Route;
use crate::error::{Error, Result, complain, refuse, say};
use crate::policy::{DEFAULT_PATH, Policy};
use crate::store::{Lease, Shelf};
use crate::{leases, plan, reload, slurm, status, trust};

const HELP: &str = "\
Gives chosen users NVIDIA GPU counters, without root and without opening them to all

Usage: warplight-grant [--policy FILE] COMMAND

For anyone:
  plan [--route node|perfmon|reload]      Print the route for this host and the files to install
  status                                  List the leases, and why any job was refused

For root:
  lease --user NAME --for TIME --id ID    Grant counters for a time such as 30m or 1h, or renew ID
  release --id ID                         End a lease, and list the processes that keep counters
  reconcile                               End grants that are over and repair the rest; run it from a timer

For Slurm:
  prolog, epilog                          Grant counters to a job with the policy's constraint
  task-prolog                             Tell the job whether it got them, from a TaskProlog of yours

Options:
  --policy FILE    Root only; the default is /etc/warplight/grant.toml
  -h, --help
  -V, --version";

/// A command, and the flags that it takes besides `--policy`.
type Entry = (&'static str, &'static [&'static str]);

const COMMANDS: [Entry; 8] = [
    ("plan", &["route"]),
    ("status", &[]),
    ("lease", &["user", "for", "id"]),
    ("release", &["id"]),
    ("reconcile", &[]),
    ("prolog", &[]),
    ("epilog", &[]),
    ("task-prolog", &[]),
];

struct Line {
    command: &'static str,
    flags: BTreeMap<String, OsString>,
}

pub fn main() -> ExitCode {
    match Line::read().and_then(|line| line.map_or(Ok(()), |line| line.run())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Usage(why)) => {
            complain("error", format_args!("{why}; see `warplight-grant --help`"));
            ExitCode::from(2)
        }
        Err(error) => {
            complain("error", error);
            ExitCode::FAILURE
        }
    }
}

impl Line {
    /// `None` if it asked only for help or the version.
    fn read() -> Result<Option<Self>> {
        let (mut parser, mut command, mut flags) = (lexopt::Parser::from_env(), None, BTreeMap::new());
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Short('h') | Arg::Long("help") => return Ok(answer(HELP)),
                Arg::Short('V') | Arg::Long("version") => {
                    return Ok(answer(concat!("warplight-grant ", env!("CARGO_PKG_VERSION"))));
                }
                Arg::Long(name)
                    if name == "policy" || command.is_some_and(|it: Entry| it.1.contains(&name)) =>
                {
                    let name = name.to_owned();
                    if flags.insert(name.clone(), parser.value()?).is_some() {
                        return Err(Error::Usage(format!("--{name} is given twice")));
                    }
                }
                Arg::Value(word) if command.is_none() => {
                    let found = COMMANDS.into_iter().find(|(name, _)| word == *name);
                    command = Some(found.ok_or_else(|| Error::Usage(format!("{word:?} is not a command")))?);
                }
                other => return Err(other.unexpected().into()),
            }
        }
        let (command, own) = command.ok_or_else(|| Error::Usage("no command was given".into()))?;
        match own.iter().find(|&&name| name != "route" && !flags.contains_key(name)) {
            Some(missing) => Err(Error::Usage(format!("`{command}` needs --{missing}"))),
            None => Ok(Some(Self { command, flags })),
        }
    }

    fn text(&self, flag: &str) -> String {
        self.flags.get(flag).map(|value| value.to_string_lossy().into_owned()).unwrap_or_default()
    }

    fn run(&self) -> Result<()> {
        let outcome = self.check_caller().and_then(|()| self.perform());
        let is_change = ["lease", "release", "reconcile", "prolog", "epilog"].contains(&self.command);
        if let Some(error) = outcome.as_ref().err()
            && is_change
        {
            let asked = ["id", "user", "for"].into_iter().filter(|flag| self.flags.contains_key(*flag));
            let record = Record::default().with("command", self.command);
            let record = asked.fold(record, |record, flag| record.with(flag, self.text(flag)));
            let is_refusal = matches!(error, Error::Refused(_)) || self.command == "lease";
            record.with("reason", error).log(if is_refusal { "refusal" } else { "failure" });
        }
        outcome
    }

    fn check_caller(&self) -> Result<()> {
        trust::not_setuid()?;
        if !trust::is_root() && self.flags.contains_key("policy") {
            refuse!("--policy is honoured for root only");
        }
        if !trust::is_root() && !["plan", "status", "task-prolog"].contains(&self.command) {
            refuse!("only root can run `{}`; ask your administrator", self.command);
        }
        Ok(())
    }

    fn perform(&self) -> Result<()> {
        let policy = self.flags.get("policy").map_or(DEFAULT_PATH.into(), PathBuf::from);
        match self.command {
            "plan" => plan::print(&policy, self.route()?),
            "status" => status::show(),
            "lease" => {
                let (id, name) = (self.text("id").try_into()?, self.text("user").try_into()?);
                let length = self.text("for").try_into()?;
                leases::grant(&Policy::load(&policy)?, &User::named(&name)?, &id, length, None)
            }
            "release" => match self.text("id").try_into()? {
                id if Shelf::Reloads.has(&id) => reload::close(&id, "released by hand"),
                id => leases::release(&id, "released by hand"),
            },
            "reconcile" => reconcile(&policy),
            "prolog" => {
                let _ = catch_unwind(|| slurm::prolog(&policy));
                Ok(())
            }
            "epilog" => slurm::epilog(),
            // If it failed, Slurm would cancel the task.
            _ => {
                slurm::task_prolog().unwrap_or_else(|error| complain("warning", error));
                Ok(())
            }
        }
    }

    fn route(&self) -> Result<Option<Route>> {
        let named = |name: &OsString| Route::ALL.into_iter().find(|route| name == route.name());
        let unknown = || Error::Usage("--route is node, perfmon or reload".into());
        self.flags.get("route").map(|name| named(name).ok_or_else(unknown)).transpose()
    }
}

fn answer(text: &str) -> Option<Line> {
    text.lines().for_each(say);
    None
}

/// A broken policy must not keep leases from expiring, and neither route may hold up the other.
fn reconcile(policy: &Path) -> Result<()> {
    let policy = Policy::load(policy);
    if let Some(error) = policy.as_ref().err()
        && Lease::live().is_ok_and(|live| !live.is_empty())
    {
        complain("warning", format_args!("{error}; the present leases run their course"));
    }
    let leased = leases::reconcile(policy.as_ref().ok());
    let policy = policy.unwrap_or_default();
    let of_jobs = leases::release_ended_jobs(&policy);
    reload::reconcile(&policy, None).and(leased).and(of_jobs)
}
