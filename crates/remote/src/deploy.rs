//! From a host's name to an agent running there: look, choose a binary, put it in place, start it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::Remote;
use super::binary::{self, Binary, Platform};
use super::link::Link;
use super::shell::{self, Reply};
use super::store::{self, Needs};
use super::wire::PROTOCOL;

pub struct Deployed {
    pub link: Link,
    /// The warplight that runs there.
    pub program: PathBuf,
    /// Where a new recording goes.
    pub store: PathBuf,
    /// Wherever an earlier one may be.
    pub stores: Vec<PathBuf>,
}

/// `spare_bytes` is the room that the caller needs beyond the binary's.
pub fn deploy(remote: &Remote, spare_bytes: u64) -> Result<Deployed> {
    let host = &remote.host;
    let mut link = Link::open(host, remote.display)?;
    let facts = shell::look(&mut link, host)?;
    let platform = platform(host, &facts)?;
    let stores = stores(remote, &facts);
    let mut reasons = Vec::new();

    let (local, there): (Vec<PathBuf>, Vec<PathBuf>) = match &remote.binary {
        Some(named) => (vec![named.clone()], vec![on_host(named, &facts)]),
        None => (binary::at_hand(&platform.machine), distinct(facts.paths("installed"))),
    };
    for (index, path) in local.iter().enumerate() {
        let binary = match Binary::for_platform(path, &platform) {
            Ok(binary) => binary,
            Err(why) => {
                reasons.push(format!("{} here {why}", path.display()));
                continue;
            }
        };
        if index > 0 || remote.binary.is_some() {
            log::info!("using {} for {}", binary.path.display(), described(host, &platform));
        }
        let store =
            match store::choose(&mut link, host, &stores, Needs { binary: Some(&binary), spare_bytes }) {
                Ok(store) => store,
                Err(error)
                    if remote.binary.is_some() || there.is_empty() || error.is::<super::link::Lost>() =>
                {
                    return Err(error);
                }
                // A warplight that is installed needs less of a folder.
                Err(_) => {
                    reasons.push(format!("{} fits in no folder there", path.display()));
                    break;
                }
            };
        let program = store::binary_in(&store, &binary);
        match start(&mut link, &program)? {
            Ok(_) => return Ok(Deployed { link, program, store, stores }),
            Err(why) => reasons.push(format!("{} does not start there: {why}", path.display())),
        }
    }
    if !there.is_empty() {
        let store = store::choose(&mut link, host, &stores, Needs { binary: None, spare_bytes })?;
        for path in &there {
            match start(&mut link, path)? {
                Ok(version) => {
                    log::info!("using warplight {version}, installed on {host} as {}", path.display());
                    return Ok(Deployed { link, program: path.clone(), store, stores });
                }
                Err(why) => reasons.push(format!("{} there does not start: {why}", path.display())),
            }
        }
    } else {
        reasons.push("none is installed there".into());
    }
    let musl = if platform.glibc.is_none() { "; it needs glibc 2.17 or later" } else { "" };
    bail!(
        "no warplight runs on {}{musl}\n  found  {}\n  fix    use warplight from a release archive, which has a binary for \
         x86_64 and one for aarch64,\n         or install it there, or name a binary with `--remote-binary FILE`",
        described(host, &platform),
        reasons.join("\n         ")
    )
}

/// Turns the shell into the agent and gives its version, or says why not.
fn start(link: &mut Link, program: &Path) -> Result<Result<String, String>> {
    let reply = shell::ask(link, "start", program, "", PROTOCOL.into())?;
    Ok(reply.text("version").ok_or_else(|| reply.text("failed").unwrap_or_default()))
}

fn platform(host: &str, facts: &Reply) -> Result<Platform> {
    let system = facts.text("system");
    if let Some(system) = system.filter(|system| system != "Linux") {
        bail!("{host} runs {system}, and warplight records only on Linux");
    }
    let missing: Vec<String> = facts.paths("missing").map(|tool| tool.display().to_string()).collect();
    ensure!(missing.is_empty(), "{host} lacks these standard tools on its PATH: {}", missing.join(", "));
    let glibc = facts.text("glibc").and_then(|text| binary::glibc_minor(text.strip_prefix("glibc ")?));
    Ok(Platform { machine: facts.text("machine").unwrap_or_default(), glibc })
}

fn described(host: &str, platform: &Platform) -> String {
    let glibc = platform.glibc.map_or("no glibc found".into(), |minor| format!("glibc 2.{minor}"));
    format!("{host} ({}, {glibc})", platform.machine)
}

fn stores(remote: &Remote, facts: &Reply) -> Vec<PathBuf> {
    let roots = match &remote.cache {
        Some(named) => vec![on_host(named, facts)],
        None => distinct(facts.paths("root")),
    };
    roots.iter().map(|root| root.join(format!("warplight-remote-{}", facts.number("user")))).collect()
}

/// A path as a shell that has just logged in would take it.
fn on_host(path: &Path, facts: &Reply) -> PathBuf {
    let (base, rest) = path.strip_prefix("~").map_or(("start", path), |rest| ("home", rest));
    facts.paths(base).next().unwrap_or_default().join(rest)
}

fn distinct(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.fold(Vec::new(), |mut seen, path| {
        if !seen.contains(&path) {
            seen.push(path);
        }
        seen
    })
}
