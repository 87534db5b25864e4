//! The route for drivers with no per-user grant: for one exclusive job, the module is loaded with
//! counters open to all. What was running is recorded first, so that it can be restored after a crash.
#![forbid(unsafe_code)]

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::accounts::User;
use crate::audit::Record;
use crate::driver::{self, Route};
use crate::error::{Error, Result, complain, refuse, say};
use crate::holders;
use crate::names::LeaseId;
use crate::policy::Policy;
use crate::squeue::GrantedJob;
use crate::store::{Fields, Lock, Shelf};
use crate::tools::run;

const MODULE: &str = "nvidia";
const PARAMETER: &str = "NVreg_RestrictProfilingToAdminUsers";
/// How long to wait for a GPU's holder to let go, as a health check or a dying process soon does.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

struct Reload {
    id: LeaseId,
    user: String,
    /// `None` if the record is damaged.
    job: Option<GrantedJob>,
    /// Those that were running, in the order in which they are stopped.
    services: Vec<String>,
    /// Those that need the module, in the order in which they are unloaded.
    modules: Vec<String>,
    /// False while the module is being changed, so a record found false was left by a crash or a failure.
    settled: bool,
    /// Another job's prolog has run since the grant, so that job may be running.
    has_seen_prolog: bool,
}

pub fn open(policy: &Policy, user: &User, id: &LeaseId, job: GrantedJob) -> Result<()> {
    let lock = Lock::take()?;
    for earlier in Reload::all()? {
        earlier.restore(&lock, "the next job has begun")?;
    }
    if driver::is_restricted() == Some(false) {
        say("counters are already open to every user of this node");
        return Ok(());
    }
    if driver::has_mig_instances() {
        refuse!("reloading the module would destroy this node's MIG instances");
    }
    let services = policy.reload_services.iter().map(|service| service.to_string());
    let number = job.number;
    let mut reload = Reload {
        id: id.clone(),
        user: user.name.clone(),
        job: Some(job),
        services: services.filter(|it| run("systemctl", &["is-active", "--quiet", it]).is_ok()).collect(),
        modules: dependants(MODULE),
        settled: false,
        has_seen_prolog: false,
    };
    reload.audit().with("uid", user.uid).require("grant")?;
    reload.save(&lock)?;
    if let Err(error) = reload.load(false) {
        if let Err(again) = reload.restore(&lock, "the grant failed") {
            complain("error", again);
        }
        return Err(error);
    }
    reload.settled = true;
    reload.save(&lock)?;
    say(format_args!("counters are open to every user of this node until job {number} ends"));
    Ok(())
}

pub fn close(id: &LeaseId, reason: &str) -> Result<()> {
    let lock = Lock::take()?;
    Reload::all()?.into_iter().filter(|it| it.id == *id).try_for_each(|it| it.restore(&lock, reason))
}

pub fn is_recorded() -> bool {
    Shelf::Reloads.list().is_ok_and(|records| !records.is_empty())
}

/// Restores the module after a crash in mid-change, or a job whose epilog never ran. `starting` is the
/// job whose prolog calls it.
pub fn reconcile(policy: &Policy, starting: Option<u32>) -> Result<()> {
    if Reload::all()?.is_empty() {
        return Ok(());
    }
    let lock = Lock::take()?;
    for mut reload in Reload::all()? {
        // Until the first prolog after the grant, no other job is running.
        let is_first_prolog = starting.is_some() && reload.settled && !reload.has_seen_prolog;
        if is_first_prolog {
            reload.has_seen_prolog = true;
            reload.save(&lock)?;
        }
        let reason = match &reload.job {
            Some(job) if reload.settled && !job.has_ended(policy)? => continue,
            Some(_) if reload.settled => "the job has gone",
            _ => "a change was left unfinished",
        };
        if !is_first_prolog
            && driver::is_restricted() == Some(false)
            && let Some(job) = &reload.job
        {
            check_no_other_job(policy, job, starting)?;
        }
        reload.restore(&lock, reason)?;
    }
    Ok(())
}

/// A job that has no GPU open may open one at any moment, and would find the driver gone.
fn check_no_other_job(policy: &Policy, granted: &GrantedJob, starting: Option<u32>) -> Result<()> {
    // While Slurm gives no answer, the GPUs' holders alone decide.
    let jobs = granted.node.jobs(policy).unwrap_or_default();
    match jobs.iter().find(|it| it.job != granted.number && Some(it.job) != starting) {
        Some(other) => Err(Error::Failed(format!(
            "counters are still open to every user: the module cannot be reloaded until job {} ends",
            other.job
        ))),
        None => Ok(()),
    }
}

fn is_dcgm(service: &str) -> bool {
    service.contains("dcgm")
}

/// Tries until it succeeds or the time is up, and at least twice, since one try can be slow.
fn retry(attempt: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    let mut outcome = attempt();
    while outcome.is_err() {
        thread::sleep(RETRY_PAUSE);
        outcome = attempt();
        if began.elapsed() > BUSY_TIMEOUT {
            break;
        }
    }
    outcome
}

