//! An event's stack and line, as two of its arguments.
//!
//! Perfetto's own field for a stack is an import error to releases up to 52, and text can be searched in all.

use std::collections::hash_map::Entry;
use std::io;

use foldhash::HashMap;
use warplight_core::text::shortened;
use warplight_report::stacks::{StackId, Stacks};

use super::{MAX_INTERNED_BYTES, Packets};
use crate::export::cells::Value;
use crate::export::protobuf::Message;

const MAX_FRAMES: usize = 64;
const MAX_NAME: usize = 160;

/// By stack, its encoded arguments.
#[derive(Default)]
pub struct StackArguments(HashMap<StackId, Message>);

impl StackArguments {
    pub fn of(&mut self, stacks: &Stacks, stack: StackId, out: &mut Packets<'_, '_>) -> io::Result<&[u8]> {
        let unknown = match self.0.entry(stack) {
            Entry::Occupied(known) => return Ok(&known.into_mut().0),
            Entry::Vacant(unknown) => unknown,
        };
        let [mut both, mut argument] = [(); 2].map(|()| Message::default());
        if let Some(line) = stacks.line_of(stack) {
            out.argument("source", Value::Text(&stacks.line(line).to_string()), &mut both, &mut argument)?;
        }
        // With no id left for it, the whole text would stand in every event.
        if out.interned_bytes < MAX_INTERNED_BYTES / 2 {
            out.argument("stack", Value::Text(&in_words(stacks, stack)), &mut both, &mut argument)?;
        }
        Ok(&unknown.insert(both).0)
    }
}

/// A frame on each line, innermost first.
fn in_words(stacks: &Stacks, stack: StackId) -> String {
    let frames = stacks.frames_of(stack);
    let mut lines = Vec::new();
    for frame in frames.iter().rev().take(MAX_FRAMES) {
        let place = frame.line.map(|line| format!(" ({}:{line})", frame.file)).unwrap_or_default();
        lines.push(shortened(&frame.name, MAX_NAME) + &place);
    }
    if frames.len() > MAX_FRAMES {
        lines.push(format!("and {} more", frames.len() - MAX_FRAMES));
    }
    lines.join("\n")
}
