//! Durations and sizes, as users write them in flags.

use std::time::Duration;

/// About 30 years. Anything shorter fits a count of nanoseconds, even when it is added to the date.
const LONGEST: Duration = Duration::from_secs(1_000_000_000);
const LARGEST_BYTES: u64 = 1_000_000_000_000_000_000;

/// Such as `200ms`, `1.5s` or `1h 30min`, in any letter case. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    duration_in(text, 1.0).ok_or("expected a time, such as 30, 0.5, 200ms, 30s, 5min or 2h")
}

/// As [`parse_duration`], for a flag whose bare number is milliseconds.
pub fn parse_milliseconds(text: &str) -> Result<Duration, &'static str> {
    duration_in(text, 1e-3).ok_or("expected milliseconds or a time with its unit, such as 250, 250ms or 2s")
}

fn duration_in(text: &str, bare_unit_seconds: f64) -> Option<Duration> {
    let duration = match text.trim().parse::<f64>() {
        Ok(number) => Duration::try_from_secs_f64(number * bare_unit_seconds).ok()?,
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok()?,
    };
    (duration < LONGEST).then_some(duration)
}

/// Such as `200MB` or `4 GiB`. The unit must be there and end in B, so that no size reads as a time.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    if !text.ends_with(['b', 'B']) {
        return None;
    }
    let size: bytesize::ByteSize = text.parse().ok()?;
    Some(size.as_u64().min(LARGEST_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_the_same_with_and_without_its_unit() {
        for (text, milliseconds) in
            [("10", 10_000), ("10s", 10_000), ("0.5", 500), ("0.5 S", 500), ("5MIN", 300_000), ("2000µs", 2)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        assert_eq!(parse_milliseconds("250"), parse_duration("250ms"));
        assert_eq!(parse_milliseconds("10s"), parse_duration("10"));
        for bad in ["", "-1", "nan", "inf", "1e30", "soon", "10MB", "999999999999h"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_size_needs_its_unit() {
        assert_eq!(parse_size("1.5 mb"), Some(1_500_000));
        assert_eq!(parse_size("4GiB"), Some(4 << 30));
        for bad in ["200", "200M", "MB", "-1MB", "30s"] {
            assert_eq!(parse_size(bad), None, "{bad}");
        }
    }
}
