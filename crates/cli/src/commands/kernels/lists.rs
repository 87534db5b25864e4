//! `--list-metrics` and its kin, and refusing a metric's wrong name before the run.

use anyhow::{Result, bail};
use warplight_analysis::{Cell, Table};
use warplight_counters::sets::{self, COMPUTED, DERIVED, SECTIONS, Set};
use warplight_output::tables::{Format, write_tables};

use super::destination::Destination;
use super::host::{Answer, Question};
use super::{Args, WIDE};
use crate::console;

const SUGGESTIONS: usize = 3;

pub fn print(args: &Args) -> Result<()> {
    let (mut request, cupti) = (args.request(), args.cupti.as_deref());
    let destination = Destination::check(args)?;
    let format = match (args.csv, args.json) {
        (true, _) => Format::Csv,
        (_, true) => Format::Json,
        _ => Format::Table(destination.width(2 * WIDE)),
    };
    let mut question = Question::default();
    question.chip.clone_from(&args.chip);
    let tables = if args.list_sections {
        let row = |it: &sets::Section| {
            vec![it.id, it.title, it.set.name(), it.aliases].into_iter().map(Cell::text).collect()
        };
        vec![table(SECTION_LIST, SECTIONS.iter().map(row))]
    } else if args.list_chips {
        let chips = question.ask(cupti)?.chips;
        vec![table(CHIP_LIST, chips.iter().map(|chip| vec![Cell::text(chip)]))]
    } else if args.list_sets {
        question.passes = true;
        let answer = question.ask(cupti).or_else(|error| {
            if args.chip.is_some() {
                return Err(error);
            }
            console::notice(format_args!("passes are not counted: {error:#}"));
            Ok(Answer::default())
        })?;
        vec![sets_table(&answer)]
    } else {
        check_names(&request.metrics, args)?;
        question.all = request.sections.is_empty() && request.metrics.is_empty();
        if question.all {
            request.sections.extend(Set::Full.sections());
        }
        (question.passes, question.request) = (matches!(format, Format::Table(_)), Some(request.encode()));
        let answer = question.ask(cupti)?;
        let metrics = metrics_table(&answer, &request);
        question.passes.then(|| sets_table(&answer)).into_iter().chain([metrics]).collect()
    };
    destination.print(|out| write_tables(&tables, format, out))
}

