//! Telling gVisor, whose kernel passes only some of a program's calls on to the driver.

use std::path::Path;

/// gVisor has always made up this build date for its kernel.
const GVISOR_BUILD: &str = "Sun Jan 10 15:06:54 PST 2016";

pub fn is_gvisor() -> bool {
    let kernel = std::fs::read_to_string("/proc/version").unwrap_or_default();
    kernel.contains(GVISOR_BUILD) || kernel.contains("gvisor") || Path::new("/proc/gvisor").exists()
}
