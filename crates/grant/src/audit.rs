//! The audit record: one line of `key=value` words for each event, in the system log or else on
//! standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;
use std::{fs, process};

use crate::error::{Context, Result};

const SOCKET: &str = "/dev/log";
/// The facility `authpriv`, at the level `notice`.
const PRIORITY: u32 = 10 * 8 + 5;
const LONGEST_VALUE: usize = 400;
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(5));

#[derive(Clone, Default)]
pub struct Record(String);

impl Record {
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        let value: String = value.to_string().chars().take(LONGEST_VALUE).collect();
        let is_plain =
            !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@".contains(c));
        self.0 += &if is_plain { format!(" {key}={value}") } else { format!(" {key}={value:?}") };
        self
    }

    /// For an event that gives access: if there is a log and it does not take the line, nothing is given.
    pub fn require(&self, event: &str) -> Result<()> {
        let mut line = format!("warplight-grant[{}]: event={event}{}", process::id(), self.0);
        line += &format!(" caller={}", rustix::process::getuid().as_raw());
        // Whoever logged in before `sudo`. A service has none.
        let login =
            fs::read_to_string("/proc/self/loginuid").ok().and_then(|it| it.trim().parse::<u32>().ok());
        line.extend(login.filter(|&uid| uid != u32::MAX).map(|uid| format!(" login={uid}")));
        let Err(error) = send(&format!("<{PRIORITY}>{line}")) else { return Ok(()) };
        let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Ok(()),
            _ => Err(error).cannot("write the audit record to", SOCKET),
        }
    }

    /// For any other event. Taking access away never depends on the log.
    pub fn log(&self, event: &str) {
        let _ = self.require(event);
    }
}

fn send(line: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(TIMEOUT)?;
    match socket.send_to(line.as_bytes(), SOCKET) {
        // syslog-ng is often set up to take a stream.
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            let mut stream = UnixStream::connect(SOCKET)?;
            stream.set_write_timeout(TIMEOUT)?;
            stream.write_all(format!("{line}\n").as_bytes())
        }
        sent => sent.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_forge_a_key_or_a_line() {
        let record = Record::default().with("id", "job-1").with("user", "a\" event=grant\n\x1b");
        assert_eq!(record.0, r#" id=job-1 user="a\" event=grant\n\u{1b}""#);
    }
}
