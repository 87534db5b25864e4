//! The timeline and the flame graph. Both are lanes of slices, which the page's script draws from JSON.

use std::collections::BTreeMap;

use askama::Template;
use foldhash::HashMap;
use serde_json::{Value, json};
use warplight_analysis::analyze::model::Analysis;
use warplight_analysis::flame::{Flame, FlameFrame, Weight};
use warplight_analysis::moment::{Lane, Layer, Moment, Slice, Subject, moments};
use warplight_core::tables::Frame;
use warplight_core::text::{counted, shortened};
use warplight_report::stacks::short_path;
use warplight_report::{Report, Result};

use super::Section;
use super::text::{NameBudget, label};

const WHOLE_NAME_BYTES: usize = 400_000;
const SHORT_NAME_BYTES: usize = 300_000;
const SHORT_NAME: usize = 80;
const MAX_FLAME_SLICES: usize = 3000;
const MAX_FLAME_ROWS: usize = 120;
const WEIGHTS: [(Weight, &str, &str); 3] = [
    (Weight::Gpu, "GPU time", "The GPU work that each stack launched, over the whole recording."),
    (
        Weight::Idle,
        "Idle time",
        "What the launching thread did while the GPU was idle, over the whole recording.",
    ),
    (Weight::Wall, "Wall time", "The time of all sampled threads, over the whole recording."),
];

#[derive(Template)]
#[template(path = "viewer.html")]
struct Viewer {
    id: &'static str,
    title: &'static str,
    /// Each view's id, and the words on its button.
    buttons: Vec<(String, String)>,
}

pub struct Views {
    pub timeline: Option<Section>,
    pub flame: Option<Section>,
    /// It is safe inside a `script` element.
    pub json: Section,
}

/// Slices give their names by number.
struct Names {
    numbers: HashMap<String, usize>,
    texts: Vec<String>,
    whole: NameBudget,
    short: NameBudget,
}

impl Names {
    fn number(&mut self, name: &str) -> usize {
        if let Some(&known) = self.numbers.get(name) {
            return known;
        }
        let text = self.whole.take(name).or_else(|| self.short.take(&shortened(name, SHORT_NAME)));
        let Some(text) = text else { return 0 };
        self.numbers.insert(name.to_owned(), self.texts.len());
        self.texts.push(text);
        self.texts.len() - 1
    }
}

pub fn of(reports: &[Report], analysis: &Analysis) -> Result<Views> {
    let mut names = Names {
        numbers: HashMap::default(),
        texts: vec!["(a name that the page has no room for)".into()],
        whole: NameBudget::new(WHOLE_NAME_BYTES),
        short: NameBudget::new(SHORT_NAME_BYTES),
    };
    let mut views = serde_json::Map::new();
    let mut timeline = Viewer { id: "moments", title: "Timeline", buttons: Vec::new() };
    for moment in moments(reports, analysis)?.iter().filter(|moment| !moment.lanes.is_empty()) {
        let (id, words) = match moment.subject {
            Subject::TypicalStep(number) => ("moment-0".into(), format!("A typical step (step {number})")),
            Subject::Whole => ("moment-0".into(), "The whole run".into()),
            Subject::Finding(place) => (format!("moment-{}", place + 1), format!("Finding {}", place + 1)),
        };
        views.insert(String::clone(&id), of_moment(moment, analysis, &mut names));
        timeline.buttons.push((id, words));
    }
    let mut flame = Viewer { id: "flame", title: "Flame graph", buttons: Vec::new() };
    let has_stacks = |report: &Report| {
        report.processes.iter().chain(&report.samplers).any(|owner| owner.stored::<Frame>().rows > 0)
    };
    if reports.iter().any(has_stacks) {
        for (place, (weight, words, note)) in WEIGHTS.into_iter().enumerate() {
            let stacks = Flame::of(reports, weight)?;
            if !stacks.times.is_empty() {
                views.insert(format!("flame-{place}"), of_flame(&stacks, note, &mut names));
                flame.buttons.push((format!("flame-{place}"), words.into()));
            }
        }
    }
    let section = |viewer: Viewer| (!viewer.buttons.is_empty()).then(|| Section::of(viewer));
    let json = json!({"names": names.texts, "views": views}).to_string().replace('<', "\\u003c");
    Ok(Views { timeline: section(timeline), flame: section(flame), json: Section(json) })
}

