//! `warplight view`: exports for Perfetto, and serves on loopback a page that hands that file to Perfetto's.

mod server;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use warplight_core::shell;
use warplight_core::text::with_commas;
use warplight_output::export::{count_events, first_window};
use warplight_output::view_page;
use warplight_report::Report;

use self::server::{Progress, Server};
use crate::exports::{self, Type};
use crate::{console, input};

const HOSTED_UI: &str = "https://ui.perfetto.dev";
const DEFAULT_PORT: u16 = 9001;
/// After this long, a trace that nobody has taken gets a hint.
const HINT_DELAY: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The port to serve on, at 127.0.0.1; 0 is any free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Print the address, and start no browser
    #[arg(long)]
    no_browser: bool,
    /// The address of Perfetto's page, if you host a copy
    #[arg(long, value_name = "URL", env = "WARPLIGHT_PERFETTO_UI", default_value = HOSTED_UI, value_parser = page)]
    ui: Page,
    /// Refuse a timeline of more events than this, as too big for a browser
    #[arg(long, value_name = "N", default_value_t = 3_000_000)]
    max_events: u64,
    #[command(flatten)]
    inputs: input::Inputs,
}

#[derive(Clone)]
struct Page {
    address: String,
    origin: String,
}

fn page(text: &str) -> Result<Page, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_graphic() && !"#?".contains(c));
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let origin = format!("{scheme}://{host}").to_ascii_lowercase();
    if !is_plain || host.is_empty() || !["http://", "https://"].iter().any(|web| origin.starts_with(web)) {
        return Err("expected an address such as http://127.0.0.1:10000");
    }
    Ok(Page { address: format!("{origin}/{path}"), origin })
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let reports = args.inputs.open()?;
    reports.iter().for_each(input::warn_reader);
    check_size(args, &reports)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).map_err(|error| {
        anyhow::anyhow!(
            "cannot serve on 127.0.0.1:{}: {error}\n  fix    end the `warplight view` or `ssh -L` that has the \
             port or, if your browser is on another machine, add `--port 0`",
            args.port
        )
    })?;
    let name = file_name(&reports[0]);
    let page = view_page::html(&args.ui.address, &args.ui.origin, &name);
    let server =
        Server { file: export(&reports)?, folder: secret_folder()?, name, page, progress: Arc::default() };
    // Imports hold temporary files, and Ctrl-C would leave them.
    drop(reports);

    let port = listener.local_addr()?.port();
    let url = format!("http://127.0.0.1:{port}{}", server.folder);
    console::notice(format_args!("serving the timeline on 127.0.0.1:{port} until Ctrl-C, for this address:"));
    let _ = writeln!(io::stdout(), "{url}");
    let browser = if args.no_browser { None } else { browser() };
    thread::spawn(move || {
        if !browser.is_some_and(|browser| opens(&browser, &url)) {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            console::notice(format_args!(
                "open it in a browser. If that is on another machine, first run this there:\n  \
                 ssh -N -L {port}:127.0.0.1:{port} {host}"
            ));
        }
    });
    let progress = server.progress.clone();
    thread::spawn(move || hint_until_taken(&progress));
    server.run(&listener);
    Ok(ExitCode::SUCCESS)
}

/// Says once that the page has not been opened, and once that Perfetto has not answered it.
fn hint_until_taken(progress: &Progress) {
    const WAY_OUT: &str = "`warplight analyze --html FILE` writes a timeline that needs no network, and \
        `warplight export -t perfetto` a file for any copy of Perfetto";
    let is_set = |flag: &AtomicBool| flag.load(Relaxed);
    thread::sleep(HINT_DELAY);
    if !is_set(&progress.is_opened) && !is_set(&progress.is_taken) {
        console::notice(format_args!(
            "no browser has asked for the trace yet. Open the address above, through the `ssh -L` tunnel if your \
             browser is on another machine. Otherwise, {WAY_OUT}"
        ));
        while !is_set(&progress.is_opened) {
            thread::sleep(Duration::from_secs(1));
        }
        thread::sleep(HINT_DELAY);
    }
    if !is_set(&progress.is_taken) {
        console::notice(format_args!(
            "the page is open, but Perfetto has not taken the trace. Use the page's \"Open in a new tab\". If the \
             browser cannot reach Perfetto, name your own copy with --ui. Otherwise, {WAY_OUT}"
        ));
    }
}

fn check_size(args: &Args, reports: &[Report]) -> Result<()> {
    let events = count_events(reports)?;
    if events <= args.max_events {
        return Ok(());
    }
    // Half, to leave room for the events that rounding its ends takes in.
    let (first, last) = first_window(reports, (args.max_events / 2) as usize)?.unwrap_or_default();
    let [from, to] = [first.max(0) / 1000, last.max(0) / 1000 + 1].map(|micros| micros as f64 / 1e6);
    // The same command, so that its other filters stay. The last value of a flag counts.
    let mut words: Vec<String> =
        env::args_os().skip(1).map(|word| shell::quote(&word.to_string_lossy())).collect();
    let end_of_flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.insert(end_of_flags, format!("--from {from} --to {to}"));
    bail!(
        "the timeline is too big for a browser: it has {} events, and the limit is {}\n  \
         fix    warplight {}\n         \
         or choose with --range, --rank or --process, or try it whole with `--max-events {events}`",
        with_commas(events),
        with_commas(args.max_events),
        words.join(" ")
    )
}

/// The trace, in a file with no name.
fn export(reports: &[Report]) -> Result<File> {
    let folder = env::temp_dir();
    let write = || {
        let mut file = tempfile::tempfile_in(&folder)?;
        Type::Perfetto.stream(reports, None, &folder, &mut file).map(|_| file)
    };
    write().map_err(|error| {
        exports::failure(error, format_args!("a temporary file in {} (TMPDIR)", folder.display()))
    })
}

/// Other users of the machine can reach loopback too, so the path cannot be guessed.
fn secret_folder() -> Result<String> {
    let mut secret = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut secret))
        .context("cannot read /dev/urandom")?;
    Ok(format!("/{:032x}/", u128::from_le_bytes(secret)))
}

/// It needs no escaping in an address.
fn file_name(report: &Report) -> String {
    let name = exports::default_name(report, Type::Perfetto);
    let name = name.file_name().unwrap_or_default().to_string_lossy();
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_")
}

fn browser() -> Option<String> {
    let set = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    set("BROWSER")
        .or_else(|| set("DISPLAY").or_else(|| set("WAYLAND_DISPLAY")).map(|_| "xdg-open".to_owned()))
        .or_else(|| (cfg!(target_os = "macos") && set("SSH_CONNECTION").is_none()).then(|| "open".to_owned()))
}

fn opens(browser: &str, url: &str) -> bool {
    let mut words = browser.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words.filter(|word| *word != "%s")).arg(url);
    // In a group of its own, so that the Ctrl-C which ends the server does not end the browser.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}
