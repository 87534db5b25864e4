//! `warplight analyze`: where the GPUs' time went, and what could be won back.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use warplight_analysis::analyze::{Analysis, Choice, Console, analyze, events};
use warplight_analysis::text::{with_commas, wrapped};
use warplight_report::Report;

use crate::output_file::{OutputFile, Replace};
use crate::stdout::print;
use crate::{console, diagnosis, input};

/// Prose is hard to read in longer lines.
const MAX_WIDTH: usize = 116;
/// The closing summary looks for findings in no more events than this, to stay quick and small.
const CLOSING_EVENTS: u64 = 1_000_000;
const CLOSING_FINDINGS: usize = 3;
const EARLIER_PAGE: Replace = Replace::EarlierOutput {
    recognise: |text| text.starts_with("<!doctype html>") && text.contains("'nonce-warplight'"),
    what: "a page that warplight wrote",
    advice: "give --html another name",
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write the analysis as one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    step: Step,
    #[command(flatten)]
    inputs: input::Inputs,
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

pub fn run(args: &Args) -> Result<ExitCode> {
    let page = args.html.as_deref().map(|path| OutputFile::check(path, EARLIER_PAGE)).transpose()?;
    let reports = args.inputs.open()?;
    reports.iter().for_each(diagnosis::warn_reader);
    let analysis = analyze(&reports, args.step.choice())?;
    args.step.check(&analysis)?;
    let names = &args.inputs.names;
    if let Some(page) = &page {
        // The page may be sent on, so it gets no folder's name.
        let name = |report: &Report| {
            let path = std::path::absolute(report.folder()).ok()?;
            Some(path.file_name()?.to_string_lossy().into_owned())
        };
        let title: Vec<String> = reports.iter().filter_map(name).collect();
        page.write(|out| out.write_all(analysis.html(&title.join(", ")).as_bytes()))?;
    }
    if args.json {
        print(analysis.json())?;
    } else {
        let inputs: Vec<String> = names.iter().map(|name| console::shell_word(name)).collect();
        let width = console::width(io::stdout(), MAX_WIDTH).min(MAX_WIDTH);
        print(Console { analysis: &analysis, width, inputs: &inputs }.to_string())?;
    }
    args.html.iter().for_each(|path| console::notice(format_args!("wrote {}", path.display())));
    Ok(ExitCode::SUCCESS)
}

/// The first findings, for the end of `profile`.
pub fn closing(report: &Report, shown: &Path) -> warplight_report::Result<()> {
    if !diagnosis::has_gpu_work(report) {
        return Ok(());
    }
    let command = format!("warplight analyze {}", console::shell_word(shown));
    if events(report) > CLOSING_EVENTS {
        let limit = with_commas(CLOSING_EVENTS);
        console::say(format_args!("\n  Findings are left out here past {limit} events. For them: {command}"));
        return Ok(());
    }
    let analysis = analyze(std::slice::from_ref(report), Choice::Any)?;
    let (findings, width) = (analysis.headlines(CLOSING_FINDINGS), console::width(io::stderr(), 120));
    for doubt in &analysis.doubts {
        console::say(format_args!("\n{}", wrapped("  note: ", doubt, width)));
    }
    if !findings.is_empty() {
        console::say("\n  Top findings, with the most that each could win back");
        findings
            .iter()
            .zip(1..)
            .for_each(|(line, number)| console::say(wrapped(&format!("  {number}. "), line, width)));
        console::say(format_args!("  For the evidence and what to try: {command}"));
    }
    Ok(())
}
