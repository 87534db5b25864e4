//! How a command on a host knows that its outputs are only there until they go to the client. The agent
//! tells it by these variables.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The folder whose contents go to the client.
const OUTGOING: &str = "WARPLIGHT_REMOTE_OUTGOING";
/// What the client will call the report.
const REPORT_NAME: &str = "WARPLIGHT_REMOTE_REPORT";
/// The folder that `--remote-cache` would replace.
const CACHE: &str = "WARPLIGHT_REMOTE_CACHE";

pub(crate) fn variables<'a>(
    outgoing: &'a Path,
    report: Option<&'a OsStr>,
    cache: &'a Path,
) -> [(&'static str, &'a OsStr); 3] {
    [(OUTGOING, outgoing.as_os_str()), (REPORT_NAME, report.unwrap_or_default()), (CACHE, cache.as_os_str())]
}

/// Whether an output is being written for a client, which will say where it ends up.
pub fn travels(output: &Path) -> bool {
    env::var_os(OUTGOING).is_some_and(|outgoing| output.parent() == Some(outgoing.as_ref()))
}

/// The name by which the user will know a report, for a command that they are to type.
pub fn known_as(report: &Path) -> PathBuf {
    match env::var_os(REPORT_NAME) {
        Some(name) if travels(report) && !name.is_empty() => name.into(),
        _ => report.into(),
    }
}

/// For an output that travels, the folder on this host that was chosen to hold it.
pub fn cache_of(output: &Path) -> Option<PathBuf> {
    if travels(output) { env::var_os(CACHE).map(PathBuf::from) } else { None }
}
