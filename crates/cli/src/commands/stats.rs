//! `warplight stats`: summaries of reports.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{BoolishValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, ValueEnum};
use warplight_analysis::TimeUnit;
use warplight_analysis::summaries::{SUMMARIES, Summary};
use warplight_output::file::{OutputFile, Replace};
use warplight_output::tables::{Format, write_tables};

use crate::tables::{WIDE, defaults, print, tables};
use crate::{console, input};

#[derive(clap::Args)]
pub struct Args {
    /// The summaries to print [default: ranges, API calls, kernels, and copies by time and by size]
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',', ignore_case = true, value_parser = summary_parser())]
    report: Vec<&'static Summary>,
    #[arg(short, long, value_enum, default_value = "table", ignore_case = true)]
    format: FormatName,
    /// Write each summary to BASE_NAME.csv, .json or .txt; `.` is the input's name and `-` the console
    #[arg(short, long, value_name = "BASE")]
    output: Option<PathBuf>,
    /// Replace files that -o would write
    #[arg(long, value_name = "true|false", action = ArgAction::Set, default_value = "false", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// Accepted for scripts; a report needs no export before it is read
    #[arg(long, value_name = "true|false", hide = true)]
    force_export: Option<String>,
    /// The unit of times [default: ns, and in a table whichever suits each time]
    #[arg(long, value_enum, ignore_case = true)]
    timeunit: Option<UnitName>,
    /// Only the first N rows of each summary
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Say nothing on standard error but errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    inputs: input::Inputs,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    #[value(alias = "column")]
    Table,
    Csv,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum UnitName {
    #[value(aliases = ["nsec", "nanoseconds"])]
    Ns,
    #[value(aliases = ["usec", "microseconds"])]
    Us,
    #[value(aliases = ["msec", "milliseconds"])]
    Ms,
    #[value(aliases = ["sec", "seconds"])]
    S,
}

fn summary_parser() -> impl TypedValueParser<Value = &'static Summary> {
    let names = SUMMARIES.iter().map(|summary| PossibleValue::new(summary.name).help(summary.title));
    let find = |name: String| SUMMARIES.iter().find(|summary| summary.name.eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(names).try_map(move |name| find(name).ok_or("no such summary"))
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut summaries = if args.report.is_empty() { defaults() } else { args.report.clone() };
    let mut seen = HashSet::new();
    summaries.retain(|summary| seen.insert(summary.name));
    let reports = args.inputs.open()?;
    if !args.quiet {
        reports.iter().for_each(input::warn_reader);
    }
    let units = [TimeUnit::Nanoseconds, TimeUnit::Microseconds, TimeUnit::Milliseconds, TimeUnit::Seconds];
    let is_for_people = matches!(args.format, FormatName::Table);
    let default_unit = if is_for_people { TimeUnit::Readable } else { TimeUnit::Nanoseconds };
    let unit = args.timeunit.map_or(default_unit, |name| units[name as usize]);
    let (format, extension) = match args.format {
        FormatName::Table => (Format::Table(WIDE), "txt"),
        FormatName::Csv => (Format::Csv, "csv"),
        FormatName::Json => (Format::Json, "json"),
    };
    let build = || -> Result<_> {
        let mut all = tables(&summaries, &reports, unit, format)?;
        if let Some(top) = args.top {
            all.iter_mut().for_each(|table| table.keep_first(top.get()));
        }
        let empty: Vec<&str> =
            all.iter().filter(|table| table.rows().len() == 0).map(|table| table.name).collect();
        let was_expected = !args.report.is_empty() || empty.len() == all.len();
        if is_for_people && was_expected && !empty.is_empty() && !args.quiet {
            console::say(format_args!("note: there is nothing to show in {}", empty.join(", ")));
        }
        let notes: std::collections::BTreeSet<&String> = all.iter().flat_map(|table| &table.notes).collect();
        notes.into_iter().filter(|_| !args.quiet).for_each(|note| console::say(format_args!("note: {note}")));
        Ok(all)
    };
    let Some(base) = args.output.as_deref().filter(|base| *base != Path::new("-")) else {
        return print(build()?, format).map(|()| ExitCode::SUCCESS);
    };
    let base = if base == Path::new(".") { reports[0].stem() } else { base.to_owned() };
    let path = |summary: &&Summary| {
        let mut path = base.clone().into_os_string();
        path.push(format!("_{}.{extension}", summary.name.replace(':', "_")));
        PathBuf::from(path)
    };
    let advice = "add `--force-overwrite true` to replace it";
    let replace = if args.force_overwrite { Replace::Any } else { Replace::None { advice } };
    let files = summaries.iter().map(|summary| OutputFile::check(&path(summary), replace));
    let files = files.collect::<Result<Vec<_>>>()?;
    for (table, file) in build()?.into_iter().zip(files) {
        file.write(|out| write_tables(&[table], format, out))?;
        if !args.quiet {
            console::notice(format_args!("wrote {}", file.shown.display()));
        }
    }
    Ok(ExitCode::SUCCESS)
}
