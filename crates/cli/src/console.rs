//! Standard error and the terminal. Everything said here is made inert first, since it quotes users'
//! names and paths, and a closed stream is never a reason to fail.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use warplight_core::progress::ProgressDisplay;
use warplight_core::text;
use warplight_host::causes::Cause;

/// Work that ends sooner shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

/// How the libraries show long work.
pub const PROGRESS: ProgressDisplay = ProgressDisplay(|label, work| with_progress(label, work));

/// Prints what the libraries have to tell the user.
pub fn show_log_messages() {
    struct Messages;

    impl log::Log for Messages {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("warplight")
        }

        fn log(&self, record: &log::Record<'_>) {
            match record.level() {
                _ if !self.enabled(record.metadata()) => {}
                log::Level::Error => error(record.args()),
                log::Level::Warn => warning(record.args()),
                _ => notice(record.args()),
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Messages).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

pub fn say(message: impl Display) {
    // One write, so that it does not interleave with the program's own.
    let _ =
        io::stderr().write_all(format!("{}\n", text::for_terminal_lines(&message.to_string())).as_bytes());
}

pub fn notice(message: impl Display) {
    say(format_args!("warplight: {message}"));
}

pub fn warning(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}

/// A headline, what was found, and what to type.
pub fn cause(headline: impl Display, cause: &Cause) {
    say(format_args!("{headline}{}", described(cause)));
}

pub fn described(cause: &Cause) -> String {
    let id = text::for_terminal(cause.id.as_str());
    let mut lines = format!("{} [{id}]\n  found  {}", cause.title, text::for_terminal(&cause.evidence));
    if !cause.fix.is_empty() {
        lines += &format!("\n  fix    {}", cause.fix.replace('\n', "\n         "));
    }
    lines
}

/// The width of the terminal on `stream`, or `otherwise` if it is none.
pub fn width(stream: impl AsFd, otherwise: usize) -> usize {
    rustix::termios::tcgetwinsize(stream)
        .ok()
        .map(|size| size.ws_col.into())
        .filter(|&width| width > 0)
        .unwrap_or(otherwise)
}

/// Runs `work`, which reports bytes done and bytes in all. A terminal gets a bar, and a log one line.
pub fn with_progress<T>(label: &str, work: impl FnOnce(&(dyn Fn(u64, u64) + Sync)) -> T) -> T {
    with_bar(label, |total| format!("{} MB", total / 1_000_000), work)
}

/// As [`with_progress`], for work that reports events.
pub fn with_counted_progress<T>(label: &str, work: impl FnOnce(&(dyn Fn(u64, u64) + Sync)) -> T) -> T {
    with_bar(label, |total| text::counted(total, "event", "events"), work)
}

fn with_bar<T>(
    label: &str,
    size: fn(u64) -> String,
    work: impl FnOnce(&(dyn Fn(u64, u64) + Sync)) -> T,
) -> T {
    let (began, bar) = (Instant::now(), std::sync::OnceLock::new());
    let start = |total: u64| {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta} left")
            .expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_message(label.to_owned());
        if bar.is_hidden() {
            notice(format_args!("{label} ({})", size(total)));
        }
        bar
    };
    let result = work(&|done, total| {
        if began.elapsed() > PROGRESS_DELAY {
            bar.get_or_init(|| start(total)).set_position(done);
        }
    });
    if let Some(bar) = bar.get() {
        bar.finish_and_clear();
    }
    result
}
