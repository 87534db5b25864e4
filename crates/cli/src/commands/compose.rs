//! `warplight compose`: checking a project, and writing an override with which it records.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use warplight_core::text::for_terminal_lines;
use warplight_launch::compose::{self, Finding, Outcome, Request};
use warplight_output::json::pretty;

use crate::console;

#[derive(clap::Args)]
pub struct Args {
    /// A Compose file, a .project/spec.yaml or a project's folder [default: this folder]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The services to profile [default: those with a GPU]
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    service: Vec<String>,
    /// Also grant the least that GPU counters need under this host's driver
    #[arg(long)]
    counters: bool,
    /// The services record into NAME.warplight [default: compose.warplight, beside the Compose file]
    #[arg(short, long, value_name = "NAME")]
    output: Option<OsString>,
    /// Only check, and write nothing
    #[arg(long)]
    check: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let outcome = compose::examine(&Request {
        file: args.file.clone().unwrap_or_default(),
        services: args.service.clone(),
        counters: args.counters,
        output: args.output.clone(),
        check_only: args.check,
    })?;
    print(&outcome, args.json)?;
    match outcome.error {
        Some(error) => Err(error),
        None if outcome.findings.iter().any(|finding| finding.blocks) => Ok(ExitCode::FAILURE),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn print(outcome: &Outcome, as_json: bool) -> Result<()> {
    let mut text = String::new();
    if as_json {
        let describe = |Finding { cause, blocks }: &Finding| json!({"id": cause.id, "evidence": cause.evidence, "fix": cause.fix, "blocks": blocks});
        let causes: Vec<_> = outcome.findings.iter().map(describe).collect();
        let written: Vec<_> = outcome.written.iter().map(|path| path.to_string_lossy()).collect();
        text = pretty(&json!({"causes": causes, "written": written}));
    } else {
        for Finding { cause, blocks } in &outcome.findings {
            let level = if *blocks { "error" } else { "warning" };
            text += &for_terminal_lines(&format!("{level}: {}\n\n", console::described(cause)));
        }
        text += if outcome.findings.is_empty() && outcome.error.is_none() {
            "No problem was found.\n"
        } else {
            ""
        };
    }
    io::stdout().write_all(text.as_bytes())?;
    outcome.written.iter().for_each(|path| log::info!("wrote {}", path.display()));
    outcome.notes.iter().for_each(console::notice);
    Ok(())
}
