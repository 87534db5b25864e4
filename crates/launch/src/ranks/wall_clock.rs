//! How wrong this host's wall clock may be.
#![allow(unsafe_code)]

/// The bound that NTP or PTP keeps in the kernel. `None` if nothing synchronises the clock.
#[cfg(target_os = "linux")]
pub fn error_ns() -> Option<i64> {
    // SAFETY: zeros are a valid `timex`, and with no mode set the call only fills it in.
    let (state, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut clock), clock)
    };
    (0..libc::TIME_ERROR).contains(&state).then(|| clock.maxerror.saturating_mul(1000))
}

#[cfg(not(target_os = "linux"))]
pub fn error_ns() -> Option<i64> {
    None
}
