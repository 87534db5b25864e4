//! A thread's frames over time, from the stacks of its calls and samples.

use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::tables::labels::FrameKind;
use warplight_report::TextPool;
use warplight_report::stacks::{StackId, Stacks, short_path};

use super::Slice;

/// A frame is taken to last from one sighting to the next, unless they are further apart than two samples.
const MAX_GAP_NS: i64 = 20_000_000;

/// A stretch in which a thread was seen with a stack.
pub struct Sighting {
    pub start: i64,
    pub end: i64,
    pub stack: StackId,
}

pub fn slices(mut sightings: Vec<Sighting>, stacks: &Stacks, names: &mut TextPool) -> Vec<Slice> {
    sightings.sort_by_key(|sighting| sighting.start);
    let mut labels: HashMap<StackId, Vec<Rc<str>>> = HashMap::default();
    let (mut closed, mut open): (Vec<Slice>, Vec<Slice>) = Default::default();
    for Sighting { start, end, stack } in sightings {
        let labels = labels.entry(stack).or_insert_with(|| shown_frames(stacks, stack, names));
        let goes_on =
            |(slice, label): &(&Slice, &Rc<str>)| slice.name == **label && start - slice.end <= MAX_GAP_NS;
        let shared = open.iter().zip(&*labels).take_while(goes_on).count();
        closed.extend(open.drain(shared..).map(|slice| Slice { end: slice.end.min(start), ..slice }));
        for slice in &mut open {
            slice.end = slice.end.max(end);
        }
        for (row, label) in labels.iter().enumerate().skip(shared) {
            open.push(Slice { row, ..Slice::new(start, end, label.clone()) });
        }
    }
    closed.append(&mut open);
    closed
}

/// The user's own frames, PyTorch's modules and the innermost Python frame. Outermost first.
fn shown_frames(stacks: &Stacks, stack: StackId, names: &mut TextPool) -> Vec<Rc<str>> {
    let mut labels = Vec::new();
    let mut has_python = false;
    for (inner, frame) in stacks.outwards(stack) {
        let line = stacks.line_of(inner).map(|line| stacks.line(line));
        let own = line.filter(|line| line.line == frame.line && *line.function == *frame.name);
        let is_python = frame.kind == FrameKind::Python;
        let label = match (own, frame.line) {
            (Some(line), Some(_)) => Some(format!("{} ({line})", frame.name)),
            (None, Some(number)) if is_python && !has_python => {
                Some(format!("{} ({}:{number})", frame.name, short_path(&frame.file, None)))
            }
            _ => (own.is_some() || frame.kind == FrameKind::Module).then(|| frame.name.to_string()),
        };
        has_python |= is_python && label.is_some();
        labels.extend(label.map(|label| names.get(&label)));
    }
    labels.reverse();
    labels
}
