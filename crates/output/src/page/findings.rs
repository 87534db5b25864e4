//! The findings, each with its evidence and what to try.

use askama::Template;
use warplight_analysis::analyze::model::{Analysis, Finding};
use warplight_core::text::{duration, percent};

use super::Section;
use super::text::{Prose, inert};

const MAX_GPU_LIST: usize = 300;

#[derive(Template)]
#[template(path = "findings.html")]
struct Findings {
    hint: &'static str,
    findings: Vec<Card>,
}

#[derive(Template)]
#[template(path = "first_finding.html")]
struct First {
    finding: Card,
    others: usize,
}

struct Card {
    title: Prose,
    saving: Option<String>,
    is_per_step: bool,
    share: String,
    source: Vec<Prose>,
    evidence: Vec<Prose>,
    advice: Prose,
    moment: String,
    gpus: Option<String>,
    filters: String,
    input: String,
}

/// `inputs` are as a shell would take them.
pub fn section(analysis: &Analysis, inputs: &[String]) -> Section {
    let findings = analysis.findings.iter().map(|finding| card(analysis, finding, inputs)).collect();
    Section::of(Findings { hint: analysis.findings_in_words(), findings })
}

/// What the first screen shows of the first finding.
pub fn first(analysis: &Analysis, inputs: &[String]) -> Option<Section> {
    let (finding, others) = analysis.findings.split_first()?;
    Some(Section::of(First { finding: card(analysis, finding, inputs), others: others.len() }))
}

fn card(analysis: &Analysis, finding: &Finding, inputs: &[String]) -> Card {
    let per_step = analysis.saving_per_step(finding);
    Card {
        title: Prose::new(&finding.title),
        saving: (finding.saving > 0.0).then(|| duration(per_step.unwrap_or(finding.saving))),
        is_per_step: per_step.is_some(),
        share: percent(finding.share),
        source: analysis.source_in_words(finding).iter().map(|line| Prose::new(line)).collect(),
        evidence: finding.evidence.iter().map(|line| Prose::new(line)).collect(),
        advice: Prose::new(finding.advice),
        moment: duration(finding.place.0 as f64),
        gpus: analysis.gpus_in_words(finding).map(|gpus| inert(&gpus, MAX_GPU_LIST)),
        filters: Analysis::filters(finding),
        input: inert(&inputs[analysis.gpus[finding.gpus[0]].input], usize::MAX),
    }
}
