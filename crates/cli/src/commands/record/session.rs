//! The flags that make `profile` a session or a flight recorder.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;
use warplight_core::config::{Keep, Mode, SlowRule};
use warplight_core::units::{parse_duration, parse_size};
use warplight_launch::Plan;

/// The limit of a flight recorder that is given only a time.
const DEFAULT_BYTES: u64 = 1_000_000_000;
/// Less would hold little but a log's header, facts and open chunks.
const MIN_BYTES: u64 = 100_000;
const MAX_NAME: usize = 100;

#[derive(clap::Args)]
pub struct Flags {
    /// Record nothing until `warplight start`
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = HEADING)]
    pub start_later: bool,
    /// The most that each process keeps of a window that has not been stopped yet
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size, help_heading = HEADING)]
    pub window_limit: u64,
    /// The name by which start, stop, snapshot, now and shutdown find this run
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = HEADING)]
    pub session_new: Option<String>,
    /// Be a flight recorder: keep only the last 30s, or 200MB for each process, or 30s,200MB
    #[arg(long, value_name = "TIME|SIZE", value_parser = keep, help_heading = HEADING)]
    pub keep_last: Option<Keep>,
    /// Save a snapshot when an NVTX range runs long, as in 'step>200ms'. It may be repeated
    #[arg(long, value_name = "RANGE>TIME", value_parser = slow_rule, help_heading = HEADING)]
    pub snapshot_on: Vec<SlowRule>,
    /// The least time between two such snapshots
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = HEADING)]
    pub snapshot_interval: Duration,
    /// The most such snapshots
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..), help_heading = HEADING)]
    pub snapshot_limit: u32,
}

const HEADING: &str = "Programs that keep running";

/// The mode that the flags ask for, if they agree with the rest of the plan.
pub fn mode(flags: &Flags, plan: &Plan) -> Result<Mode> {
    let (mode, flag) = match (flags.start_later, flags.keep_last) {
        (true, Some(_)) => bail!(
            "a flight recorder records all the time, so it cannot wait for `start`; use `warplight profile \
             --keep-last ...` and `warplight snapshot`"
        ),
        (_, None) if !flags.snapshot_on.is_empty() => {
            bail!("--snapshot-on needs a flight recorder: use `warplight profile --keep-last 30s`")
        }
        (false, None) => return Ok(Mode::KeepAll),
        (true, None) => (
            Mode::OnDemand { window_limit: flags.window_limit },
            "a session that waits for `warplight start`",
        ),
        (false, Some(keep)) => {
            (Mode::FlightRecorder { keep, slow: flags.snapshot_on.clone() }, "--keep-last")
        }
    };
    if plan.capture.has_windows() {
        bail!("-c, -y and -d choose when to record, and so does {flag}; use one or the other");
    }
    if mode.is_on_demand() && !plan.required.is_empty() {
        bail!("--require cannot judge {flag}, whose reports are written by `warplight stop`");
    }
    if !flags.snapshot_on.is_empty() && !plan.sources.nvtx {
        bail!("--snapshot-on can never fire, because -t leaves nvtx out");
    }
    Ok(mode)
}

fn name(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_NAME).contains(&text.chars().count()) && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or(format!("expected 1 to {MAX_NAME} printable characters"))
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size = parse_size(text).filter(|&size| size >= MIN_BYTES);
    size.ok_or("expected a size of 100kB or more with its unit, such as 200MB or 4GB")
}

fn keep(text: &str) -> Result<Keep, &'static str> {
    const EXPECTED: &str = "expected a time such as 30s or 5min, a size such as 200MB, or both as 30s,200MB";
    let (mut bytes, mut age) = (None, None);
    for part in text.split(',') {
        let is_repeated = match parse_size(part) {
            Some(size) if size < MIN_BYTES => return Err("the least size is 100kB"),
            Some(size) => bytes.replace(size).is_some(),
            None if part.trim().ends_with('M') => return Err("M could be either: write MB or min"),
            None => {
                age.replace(parse_duration(part).ok().filter(|age| !age.is_zero()).ok_or(EXPECTED)?).is_some()
            }
        };
        if is_repeated {
            return Err(EXPECTED);
        }
    }
    Ok(Keep { bytes: bytes.unwrap_or(DEFAULT_BYTES), time: age })
}

/// A range's name may hold a `>` too.
fn slow_rule(text: &str) -> Result<SlowRule, &'static str> {
    let parts = text.rsplit_once('>').map(|(range, limit)| (range.trim(), limit));
    let (range, limit) = parts
        .filter(|(range, _)| !range.is_empty() && !range.contains('\n'))
        .ok_or("expected a range and a time, in quotes for the shell: 'step>200ms'")?;
    // A rule that was meant in milliseconds and read in seconds would never fire, and nothing would say so.
    if limit.trim().parse::<f64>().is_ok() {
        return Err("the time needs its unit, as in 'step>200ms'");
    }
    Ok(SlowRule { range: range.to_owned(), limit: parse_duration(limit)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_time_a_size_or_both_and_never_a_guess() {
        let seconds = |seconds| Some(Duration::from_secs(seconds));
        assert_eq!(keep("30s"), Ok(Keep { bytes: DEFAULT_BYTES, time: seconds(30) }));
        assert_eq!(keep("30"), keep("30s"));
        assert_eq!(keep("1.5 MiB"), Ok(Keep { bytes: 3 << 19, time: None }));
        assert_eq!(keep("200mb, 2min"), Ok(Keep { bytes: 200_000_000, time: seconds(120) }));
        for bad in ["", "200M", "0s", "-1s", "1kB", "1s,2s", "1GB,2GB", "nans", "9999999d", "30s,"] {
            assert!(keep(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_rule_ends_at_its_last_sign() {
        let rule = slow_rule("app:f<int> > 200ms").unwrap();
        assert_eq!((&*rule.range, rule.limit), ("app:f<int>", Duration::from_millis(200)));
        assert!(rule.matches(b"app", b"f<int>") && !rule.matches(b"", b"f<int>"));
        assert!(slow_rule("step*>1s").unwrap().matches(b"any", b"step 7"));
        for bad in ["step", ">1s", "step>200", "step>"] {
            assert!(slow_rule(bad).is_err(), "{bad}");
        }
    }
}
