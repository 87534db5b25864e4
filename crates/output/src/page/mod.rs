//! An analysis as one page that needs nothing else. Its markup is in `templates`, and each module here works
//! out what one section shows. The scripts sort, filter and draw the views. Each part has a cap, so
//! that the page stays under 5 MB.

mod axis;
mod breakdown;
mod curves;
mod findings;
mod roofline;
mod steps;
mod tables;
mod text;
mod utilisation;
mod views;

use std::fmt;

use askama::Template;
use askama::filters::HtmlSafe;
use warplight_analysis::analyze::model::{Activity, Analysis, Gpu};
use warplight_core::text::{counted, duration, percent};
use warplight_report::{Report, Result};

use self::text::{Prose, label};

/// With more GPUs, the page draws those that compute least and most, and those with a finding's figures.
const MAX_GPUS: usize = 48;
/// With more GPUs drawn, their rows are thin.
const ROOMY_GPUS: usize = 8;
const MAX_ROOFLINES: usize = 4;
const SCRIPT: &str =
    concat!(include_str!("../../templates/page.js"), include_str!("../../templates/viewer.js"));

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    hardware: String,
    headline: &'static str,
    lead: Prose,
    /// Each a figure, and the words under it.
    tiles: Vec<(String, String)>,
    /// Which stretch of time they cover.
    stretch: String,
    first: Option<Section>,
    data: Section,
    notes: Vec<Prose>,
    sections: Vec<Section>,
    version: &'static str,
}

/// What a template has made, and so has escaped.
struct Section(String);

impl Section {
    fn of(template: impl Template) -> Self {
        Self(template.to_string())
    }
}

impl HtmlSafe for Section {}

impl fmt::Display for Section {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// `inputs` are the names of the reports, as a shell would take them.
pub fn html(reports: &[Report], analysis: &Analysis, title: &str, inputs: &[String]) -> Result<String> {
    let views = views::of(reports, analysis)?;
    let drawn = Drawn::of(analysis);
    let mut sections = Vec::new();
    if !analysis.gpus.is_empty() {
        sections.extend(analysis.scopes().iter().map(|&scope| breakdown::of_gpus(&drawn, scope)));
        sections.push(utilisation::section(&drawn));
        if analysis.is_judged() {
            sections.push(findings::section(analysis, inputs));
        }
    }
    sections.extend(analysis.cpu.as_ref().map(breakdown::of_cpu));
    sections.extend(views.timeline);
    sections.extend(views.flame);
    sections.extend(steps::section(&drawn));
    sections.extend(curves::section(&drawn));
    let mut tables = tables::Tables::new();
    sections.extend(tables.kinds(analysis));
    sections.extend(analysis.all_rooflines().take(MAX_ROOFLINES).map(roofline::section));
    sections.extend(tables.lines(analysis));
    sections.extend(tables.kernels(analysis));
    sections.extend(tables.operators(reports)?);
    sections.extend(tables.modules(reports)?);
    sections.extend(tables.collectives(reports)?);
    sections.extend(tables.ranges(analysis));
    sections.extend(tables.gpus(analysis));

    let (headline, sentence) = analysis.verdict();
    let page = Page {
        title: label(title),
        hardware: label(&hardware(&analysis.gpus)),
        headline,
        lead: Prose::new(&sentence),
        tiles: if analysis.gpus.is_empty() { Vec::new() } else { tiles(&drawn) },
        stretch: stretch(analysis),
        first: findings::first(analysis, inputs),
        data: views.json,
        notes: analysis.notes.iter().map(|note| Prose::new(note)).collect(),
        sections,
        version: env!("CARGO_PKG_VERSION"),
    };
    Ok(page.to_string())
}

/// Whether a file that begins with this text is such a page.
pub fn is_ours(text: &str) -> bool {
    text.starts_with("<!doctype html>") && text.contains("'nonce-warplight'")
}

/// The GPUs that the page draws.
struct Drawn<'a> {
    analysis: &'a Analysis,
    /// Places in the analysis, in order.
    places: Vec<usize>,
}

impl<'a> Drawn<'a> {
    fn of(analysis: &'a Analysis) -> Self {
        let mut places: Vec<usize> = (0..analysis.gpus.len()).collect();
        if places.len() > MAX_GPUS {
            places.sort_by_key(|&gpu| analysis.gpus[gpu].whole.computing());
            let at_each_end = (MAX_GPUS - analysis.findings.len()) / 2;
            places.drain(at_each_end..places.len() - at_each_end);
            places.extend(analysis.findings.iter().map(|finding| finding.gpus[0]));
            places.sort_unstable();
            places.dedup();
        }
        Self { analysis, places }
    }

    fn gpus(&self) -> impl Iterator<Item = &'a Gpu> {
        self.places.iter().map(|&gpu| &self.analysis.gpus[gpu])
    }

    fn is_dense(&self) -> bool {
        self.places.len() > ROOMY_GPUS
    }

    /// Over all the GPUs, drawn or not.
    fn mean(&self, time: impl Fn(&Gpu) -> i64) -> f64 {
        let gpus = &self.analysis.gpus;
        gpus.iter().map(|gpu| time(gpu) as f64).sum::<f64>() / gpus.len() as f64
    }
}

fn hardware(gpus: &[Gpu]) -> String {
    let Some(first) = gpus.first() else { return String::new() };
    match &first.name {
        Some(name) if gpus.iter().all(|gpu| gpu.name == first.name) => format!("{} × {name}", gpus.len()),
        _ => counted(gpus.len() as u64, "GPU", "GPUs"),
    }
}

/// What the first screen's figures cover.
fn stretch(analysis: &Analysis) -> String {
    let from = analysis.gpus.iter().map(|gpu| gpu.window.0).min().unwrap_or(0);
    let to = analysis.gpus.iter().map(|gpu| gpu.window.1).max().unwrap_or(0);
    let what = match analysis.steps() {
        Some(steps) => {
            format!("{} without warm-up", counted(steps.steady().len() as u64, "steady step", "steady steps"))
        }
        None => "the time from the first GPU work to the last".into(),
    };
    let (from, to) = (duration(from as f64), duration(to as f64));
    let mean = if analysis.gpus.len() > 1 { " They are means over the GPUs." } else { "" };
    format!("The verdict, the findings and these figures all cover {what}, from {from} to {to}.{mean}")
}

fn tiles(drawn: &Drawn<'_>) -> Vec<(String, String)> {
    let length = drawn.mean(|gpu| gpu.steady.recorded());
    let busy = drawn.mean(|gpu| gpu.steady.busy()) / length.max(1.0);
    let mut tiles =
        vec![(duration(length), "measured".into()), (percent(busy), "of it with the GPU busy".into())];
    if let Some(steps) = drawn.analysis.steps() {
        tiles.push((duration(steps.median.value), "the median step".into()));
    }
    let hidden = drawn.mean(|gpu| gpu.steady.parts[Activity::Overlapped]);
    let exposed = drawn.mean(|gpu| gpu.steady.parts[Activity::Exposed]);
    if hidden + exposed > 0.0 {
        tiles.push((percent(hidden / (hidden + exposed)), "of communication overlapped".into()));
    }
    tiles
}
