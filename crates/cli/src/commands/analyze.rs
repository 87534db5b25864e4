//! `warplight analyze`: where the GPUs' time went, and what could be won back.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use warplight_analysis::analyze::analyze;
use warplight_core::shell;
use warplight_output::analysis::Console;
use warplight_output::file::{OutputFile, Replace};
use warplight_output::page;
use warplight_report::Report;

use crate::flags::Step;
use crate::stdout::print;
use crate::{console, input};

/// Prose is hard to read in longer lines.
const MAX_WIDTH: usize = 116;
const EARLIER_PAGE: Replace = Replace::EarlierOutput {
    recognise: page::is_ours,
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

pub fn run(args: &Args) -> Result<ExitCode> {
    let page = args.html.as_deref().map(|path| OutputFile::check(path, EARLIER_PAGE)).transpose()?;
    let reports = args.inputs.open()?;
    reports.iter().for_each(input::warn_reader);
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
        let inputs: Vec<String> =
            names.iter().map(|name| shell::quote_path(without_outer_folders(name))).collect();
        let html = page::html(&reports, &analysis, &title.join(", "), &inputs)?;
        page.write(|out| out.write_all(html.as_bytes()))?;
    }
    if args.json {
        print(warplight_output::analysis::json(&analysis))?;
    } else {
        let inputs: Vec<String> = names.iter().map(|name| shell::quote_path(name)).collect();
        let width = console::width(io::stdout(), MAX_WIDTH).min(MAX_WIDTH);
        print(Console { analysis: &analysis, width, inputs: &inputs }.to_string())?;
    }
    args.html.iter().for_each(|path| console::notice(format_args!("wrote {}", path.display())));
    Ok(ExitCode::SUCCESS)
}

/// An input as a page's commands name it: as it was typed, unless that shows folders above the current one.
fn without_outer_folders(name: &Path) -> &Path {
    let is_inside = name.is_relative() && !name.starts_with("..");
    if is_inside { name } else { name.file_name().map_or(name, Path::new) }
}
