//! Granting, releasing and expiring leases. The records are the truth: each command changes them,
//! then derives the ACL from all of them, so whichever runs next finishes what a crash left undone.
//! An event is logged before it takes effect, so a crash can repeat a line but never lose one.
#![forbid(unsafe_code)]

use crate::accounts::User;
use crate::acl::Uids;
use crate::audit::Record;
use crate::driver::{Driver, Route};
use crate::error::{Error, Result, refuse, say};
use crate::holders;
use crate::names::LeaseId;
use crate::node::{self, Node};
use crate::policy::{Perfmon, Policy};
use crate::squeue::GrantedJob;
use crate::store::{Lease, Lock, Shelf};
use crate::time::{Moment, Seconds};

/// The route by which a lease would work on this host.
pub fn route(policy: &Policy) -> Result<Route> {
    let driver = Driver::required()?;
    match (driver.route(), policy.perfmon) {
        (route @ Route::Node, _) | (route @ Route::Perfmon, Perfmon::Leased) => Ok(route),
        (Route::Perfmon, Perfmon::Members) => refuse!(
            "driver {} has no node to lease, and none is needed: the policy lets its members run \
             `warplight-perfmon CMD` at any time",
            driver.version
        ),
        (Route::Perfmon, Perfmon::Off) => refuse!(
            "driver {} has no node to lease, which needs 610 or later, and the policy leaves `perfmon` off; \
             `warplight-grant plan` shows the choices",
            driver.version
        ),
        (Route::Reload, _) => refuse!(
            "no per-user grant exists here: {}; `warplight-grant plan` shows how a Slurm job can have the \
             module reloaded",
            driver.why_no_perfmon().unwrap_or_default()
        ),
    }
}

/// Granting an id again renews it. A job's lease stays the job's when it is renewed by hand.
pub fn grant(
    policy: &Policy,
    user: &User,
    id: &LeaseId,
    length: Seconds,
    job: Option<GrantedJob>,
) -> Result<()> {
    policy.admit(user)?;
    if length > policy.max_lease {
        refuse!("a lease of {length} is longer than the policy's max_lease, {}", policy.max_lease);
    }
    let route = route(policy)?;
    let lock = Lock::take()?;
    let mut leases = Leases::read(&lock)?;
    if !leases.touched.is_empty() {
        leases.apply()?;
    }
    if let Some(other) = leases.live.iter().find(|it| it.id == *id && it.uid != user.uid) {
        refuse!("the id {id} is in use by a lease of {}", other.user);
    }
    if route == Route::Node {
        let node = Node::prepare()?;
        if node.acl()?.bars(user.uid) {
            refuse!("an ACL entry that we did not make keeps {} from {}", user.name, node.path.display());
        }
    }
    let until = Moment::now()?.after(length);
    let job = job.or_else(|| leases.live.iter().find(|it| it.id == *id)?.job.clone());
    let lease = Lease { id: id.clone(), user: user.name.clone(), uid: user.uid, until, job };
    lease.audit().with("route", route.name()).with("until", &lease.until).require("grant")?;
    lease.save(&lock)?;
    leases.live.push(lease.clone());
    leases.touched.insert(user.uid);
    if let Err(error) = leases.apply() {
        leases.end(|it| it.id == *id, "release", "the grant failed")?;
        return leases.apply().and(Err(error));
    }
    say(format_args!("leased counters to {} until {} ({id})", lease.user, lease.until));
    Ok(())
}

/// Releasing what is not leased is no error, so that a release can be repeated.
pub fn release(id: &LeaseId, reason: &str) -> Result<()> {
    let lock = Lock::take()?;
    let mut leases = Leases::read(&lock)?;
    let released = leases.end(|it| it.id == *id, "release", reason)?;
    leases.apply()?;
    let live = leases.live;
    drop(lock);
    match released.first() {
        Some(lease) => say(format_args!("released the lease of {} ({id})", lease.user)),
        None => say(format_args!("there is no lease {id}; it may have expired")),
    }
    if let Some(other) = live.iter().find(|it| released.iter().any(|ended| ended.uid == it.uid)) {
        say(format_args!("{} keeps counters under the lease {}", other.user, other.id));
    }
    report_holders(&live);
    Ok(())
}

