//! `warplight now`: what each process of a job is doing, read from its log.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use warplight_analysis::now::{JobObserver, compare, sampled_metrics, sampled_threads};
use warplight_core::shell;
use warplight_core::units::parse_duration;
use warplight_launch::session::find::Job;
use warplight_launch::session::registry::Kind;
use warplight_log::clock;
use warplight_output::json::pretty;
use warplight_output::now::{self as show, View};

use crate::console;
use crate::flags::Target;
use crate::stdout::print;

/// The width for a file or a pipe.
const WIDE: usize = 160;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Show it again at every interval, until the job ends
    #[arg(long)]
    watch: bool,
    /// The interval of --watch
    #[arg(long, value_name = "TIME", default_value = "1", value_parser = parse_duration, requires = "watch")]
    interval: Duration,
    /// Print JSON; with --watch, an object a line
    #[arg(long)]
    json: bool,
    /// Show every process and range, however many there are
    #[arg(long)]
    all: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let job = args.target.find(None)?;
    let mut observer = JobObserver::default();
    loop {
        let view = look(&job, &mut observer)?;
        let width = console::width(io::stdout(), WIDE);
        let odd = compare::odd_ones_out(&view.processes);
        let text = match (args.json, args.watch) {
            (true, true) => format!("{}\n", show::json(&view, &odd)),
            (true, false) => pretty(&show::json(&view, &odd)),
            (false, true) if io::stdout().is_terminal() => {
                screenful(&show::text(&view, &odd, args.all, width))
            }
            (false, watch) => show::text(&view, &odd, args.all, width) + if watch { "\n" } else { "" },
        };
        if !print(&text)? || !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        let has_processes = view.processes.iter().any(|process| process.state.is_alive());
        if !has_processes && job.session.as_ref().is_none_or(|session| !session.is_alive()) {
            console::notice("the job has ended");
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(args.interval.max(Duration::from_millis(10)));
    }
}

fn look(job: &Job, observer: &mut JobObserver) -> Result<View> {
    let processes = observer.look(&job.reports)?;
    let title = match &job.session {
        Some(session) => format!("session {}", session.name()),
        None => shell::quote_path(&shell::relative(&job.reports[0])),
    };
    let times_are_bounds = job.session.as_ref().is_some_and(|session| {
        session.about().kind == Kind::OnDemand && session.members().iter().any(|it| !it.has_launcher())
    });
    Ok(View {
        title,
        time: clock::realtime(),
        times_are_bounds,
        processes,
        sampled: sampled_threads(&job.reports),
        metrics: sampled_metrics(&job.reports),
    })
}

/// What redraws a terminal with as much of `text` as fits.
fn screenful(text: &str) -> String {
    let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    let lines = text.lines().take(if rows > 1 { rows - 1 } else { usize::MAX });
    format!("\x1b[H{}\x1b[J", lines.map(|line| format!("{line}\x1b[K\n")).collect::<String>())
}
