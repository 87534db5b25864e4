//! `status`: the leases, and whether each is in force. It takes no lock and changes nothing.
#![forbid(unsafe_code)]

use crate::accounts::User;
use crate::driver::{self, Driver, Route};
use crate::error::{Result, say};
use crate::node::Node;
use crate::store::{Lease, Shelf};
use crate::time::Moment;
use crate::{holders, trust};

fn row(label: &str, text: String) {
    say(format_args!("{label:<10}{text}"));
}

pub fn show() -> Result<()> {
    let driver = Driver::loaded();
    let by_node = driver.as_ref().is_some_and(|driver| driver.route() == Route::Node);
    row(
        "driver",
        driver.map_or("not loaded".into(), |it| format!("{}, route {}", it.version, it.route().name())),
    );
    if driver::is_restricted() == Some(false) {
        row("counters", "open to every user (RmProfilingAdminOnly is 0)".into());
    }
    // These come before the node, whose damage ends the list and may be why a job was refused.
    for (id, fields) in Shelf::Reloads.list()? {
        row("reloaded", format!("{id}: for {}, until the job ends", fields.get("user").unwrap_or_default()));
    }
    for (id, fields) in Shelf::Refusals.list()? {
        let user = fields.number("uid").map(User::label).unwrap_or_default();
        row("refused", format!("{id} of {user}: {}", fields.get("reason").unwrap_or_default()));
    }
    let node = if by_node { Node::find()? } else { None };
    let acl = node.as_ref().map(Node::acl).transpose()?;
    if by_node {
        row("node", node.as_ref().map_or("not made yet".into(), |node| node.path.display().to_string()));
    }
    let (leases, now) = (Lease::all()?, Moment::now()?);
    if leases.is_empty() {
        row("leases", "none".into());
    }
    for Lease { id, user, uid, until, .. } in &leases {
        let is_applied = !by_node || acl.as_ref().is_some_and(|acl| acl.admits(*uid));
        let state = match until.left(&now) {
            Some(left) if is_applied => format!("{left} left"),
            Some(left) => format!("{left} left, but not in force until `warplight-grant reconcile` runs"),
            None => "expired, and ends when `warplight-grant reconcile` runs".into(),
        };
        row("lease", format!("{id}: {user} until {until}, {state}"));
    }
    if let Some((node, acl)) = node.zip(acl)
        && trust::is_root()
    {
        let marked = node.marked()?;
        for uid in marked.iter().filter(|&&uid| acl.admits(uid) && leases.iter().all(|it| it.uid != uid)) {
            row(
                "leftover",
                format!("{} can read the node until `warplight-grant reconcile` runs", User::label(*uid)),
            );
        }
        for entry in acl.foreign_readers(&marked) {
            row("not ours", format!("the ACL entry {entry} also gives read access"));
        }
        for holder in holders::of(&node) {
            row("open in", holder.to_string());
        }
    }
    Ok(())
}
