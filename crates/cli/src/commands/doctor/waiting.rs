//! ResultPage that a probe is still running.

use std::time::Duration;

use indicatif::ProgressBar;
use warplight_core::text::for_terminal;

use crate::console;

/// A probe that ends sooner shows no progress. A log then gets a line every so often.
const QUIET: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);

/// The spinner clears itself when the function is dropped.
pub fn show(doing: &str, timeout: Duration) -> Box<dyn FnMut(Duration)> {
    let doing = for_terminal(doing).into_owned();
    let mut next = QUIET;
    let mut spinner = None;
    Box::new(move |elapsed| {
        if elapsed < next {
            return;
        }
        let message = format!("{doing}: {} s so far, of at most {}", elapsed.as_secs(), timeout.as_secs());
        let spinner = spinner.get_or_insert_with(ProgressBar::new_spinner);
        if spinner.is_hidden() {
            console::notice(message);
            next = elapsed + LOG_EVERY;
        } else {
            spinner.set_message(message);
            spinner.tick();
        }
    })
}