/// A list's name, title and headings.
struct List(&'static str, &'static str, &'static str);

const SECTION_LIST: List = List("sections", "Sections", "Section,Title,From Set,Other Names");
const CHIP_LIST: List = List("chips", "Chips", "Chip");
const SET_LIST: List = List("sets", "Sets", "Set,Chip,Passes,Absent Metrics,Sections");
const METRIC_LIST: List = List("metrics", "Metrics", "Metric,Set,Unit,Description");

/// Whether a file that begins with this text is one of the lists, as text, CSV or JSON.
pub fn is_list(text: &str) -> bool {
    [SECTION_LIST, CHIP_LIST, SET_LIST, METRIC_LIST].iter().any(|List(name, title, headings)| {
        let first = headings.split(',').next().unwrap_or_default();
        let beginnings =
            [format!("{title} ({name})\n"), format!("{headings}\n"), format!("[\n  {{\"{first}\": ")];
        beginnings.iter().any(|beginning| text.starts_with(beginning))
    })
}

fn table(List(name, title, headings): List, rows: impl Iterator<Item = Vec<Cell>>) -> Table {
    let mut table = Table::new(headings, "", rows.collect(), Vec::clone);
    (table.name, table.title) = (name, title);
    table
}

fn sets_table(answer: &Answer) -> Table {
    let row = |set: Set| {
        let sections = set.sections().map(|section| section.id).collect::<Vec<_>>().join(" ");
        let counts = answer.passes.get(set as usize).map(|&(passes, absent)| [passes.into(), absent as i128]);
        let [passes, absent] = counts.map_or([Cell::Empty, Cell::Empty], |counts| counts.map(Cell::Integer));
        vec![Cell::text(set.name()), Cell::text(&answer.chip), passes, absent, Cell::Text(sections)]
    };
    table(SET_LIST, Set::ALL.into_iter().map(row))
}

fn metrics_table(answer: &Answer, request: &warplight_counters::Request) -> Table {
    let hardware = answer.metrics.iter().map(|(name, unit, description)| {
        let has_it = |section: &&sets::Section| {
            section.metrics.iter().any(|it| it.names.split('|').any(|it| it == name))
        };
        let set = SECTIONS.iter().find(has_it).map_or("", |section| section.set.name());
        [name, set, unit, description.as_deref().unwrap_or("absent on this chip")].map(Cell::text).into()
    });
    let is_wanted = |it: &&sets::Computed| {
        request.sections.iter().any(|section| section.id == it.section)
            || request.metrics.iter().any(|name| name == it.name)
    };
    let computed = COMPUTED.iter().chain(DERIVED).filter(is_wanted).map(|it| {
        let (set, how) = match sets::source_of(it.name) {
            Some(section) => (section.set, "worked out from counters"),
            None => (Set::Basic, "worked out from the launch; not a counter"),
        };
        [it.name, set.name(), it.unit, how].map(Cell::text).into()
    });
    table(METRIC_LIST, computed.chain(hardware))
}

pub fn check_names(names: &[String], args: &Args) -> Result<()> {
    let mut question = Question::default();
    question.chip.clone_from(&args.chip);
    let unfamiliar = names.iter().filter(|name| sets::known_names().all(|known| known != *name));
    let is_possible = |name: &&String| {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        plain
            && name.contains("__")
            && name.contains('.')
            && !["launch__", "derived__"].iter().any(|ours| name.starts_with(ours))
            && name.len() < 1000
    };
    let (possible, impossible): (Vec<&String>, Vec<&String>) = unfamiliar.partition(is_possible);
    question.names =
        impossible.iter().chain(&possible).map(|name| name.chars().take(1000).collect()).collect();
    if question.names.is_empty() {
        return Ok(());
    }
    let answer = question.ask(args.cupti.as_deref()).unwrap_or_else(|error| {
        if impossible.is_empty() {
            console::notice(format_args!(
                "a wrong metric will show as absent, since names cannot be checked here: {error:#}"
            ));
        }
        Answer { unknown: question.names[..impossible.len()].into(), ..Answer::default() }
    });
    let complaint = |name: &String| {
        let known = answer.known.iter().map(String::as_str).chain(sets::known_names().map(|it| it as &str));
        let near = suggestions(name, known);
        let hint =
            if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) };
        format!("{} has no metric `{name}`{hint}", args.chip.as_deref().unwrap_or("CUPTI"))
    };
    if !answer.unknown.is_empty() {
        let complaints: Vec<String> = answer.unknown.iter().map(complaint).collect();
        bail!("{}\n`warplight kernels --list-metrics --chip GH100` lists them", complaints.join("\n"));
    }
    Ok(())
}

/// The known names whose part before the suffix is nearest.
fn suggestions<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let stem = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let (wanted, most) = (stem(wrong), stem(wrong).len() / 3 + 1);
    let distance = |name: &str| match stem(name) {
        stem if stem != wanted && stem.contains(&wanted) => most.min(strsim::osa_distance(&stem, &wanted)),
        stem => strsim::osa_distance(&stem, &wanted),
    };
    let mut near: Vec<_> =
        known.map(|name| (distance(name), name.len(), name)).filter(|it| it.0 <= most).collect();
    near.sort_unstable();
    near.dedup();
    let best = near.first().map_or(0, |it| it.0);
    near.into_iter().filter(|it| it.0 == best).take(SUGGESTIONS).map(|it| it.2).collect()
}
