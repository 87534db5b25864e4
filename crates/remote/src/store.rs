//! Choosing the folder on a host that holds the binary and the recordings, and sending the binary there.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};

use super::binary::Binary;
use super::link::Link;
use super::shell::{self, Reply};

/// A folder with less than this to spare for the recording is passed over.
pub const RECORDING_BYTES: u64 = 2_000_000;

/// What a folder must have room for.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub binary: Option<&'a Binary>,
    pub spare_bytes: u64,
}

/// The first of `stores` that works, by now with the binary in it.
pub fn choose(link: &mut Link, host: &str, stores: &[PathBuf], needs: Needs<'_>) -> Result<PathBuf> {
    let mut reasons: Vec<String> = Vec::new();
    for store in stores {
        let hash = needs.binary.map_or("none", |binary| &binary.hash);
        let found = shell::ask(link, "examine", store, hash, 0)?;
        let to_send = needs.binary.filter(|_| found.text("whole").is_none());
        let reason = match (objection(store, &found, needs), to_send) {
            (None, Some(binary)) => send(link, host, store, binary)?,
            (reason, _) => reason,
        };
        if let Some(reason) = reason {
            reasons.push(reason);
            continue;
        }
        if !reasons.is_empty() {
            log::info!("using {} on {host}, because: {}", store.display(), reasons.join("; "));
        }
        return Ok(store.clone());
    }
    bail!(
        "no folder on {host} can hold warplight\n  found  {}\n  fix    make room in one of them, or name \
         another with `--remote-cache FOLDER`",
        reasons.join("\n         ")
    )
}

pub fn binary_in(store: &Path, binary: &Binary) -> PathBuf {
    store.join(&binary.hash).join("warplight")
}

fn objection(store: &Path, found: &Reply, needs: Needs<'_>) -> Option<String> {
    let root = root_of(store);
    let to_send =
        needs.binary.filter(|_| found.text("whole").is_none()).map_or(0, |it| it.bytes.len() as u64);
    let needed = to_send.saturating_sub(found.number("partial")) + needs.spare_bytes;
    let short = found.text("disk").and_then(|line| free_bytes(&line)).filter(|&free| free < needed);
    let short = short.map(|free| format!("needs {}, {} free in {root}", megabytes(needed), megabytes(free)));
    if let Some(why) = found.text("unwritable") {
        let is_full = why.contains("No space left");
        return short.filter(|_| is_full).or_else(|| Some(format!("cannot write in {root}: {}", gist(&why))));
    }
    if found.text("foreign").is_some() {
        return Some(format!("{} is not a folder that only this user can write", store.display()));
    }
    if let Some(why) = found.text("unexecutable")
        && needs.binary.is_some()
    {
        let noexec = found.text("mounted").is_some_and(|options| options.split(',').any(|it| it == "noexec"));
        return Some(match noexec {
            true => format!("{root} is mounted noexec"),
            false => format!("cannot run a program in {root}: {}", gist(&why)),
        });
    }
    short
}

/// Gives the reason if the folder would not take it after all.
fn send(link: &mut Link, host: &str, store: &Path, binary: &Binary) -> Result<Option<String>> {
    let size = binary.bytes.len() as u64;
    let found = shell::ask(link, "resume", store, &binary.hash, 0)?.number("have").min(size);
    // What an earlier run left may be damaged, so there is a second try from the start.
    for have in [found, 0] {
        let rest = if have > 0 { format!(", resuming after {}", megabytes(have)) } else { String::new() };
        log::info!("sending warplight to {host} ({}{rest})", megabytes(size));
        let before = link.outlet.bytes_sent.load(Relaxed);
        shell::request(link, "receive", store, &binary.hash, size - have)?;
        link.outlet.send(binary.bytes[have as usize..].to_vec());
        // A log has had its line already.
        let has_bar = io::stderr().is_terminal();
        let reply = link.display.show("sending", |progress| {
            shell::reply(link, &mut |outlet| {
                if has_bar {
                    progress(have + outlet.bytes_sent.load(Relaxed) - before, size);
                }
            })
        });
        let reply = reply.with_context(|| {
            format!("warplight was not all sent to {host}; the same command sends the rest")
        })?;
        if reply.text("whole").is_some() {
            return Ok(None);
        }
        if let Some(why) = reply.text("unwritable") {
            return Ok(Some(format!(
                "cannot write {} in {}: {}",
                megabytes(size),
                root_of(store),
                gist(&why)
            )));
        }
        log::info!("the copy there has the wrong SHA-256, and has been deleted");
    }
    Ok(Some(format!("the copy in {} had the wrong SHA-256 twice", root_of(store))))
}

fn root_of(store: &Path) -> std::path::Display<'_> {
    store.parent().unwrap_or(store).display()
}

/// The system's own words, at the end of a tool's message.
fn gist(message: &str) -> &str {
    message.rsplit(": ").next().unwrap_or(message)
}

/// From a line of `df -Pk`. Names can hold spaces, and a file system of no stated size gives zeros.
fn free_bytes(line: &str) -> Option<u64> {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.windows(4).find_map(|four| {
        let [total, _, free] = [0, 1, 2].map(|index| four[index].parse::<i64>().ok());
        (four[3].ends_with('%') && total? > 0).then_some((free?.max(0) as u64).saturating_mul(1024))
    })
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6).replace(".0 ", " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_space_is_read_whatever_the_names_hold() {
        assert_eq!(free_bytes("tmpfs 2048 48 2000 3% /tmp"), Some(2_048_000));
        assert_eq!(free_bytes("//nas/share 1 9000 8000 1000 89% /mnt/50% of 2"), Some(1_024_000));
        assert_eq!(free_bytes("/dev/sda1 9000 9100 -100 102% /"), Some(0));
        assert_eq!(free_bytes("none 0 0 0 - /tmp"), None);
        assert_eq!(free_bytes("fuse 0 0 0 0% /mnt"), None);
    }
}
