//! How a process reaches its launcher when the report's path fails it: after the report was renamed,
//! or after the process became another user.
#![forbid(unsafe_code)]

use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;

use warplight_core::config::Launcher;

use crate::RAW_FOLDER;

/// Where the report is now. `None` if the launcher has gone or is out of sight.
pub fn find_report(launcher: &Launcher) -> Option<PathBuf> {
    // On another host, the link is some other process's.
    UnixDatagram::unbound().ok()?.connect_addr(&address(launcher).ok()?).ok()?;
    std::fs::read_link(&launcher.link).ok().filter(|report| report.join(RAW_FOLDER).is_dir())
}

/// Gives the launcher the name of the file that says why this process has no log.
pub fn tell_failure(launcher: &Launcher, name: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(name.as_bytes(), &address(launcher)?)?;
    Ok(())
}

/// The launcher's end of [`tell_failure`]. It never blocks.
pub fn listen(launcher: &Launcher) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&address(launcher)?)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn address(launcher: &Launcher) -> io::Result<SocketAddr> {
    abstract_address(&format!("warplight-{}", launcher.run))
}

/// An abstract address, which has no file, and so no owner and no path.
#[cfg(target_os = "linux")]
pub fn abstract_address(name: &str) -> io::Result<SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    SocketAddr::from_abstract_name(name)
}

#[cfg(not(target_os = "linux"))]
pub fn abstract_address(_: &str) -> io::Result<SocketAddr> {
    Err(io::ErrorKind::Unsupported.into())
}
