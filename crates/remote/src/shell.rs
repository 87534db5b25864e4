//! The client's half of `look.sh`: what it says of a host, and the requests that it takes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::link::{Link, Lost, Outlet};

const SCRIPT: &str = include_str!("look.sh");
const GREETING: &[u8] = b"warplight-looks";
const MOST_LINES: usize = 100_000;

/// Lines of `key value`.
pub struct Reply(Vec<Vec<u8>>);

impl Reply {
    pub fn paths(&self, key: &'static str) -> impl Iterator<Item = PathBuf> {
        let values = self.0.iter().filter_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b" "));
        values.map(|value| OsStr::from_bytes(value).into())
    }

    /// The last value of a key, unless it is empty.
    pub fn text(&self, key: &'static str) -> Option<String> {
        self.paths(key)
            .last()
            .map(|value| value.to_string_lossy().trim().to_owned())
            .filter(|it| !it.is_empty())
    }

    pub fn number(&self, key: &'static str) -> u64 {
        self.text(key).and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}

/// Sends the script, passes over what the login scripts print, and reads the host's description.
pub fn look(link: &mut Link, host: &str) -> Result<Reply> {
    link.outlet.send(SCRIPT.into());
    let mut last_words = String::new();
    for _ in 0..MOST_LINES {
        match link.line(&mut |_| {}) {
            Ok(line) if line == GREETING => return reply(link, &mut |_| {}),
            Ok(line) if line.trim_ascii().is_empty() => {}
            Ok(line) => last_words = String::from_utf8_lossy(line.trim_ascii()).into_owned(),
            Err(error) if matches!(error.downcast_ref(), Some(Lost::Closed(_))) => {
                let said = match last_words.as_str() {
                    "" => "any reason that it gave is above".into(),
                    words => format!("the host's last words were: {words}"),
                };
                bail!("cannot reach a shell on {host}: {error}; {said}");
            }
            Err(error) => return Err(error),
        }
    }
    bail!("cannot reach a shell on {host}: its login prints without end, lately: {last_words}")
}

pub fn request(link: &Link, verb: &str, path: &Path, hash: &str, number: u64) -> Result<()> {
    let path = path.as_os_str().as_bytes();
    ensure!(!path.contains(&b'\n'), "a remote path cannot hold a line break");
    let number = number.to_string();
    link.outlet.send([verb.as_bytes(), path, hash.as_bytes(), number.as_bytes(), b""].join(&b'\n'));
    Ok(())
}

pub fn reply(link: &mut Link, tick: &mut dyn FnMut(&Outlet)) -> Result<Reply> {
    let mut lines = Vec::new();
    while lines.len() < MOST_LINES {
        match link.line(tick)? {
            line if line == b"end" => return Ok(Reply(lines)),
            line => lines.push(line),
        }
    }
    bail!("the host's shell prints without end")
}

pub fn ask(link: &mut Link, verb: &str, path: &Path, hash: &str, number: u64) -> Result<Reply> {
    request(link, verb, path, hash, number)?;
    reply(link, &mut |_| {})
}
