//! How a process reaches its launcher when the report's path fails it: after the report was renamed,
//! or after the process became another user.
#![forbid(unsafe_code)]

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use crate::RAW_FOLDER;
use crate::variable::LAUNCHER;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// The id of the launcher's run, which names its socket.
    pub run: String,
    /// The launcher's descriptor of the report, as a link in `/proc`.
    pub link: PathBuf,
}

impl Contact {
    /// The value of [`LAUNCHER`].
    pub fn encode(&self, report: &Path) -> OsString {
        [self.run.as_ref(), self.link.as_os_str(), report.as_os_str()].join(OsStr::new(":"))
    }

    /// `None` unless the variable was set by the launcher of this very report.
    pub fn from_environment(report: &Path) -> Option<Self> {
        let value = env::var_os(LAUNCHER)?;
        let mut parts = value.as_bytes().splitn(3, |&byte| byte == b':').map(OsStr::from_bytes);
        let contact = Self { run: parts.next()?.to_str()?.into(), link: parts.next()?.into() };
        (parts.next()? == report).then_some(contact)
    }

    /// Where the report is now. `None` if the launcher has gone or is out of sight.
    pub fn report(&self) -> Option<PathBuf> {
        // On another host, the link is some other process's.
        UnixDatagram::unbound().ok()?.connect_addr(&self.address().ok()?).ok()?;
        std::fs::read_link(&self.link).ok().filter(|report| report.join(RAW_FOLDER).is_dir())
    }

    /// Gives the launcher the name of the file that says why this process has no log.
    pub fn tell_failure(&self, name: &str) -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(name.as_bytes(), &self.address()?).map(drop)
    }

    /// The launcher's end of [`Contact::tell_failure`]. It never blocks.
    pub fn listen(&self) -> io::Result<UnixDatagram> {
        let socket = UnixDatagram::bind_addr(&self.address()?)?;
        socket.set_nonblocking(true).map(|()| socket)
    }

    /// An abstract address, which has no file, and so no owner and no path.
    #[cfg(target_os = "linux")]
    fn address(&self) -> io::Result<SocketAddr> {
        use std::os::linux::net::SocketAddrExt;
        SocketAddr::from_abstract_name(format!("warplight-{}", self.run))
    }

    #[cfg(not(target_os = "linux"))]
    fn address(&self) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