/// With a policy, it also ends the leases of those whom the policy no longer admits.
pub fn reconcile(policy: Option<&Policy>) -> Result<()> {
    // The account database may be slow, so it is asked before the lock is taken.
    let is_out = |lease: &Lease| {
        let verdict = policy.map(|policy| policy.admit(&User::with_uid(lease.uid)?));
        matches!(verdict, Some(Err(Error::Refused(_))))
    };
    let out: Vec<u32> = Lease::live()?.into_iter().filter(is_out).map(|lease| lease.uid).collect();
    release_all(|it| out.contains(&it.uid), "no longer in the policy", "who is no longer in the policy")
}

/// Ends the leases of jobs whose epilog never ran. While Slurm gives no answer, they stay.
pub fn release_ended_jobs(policy: &Policy) -> Result<()> {
    let mut ended = Vec::new();
    for lease in Lease::live()? {
        if let Some(job) = &lease.job
            && job.has_ended(policy)?
        {
            ended.push(lease);
        }
    }
    if ended.is_empty() {
        return Ok(());
    }
    // A requeued job may have been given a new lease under the same id since Slurm answered.
    let has_ended = |lease: &Lease| ended.iter().any(|it| it.id == lease.id && it.until == lease.until);
    release_all(has_ended, "the job has gone", "whose job has gone")
}

/// The `reason` is for the audit record, and the `clause` says it of the user.
fn release_all(ends: impl Fn(&Lease) -> bool, reason: &str, clause: &str) -> Result<()> {
    let lock = Lock::take()?;
    let mut leases = Leases::read(&lock)?;
    for lease in leases.end(ends, "release", reason)? {
        say(format_args!("released the lease of {} ({}), {clause}", lease.user, lease.id));
    }
    leases.apply()?;
    let Leases { live, touched, .. } = leases;
    drop(lock);
    if !touched.is_empty() {
        report_holders(&live);
    }
    Ok(())
}

struct Leases<'a> {
    lock: &'a Lock,
    live: Vec<Lease>,
    /// The users whose access this command has changed, with a record to say why.
    touched: Uids,
}

impl<'a> Leases<'a> {
    /// Ends those that have expired, or cannot be understood.
    fn read(lock: &'a Lock) -> Result<Self> {
        let mut leases = Self { lock, live: Vec::new(), touched: Uids::new() };
        for (id, fields) in Shelf::Leases.list()? {
            if let Some(lease) = Lease::from_record(&id, &fields) {
                leases.live.push(lease);
            } else {
                Record::default().with("id", &id).with("reason", "its record is damaged").log("expiry");
                Shelf::Leases.remove(lock, &id)?;
            }
        }
        let now = Moment::now()?;
        let rebooted = leases.end(|it| it.until.boot != now.boot, "expiry", "the machine has rebooted")?;
        let expired = leases.end(|it| it.until.left(&now).is_none(), "expiry", "its time is up")?;
        for lease in rebooted.iter().chain(&expired) {
            say(format_args!("the lease of {} has expired ({})", lease.user, lease.id));
        }
        Ok(leases)
    }

    fn end(&mut self, ends: impl Fn(&Lease) -> bool, event: &str, reason: &str) -> Result<Vec<Lease>> {
        let ended: Vec<Lease> = self.live.extract_if(.., |lease| ends(lease)).collect();
        for lease in &ended {
            lease.audit().with("reason", reason).log(event);
            Shelf::Leases.remove(self.lock, &lease.id)?;
            self.touched.insert(lease.uid);
        }
        Ok(ended)
    }

    fn apply(&mut self) -> Result<()> {
        let wanted: Uids = self.live.iter().map(|lease| lease.uid).collect();
        for uid in node::admit_only(&wanted)? {
            if self.touched.insert(uid) {
                let access = if wanted.contains(&uid) { "restored" } else { "removed" };
                Record::default().with("uid", uid).with("access", access).log("repair");
                say(format_args!("repaired the node's ACL: {access} the access of uid {uid}"));
            }
        }
        Ok(())
    }
}

fn report_holders(live: &[Lease]) {
    let Ok(Some(node)) = Node::find() else { return };
    for holder in holders::of(&node) {
        if let Some(lease) = live.iter().find(|lease| lease.uid == holder.uid) {
            say(format_args!("{holder} holds the node open, under the lease {}", lease.id));
        } else {
            let record = Record::default().with("pid", holder.pid).with("uid", holder.uid);
            record.with("command", &holder.command).log("still-open");
            say(format_args!("{holder} still holds the node open, and keeps counters until it closes it"));
        }
    }
}