fn of_moment(moment: &Moment, analysis: &Analysis, names: &mut Names) -> Value {
    let origin = moment.span.0;
    let place_of = |lane: Lane| moment.lanes.keys().position(|&known| known == lane);
    let mut slice = |slice: &Slice| {
        let (start, length) = (slice.start - origin, slice.end - slice.start);
        if slice.count > 1 {
            return json!([start, length, slice.row, -i64::from(slice.count)]);
        }
        let mut cells = vec![json!(start), json!(length), json!(slice.row), json!(names.number(&slice.name))];
        if slice.line.is_some() || slice.launch.is_some() {
            cells.push(json!(slice.line.as_ref().map_or(0, |line| names.number(line))));
        }
        if let Some((thread, time)) = slice.launch {
            let calls = place_of(Lane::Thread(thread, Layer::Calls));
            cells.extend([json!(slice.start - time), json!(calls.map_or(-1, |place| place as i64))]);
        }
        Value::Array(cells)
    };
    let mut lanes = Vec::new();
    for (lane, slices) in &moment.lanes {
        let (kind, words) = match lane {
            Lane::Thread(id, Layer::Ranges) => ("ranges", format!("Thread {id}: ranges")),
            Lane::Thread(id, Layer::Frames) => ("frames", format!("Thread {id}: frames")),
            Lane::Thread(id, Layer::Calls) => ("calls", format!("Thread {id}: CUDA calls")),
            Lane::Stream(id) => ("stream", format!("GPU stream {id}")),
        };
        lanes.push(
            json!({"kind": kind, "label": words, "slices": slices.iter().map(&mut slice).collect::<Value>()}),
        );
    }
    let mut note = match moment.subject {
        Subject::Finding(place) => format!("{}. ", analysis.findings[place].title.replace('`', "")),
        _ => String::new(),
    };
    if let Some(gpu) = moment.gpu.filter(|_| analysis.gpus.len() > 1) {
        note += &format!("On {}. ", label(&analysis.gpus[gpu].label));
    }
    if moment.lanes_left_out > 0 {
        note += &format!(
            "It leaves out {}. ",
            counted(moment.lanes_left_out as u64, "quiet lane", "quiet lanes")
        );
    }
    note += "The shaded stretch is its subject.";
    let focus = [moment.focus.0 - origin, moment.focus.1 - origin];
    json!({"note": note, "origin": origin, "length": moment.span.1 - origin, "focus": focus, "lanes": lanes})
}

#[derive(Default)]
struct Node {
    time: i64,
    /// By name, so that equal names join and the order is steady.
    children: BTreeMap<String, Node>,
}

fn frame_name(frame: &FlameFrame) -> String {
    match frame.line {
        Some(line) => format!("{} ({}:{line})", frame.name, short_path(&frame.file, None)),
        None => frame.name.clone(),
    }
}

fn of_flame(flame: &Flame, note: &str, names: &mut Names) -> Value {
    let labels: Vec<String> = flame.frames.iter().map(frame_name).collect();
    let mut root = Node::default();
    for (stack, &time) in &flame.times {
        root.time = root.time.saturating_add(time);
        let mut node = &mut root;
        for &frame in stack.iter().take(MAX_FLAME_ROWS) {
            node = node.children.entry(labels[frame as usize].clone()).or_default();
            node.time = node.time.saturating_add(time);
        }
    }
    let mut slices = Vec::new();
    let mut waiting = vec![(0_i64, 0_usize, "all", &root)];
    while let Some((start, row, name, node)) = waiting.pop() {
        slices.push((start, node.time, row, name));
        let mut next = start;
        for (name, child) in &node.children {
            waiting.push((next, row + 1, name, child));
            next = next.saturating_add(child.time);
        }
    }
    // No frame is wider than its caller, so the widest ones make a whole tree.
    slices.sort_by_key(|&(_, time, row, _)| (-time, row));
    let left_out = slices.len().saturating_sub(MAX_FLAME_SLICES);
    slices.truncate(MAX_FLAME_SLICES);
    let slices: Value = slices
        .iter()
        .map(|&(start, time, row, name)| json!([start, time, row, names.number(name)]))
        .collect();
    let mut note = format!("{note} Click a frame to widen it.");
    if left_out > 0 {
        note += &format!(" It leaves out {}.", counted(left_out as u64, "narrow frame", "narrow frames"));
    }
    json!({"note": note, "length": root.time, "lanes": [{"kind": "flame", "label": "", "slices": slices}]})
}