fn reload_module(restricted: bool) -> Result<()> {
    for module in dependants(MODULE).iter().map(String::as_str).chain([MODULE]) {
        // Unloading one module also unloads those that nothing else needs.
        if Path::new("/sys/module").join(module).exists() {
            run("modprobe", &["-r", module])?;
        }
    }
    run("modprobe", &[MODULE, &format!("{PARAMETER}={}", u8::from(restricted))])?;
    if driver::is_restricted() != Some(restricted) {
        return Err(Error::Failed(format!(
            "the module did not take {PARAMETER}; something else loaded it first"
        )));
    }
    Ok(())
}

/// Each module before those that it uses.
fn dependants(module: &str) -> Vec<String> {
    let holders = fs::read_dir(format!("/sys/module/{module}/holders")).into_iter().flatten().flatten();
    let mut names: Vec<String> = holders.map(|it| it.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    let mut ordered = Vec::new();
    for name in names.into_iter().flat_map(|name| dependants(&name).into_iter().chain([name])) {
        if !ordered.contains(&name) {
            ordered.push(name);
        }
    }
    ordered
}

impl Reload {
    fn all() -> Result<Vec<Self>> {
        Ok(Shelf::Reloads.list()?.into_iter().map(|(id, fields)| Self::from_record(id, &fields)).collect())
    }

    /// A damaged record reads as an unsettled one, which is restored.
    fn from_record(id: LeaseId, fields: &Fields) -> Self {
        let text = |key| fields.get(key).unwrap_or_default().to_owned();
        let list = |key| text(key).split_whitespace().map(str::to_owned).collect();
        Self {
            id,
            user: text("user"),
            job: GrantedJob::from_record(fields),
            services: list("services"),
            modules: list("modules"),
            settled: text("settled") == "true",
            has_seen_prolog: text("has_seen_prolog") == "true",
        }
    }

    fn save(&self, lock: &Lock) -> Result<()> {
        let mut fields = vec![
            ("user", self.user.clone()),
            ("services", self.services.join(" ")),
            ("modules", self.modules.join(" ")),
            ("settled", self.settled.to_string()),
            ("has_seen_prolog", self.has_seen_prolog.to_string()),
        ];
        fields.extend(self.job.iter().flat_map(GrantedJob::fields));
        Shelf::Reloads.put(lock, &self.id, &fields)
    }

    fn audit(&self) -> Record {
        Record::default().with("id", &self.id).with("user", &self.user).with("route", Route::Reload.name())
    }

    /// If it fails the record stays, for the next attempt.
    fn restore(mut self, lock: &Lock, reason: &str) -> Result<()> {
        self.settled = false;
        self.save(lock)?;
        self.load(true)?;
        self.audit().with("reason", reason).log("release");
        say(format_args!("counters are for administrators again ({})", self.id));
        Shelf::Reloads.remove(lock, &self.id)
    }

    /// Whatever becomes of the module, the services are started again. DCGM would hold the counters,
    /// so it stays stopped for the job.
    fn load(&self, restricted: bool) -> Result<()> {
        let swapped =
            if driver::is_restricted() == Some(restricted) { Ok(()) } else { self.swap(restricted) };
        let modules = self.modules.iter().rev().map(|module| run("modprobe", &[module]));
        // The major number of this module changes from one load to the next.
        let uvm = self.modules.iter().filter(|module| *module == "nvidia_uvm");
        let nodes = uvm.map(|_| run("nvidia-modprobe", &["-u", "-c", "0"]));
        let services = self.services.iter().rev().filter(|service| restricted || !is_dcgm(service));
        let services = services.map(|service| run("systemctl", &["start", service]));
        let failures: Vec<Error> = modules.chain(nodes).chain(services).filter_map(Result::err).collect();
        swapped.and(failures.into_iter().next().map_or(Ok(()), Err))
    }

    /// Stopping Fabric Manager breaks any program that uses a GPU, so that waits until there is none. The
    /// services before it are stopped first, since a monitor may hold a GPU from a container.
    fn swap(&self, restricted: bool) -> Result<()> {
        let stop = |services: &[String]| {
            services.iter().try_for_each(|it| run("systemctl", &["stop", it]).map(drop))
        };
        let fabric_manager = self.services.iter().position(|service| service.contains("fabricmanager"));
        let (before, rest) = self.services.split_at(fabric_manager.unwrap_or(self.services.len()));
        stop(before)?;
        self.wait_for_idle_gpus()?;
        stop(rest)?;
        retry(|| reload_module(restricted))
    }

    /// Returns once only the services hold a GPU.
    fn wait_for_idle_gpus(&self) -> Result<()> {
        retry(|| {
            let mut holders = holders::of_gpus().into_iter();
            match holders.find(|holder| !self.services.iter().any(|service| holder.is_in_service(service))) {
                Some(holder) => {
                    Err(Error::Failed(format!("cannot reload the module while {holder} holds a GPU")))
                }
                None => Ok(()),
            }
        })
    }
}
