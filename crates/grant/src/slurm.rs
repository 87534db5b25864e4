//! Slurm's hooks. A prolog or an epilog that fails drains its node, so the prolog never fails, and
//! the epilog only when it cannot take a grant back. A job that asks for nothing takes no lock,
//! unless an earlier job has left the module unrestricted.
#![forbid(unsafe_code)]

use std::env;
use std::path::Path;

use crate::accounts::User;
use crate::audit::Record;
use crate::driver::{self, Driver, Route};
use crate::error::{Error, Result, complain, one_line, refuse, say};
use crate::names::LeaseId;
use crate::policy::Policy;
use crate::squeue::{GrantedJob, Sharing, SlurmNode};
use crate::store::{Lease, Lock, Shelf};
use crate::{leases, reload};

struct Job {
    number: u32,
    id: LeaseId,
}

impl Job {
    fn from_environment() -> Result<Self> {
        let number = variable("SLURM_JOB_ID")?;
        Ok(Self { number, id: format!("slurm-{number}").try_into()? })
    }
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
    let value = env::var(name).ok().and_then(|value| value.parse().ok());
    value.ok_or_else(|| Error::Failed(format!("{name} is missing or malformed; Slurm runs this command")))
}

/// Whether a constraint such as `a100&gpucounters` or `[a*2&b*1]` names the feature.
fn names(constraints: &str, feature: &str) -> bool {
    constraints.split(|c: char| "&|,*[]()".contains(c) || c.is_whitespace()).any(|word| word == feature)
}

pub fn prolog(policy: &Path) {
    // Once this job runs, the module can no longer be restored.
    if reload::is_recorded()
        && let Ok(job) = Job::from_environment()
        && let Err(error) = reload::reconcile(&Policy::load(policy).unwrap_or_default(), Some(job.number))
    {
        Record::default().with("command", "prolog").with("reason", error).log("failure");
    }
    let constraints = env::var_os("SLURM_JOB_CONSTRAINTS").unwrap_or_default();
    if constraints.is_empty() {
        return;
    }
    let policy = Policy::load(policy);
    let feature = policy.as_ref().cloned().unwrap_or_default().slurm_constraint;
    if !names(&constraints.to_string_lossy(), feature.as_str()) {
        return policy.err().iter().for_each(|error| complain("warning", error));
    }
    let (job, uid) = match (Job::from_environment(), variable::<u32>("SLURM_JOB_UID")) {
        (Ok(job), Ok(uid)) => (job, uid),
        (Err(error), _) | (_, Err(error)) => return Record::default().with("reason", error).log("refusal"),
    };
    let Err(reason) = policy.and_then(|policy| grant(&policy, &job, uid)) else { return };
    let record = Record::default().with("id", &job.id).with("user", User::label(uid)).with("uid", uid);
    record.with("reason", &reason).log("refusal");
    let fields = [("uid", uid.to_string()), ("reason", one_line(reason))];
    if let Err(error) = Lock::take().and_then(|lock| Shelf::Refusals.put(&lock, &job.id, &fields)) {
        complain("warning", error);
    }
}

fn grant(policy: &Policy, job: &Job, uid: u32) -> Result<()> {
    let user = User::with_uid(uid)?;
    policy.admit(&user)?;
    let node = SlurmNode { name: variable("SLURMD_NODENAME")?, conf: env::var("SLURM_CONF").ok() };
    let granted = GrantedJob { number: job.number, node: node.clone() };
    if policy.reload_module && Driver::required()?.route() != Route::Node {
        if sharing(policy, &node, job, uid)? != Sharing::Nobody {
            refuse!("reloading the module opens counters to everyone on the node; submit with --exclusive");
        }
        return reload::open(policy, &user, &job.id, granted);
    }
    leases::route(policy)?;
    if !policy.allow_shared_nodes && sharing(policy, &node, job, uid)? == Sharing::Anyone {
        refuse!("the job can share its node with other users; submit it with --exclusive");
    }
    leases::grant(policy, &user, &job.id, policy.max_lease, Some(granted))
}

/// What the job asked for, or who is on the node in fact, whichever is worse. A job that is
/// suspended under this one, or is still ending, counts.
fn sharing(policy: &Policy, node: &SlurmNode, job: &Job, uid: u32) -> Result<Sharing> {
    let jobs = node.jobs(policy)?;
    let Some(own) = jobs.iter().find(|it| it.job == job.number && it.uid == uid) else {
        refuse!("squeue does not list job {} on {}", job.number, node.name)
    };
    let asked = env::var("SLURM_JOB_EXCLUSIVE").map_or(own.sharing, |value| Sharing::from_variable(&value));
    match jobs.iter().find(|it| it.uid != uid) {
        Some(_) if asked != Sharing::Anyone => refuse!("another user's job is on {}", node.name),
        _ if asked == Sharing::Nobody && jobs.len() > 1 => Ok(Sharing::SameUser),
        _ => Ok(asked),
    }
}

/// It needs no policy, so a grant ends even if the policy has been broken meanwhile.
pub fn epilog() -> Result<()> {
    let job = Job::from_environment()?;
    if Shelf::Refusals.has(&job.id)
        && let Err(error) = Lock::take().and_then(|lock| Shelf::Refusals.remove(&lock, &job.id))
    {
        complain("warning", error);
    }
    if Shelf::Leases.has(&job.id) {
        leases::release(&job.id, "the job has ended")?;
    }
    if Shelf::Reloads.has(&job.id) {
        reload::close(&job.id, "the job has ended")?;
    }
    Ok(())
}

/// Runs as the job's user before each task, and tells the job how the prolog decided. Slurm obeys the
/// `export` and `print` lines of its output. `plan` does not install it: under Pyxis a task prolog runs
/// inside the container, and a missing one cancels the task.
pub fn task_prolog() -> Result<()> {
    let job = Job::from_environment()?;
    let refusal = Shelf::Refusals.list()?.into_iter().find(|(id, _)| *id == job.id);
    let is_granted = Lease::live()?.iter().any(|lease| lease.id == job.id)
        || (Shelf::Reloads.has(&job.id) && driver::is_restricted() == Some(false));
    let answer = match refusal {
        _ if is_granted => "granted",
        Some((_, fields)) => {
            if env::var("SLURM_LOCALID").is_ok_and(|task| task == "0") {
                let reason = fields.get("reason").unwrap_or_default();
                say(format_args!("print warplight-grant: this job has no GPU counters: {reason}"));
            }
            "refused"
        }
        None => return Ok(()),
    };
    // With the prefixes it gets past `--cleanenv`.
    for prefix in ["", "APPTAINERENV_", "SINGULARITYENV_"] {
        say(format_args!("export {prefix}WARPLIGHT_GRANT={answer}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn the_feature_is_found_as_a_whole_word_of_any_constraint() {
        for text in ["gpucounters", "a100&gpucounters", "a,gpucounters", "[(a|b)*2&gpucounters*1]"] {
            assert!(names(text, "gpucounters"), "{text}");
        }
        for text in ["", "nogpucounters", "gpucounters2", "gpucounters-x", "!gpucounters"] {
            assert!(!names(text, "gpucounters"), "{text}");
        }
    }
}
