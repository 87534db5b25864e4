//! Flags and values that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use warplight_analysis::analyze::{Analysis, Choice};
use warplight_core::units::parse_milliseconds;
use warplight_launch::plan::Lane;
use warplight_launch::session::find::Job;
use warplight_launch::session::registry::Kind;

pub const FLUSH_DEFAULT: &str = "250";

/// The choice of a session.
#[derive(clap::Args)]
pub struct Which {
    /// The session, if more than one is running
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
}

impl Which {
    pub fn name(&self) -> Option<&str> {
        self.session.as_deref()
    }
}

/// A session, or a report that is being recorded.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    which: Which,
    /// A report that is being recorded, here or by other nodes, in place of a session
    #[arg(value_name = "REPORT", conflicts_with = "session")]
    report: Option<PathBuf>,
}

impl Target {
    pub fn find(&self, wanted: Option<Kind>) -> Result<Job> {
        Job::find(self.which.name(), self.report.as_deref(), wanted)
    }
}

#[derive(clap::Args)]
pub struct Step {
    /// The range that marks a step, in place of the one that is found. It may end in *
    #[arg(long = "step", value_name = "NAME")]
    name: Option<String>,
    /// Take the whole run, warm-up included, and not its steady steps
    #[arg(long, conflicts_with = "name")]
    pub whole: bool,
}

impl Step {
    pub fn choice(&self) -> Choice {
        match &self.name {
            // `stats` writes a colon before a name of the default domain.
            Some(name) => Choice::Only(name.strip_prefix(':').unwrap_or(name).to_owned()),
            None if self.whole => Choice::None,
            None => Choice::Any,
        }
    }

    /// A slip of the finger must not pass for a program with no steps.
    pub fn check(&self, analysis: &Analysis) -> Result<()> {
        match &self.name {
            Some(name) if analysis.steps().is_none() => {
                bail!("no range named {name} has GPU work in it; {}", analysis.repeating_ranges())
            }
            _ => Ok(()),
        }
    }
}

/// A signal's number, if one is to be sent.
#[derive(Clone, Copy)]
pub struct Kill(pub Option<i32>);

pub fn kill(text: &str) -> Result<Kill, &'static str> {
    Ok(Kill(match text.to_ascii_lowercase().as_str() {
        "none" | "false" | "0" => None,
        "sigterm" | "true" => Some(libc::SIGTERM),
        "sigkill" => Some(libc::SIGKILL),
        "sigint" => Some(libc::SIGINT),
        number => Some(
            number
                .parse()
                .ok()
                .filter(|number| (1..=64).contains(number))
                .ok_or("expected sigterm, sigkill, none or a signal's number")?,
        ),
    }))
}

pub fn lane() -> impl TypedValueParser<Value = Lane> {
    let named = |word: String| Lane::ALL.into_iter().find(|lane| word.eq_ignore_ascii_case(lane.name()));
    PossibleValuesParser::new(Lane::ALL.map(Lane::name))
        .try_map(move |word| named(word).ok_or("no such lane"))
}

/// 0 is never.
pub fn flush_interval(text: &str) -> Result<Duration, &'static str> {
    const NEVER: Duration = Duration::from_millis(u32::MAX as u64);
    let interval = parse_milliseconds(text)?;
    Ok(if interval.is_zero() { NEVER } else { interval.clamp(Duration::from_millis(1), NEVER) })
}
