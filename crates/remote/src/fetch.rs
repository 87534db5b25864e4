//! Bringing back a recording that a broken link left on a host.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use warplight_core::text::duration;

use super::Remote;
use super::deploy::{Deployed, deploy};
use super::download::{Destination, Download};
use super::link::Link;
use super::session::{self, Input};
use super::store::megabytes;
use super::wire::{AgentMessage, ClientMessage, Frame};

/// Gives the report's name here.
pub fn fetch(remote: &Remote, job: &str, report: Destination) -> Result<PathBuf> {
    let again = command(remote, job, Some(&report));
    let (mut link, stores) = connect(remote)?;
    let message = ClientMessage::Fetch { stores, job: job.into() };
    session::attend(&mut link, remote, &message, Input::Unread, Some(&again))?;
    let mut download = Download::new(Some(report));
    download.receive(&mut link, &remote.host, Some(&again))?;
    download.landed.context("that run wrote no report; any reason that it gave is above")
}

/// For each recording that the host keeps, the command that fetches it, with a comment.
pub fn list(remote: &Remote) -> Result<Vec<String>> {
    let (mut link, stores) = connect(remote)?;
    link.outlet.tell(&ClientMessage::List { stores });
    let Frame::Message(AgentMessage::Jobs(jobs)) = link.frame(&mut |_| {})? else {
        bail!("{} spoke out of turn", remote.host)
    };
    let mut lines = Vec::new();
    for kept in jobs.iter().filter(|kept| job(&kept.job).is_ok()) {
        let state = if kept.running { "; still running, and fetching it sends SIGHUP" } else { "" };
        let (size, age) = (megabytes(kept.bytes), duration(kept.age_s as f64 * 1e9));
        lines.push(format!("{}  # {size}, begun {age} ago{state}", command(remote, &kept.job, None)));
    }
    Ok(lines)
}

fn connect(remote: &Remote) -> Result<(Link, Vec<OsString>)> {
    let Deployed { link, stores, .. } = deploy(remote, 0)?;
    Ok((link, stores.into_iter().map(Into::into).collect()))
}

/// The command that fetches one recording.
pub(super) fn command(remote: &Remote, job: &str, report: Option<&Destination>) -> String {
    let output = report.map(|report| {
        let overwrite = if report.overwrite.allowed { " -f true" } else { "" };
        format!(" -o {}{overwrite}", warplight_core::shell::quote_path(&report.name()))
    });
    format!("{} {job}{}", super::listing_command(remote), output.unwrap_or_default())
}

pub fn job(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id
        .then(|| text.to_ascii_lowercase())
        .ok_or("expected 12 hexadecimal digits; leave it out to see a list")
}
