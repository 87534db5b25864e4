//! From a log's numbered frames to rows of `stacks`. Only stacks that some row uses are kept, and named.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use warplight_core::collectives::{Call, NCCL_DOMAIN};
use warplight_core::tables::labels::FrameKind;
use warplight_core::tables::{Frame, Text};
use warplight_core::{CauseId, names};
use warplight_log::Record;
use warplight_log::records::{FrameName, FrameSymbol, StackFrame};
use warplight_stacks::symbols::{Place, Symbols, Unreadable};

use crate::stacks::own;
use crate::{Problem, Result};

/// A log's numbers have 24 bits. Frames that only the symbols reveal get numbers above them.
const FIRST_ADDED_ID: u32 = 1 << 24;
const MAX_DEBUG_BYTES: u64 = 1 << 30;

#[derive(Clone, Default)]
pub struct Definitions {
    names: HashMap<u32, Name>,
    frames: HashMap<u32, StackFrame>,
    used: HashSet<u32>,
    /// By a binary's name and an address.
    places: HashMap<(u32, u64), Vec<Place>>,
}

#[derive(Clone)]
struct Name {
    kind: FrameKind,
    first: String,
    second: String,
    /// For one of NCCL's ranges.
    call: Option<Call>,
}

/// A row whose texts are not in a batch yet.
#[derive(Clone, Copy, Default)]
pub struct NamedFrame<'a> {
    row: Frame,
    name: &'a str,
    file: &'a str,
    binary: &'a str,
    domain: &'a str,
}

impl NamedFrame<'_> {
    pub fn row(&self, mut text: impl FnMut(&[u8]) -> Text) -> Frame {
        let [name, file, binary, domain] =
            [self.name, self.file, self.binary, self.domain].map(|it| text(it.as_bytes()));
        Frame { name, file, binary, domain, ..self.row }
    }
}

fn parts(text: &[u8]) -> (String, String) {
    let text = String::from_utf8_lossy(text);
    let (first, second) = text.split_once('\0').unwrap_or((&text, ""));
    (first.to_owned(), second.to_owned())
}

impl Definitions {
    pub fn take(&mut self, record: Record<'_>) {
        if let Some((frame, _)) = record.get::<StackFrame>() {
            // A parent is numbered first, which rules out cycles.
            if frame.parent < record.aux {
                self.frames.insert(record.aux, frame);
            }
        } else if let Some((FrameName { kind }, text)) = record.get() {
            let (mut first, second) = parts(text);
            let kind = FrameKind::from_code(kind as u32);
            let mut call = None;
            if kind == FrameKind::Range && second == NCCL_DOMAIN {
                let (name, own) = Call::split(first.as_bytes());
                call = own;
                first.truncate(name.len());
            }
            self.names.insert(record.aux, Name { kind, first, second, call });
        } else if let Some((FrameSymbol { address, line }, text)) = record.get() {
            let (function, file) = parts(text);
            self.places.entry((record.aux, address)).or_default().push(Place {
                function,
                file,
                line: line as u32,
            });
        }
    }

    /// NCCL's function and its call, if that was the innermost range when a graph's node was captured.
    pub fn collective(&self, stack: u32) -> Option<(String, Call)> {
        let name = self.names.get(&self.frames.get(&stack)?.name)?;
        name.call.map(|call| (name.first.clone(), call))
    }

    /// Notes that a row has this stack. `None` if the log does not define it.
    #[inline]
    pub fn claim(&mut self, stack: Option<u32>) -> Option<u32> {
        let mut next = stack?;
        while !self.used.contains(&next)
            && let Some(frame) = self.frames.get(&next)
        {
            self.used.insert(next);
            next = frame.parent;
        }
        stack.filter(|stack| self.used.contains(stack))
    }

    /// Names the native frames that the log does not. Gives a problem for each of the user's binaries that lacks names.
    pub fn look_up_symbols(&mut self) -> Vec<Problem> {
        let mut wanted: BTreeMap<u32, Vec<u64>> = BTreeMap::new();
        for frame in self.used.iter().map(|id| &self.frames[id]) {
            if self.names.get(&frame.name).is_some_and(|name| name.kind == FrameKind::Native) {
                wanted.entry(frame.name).or_default().push(frame.value);
            }
        }
        let mut problems = Vec::new();
        for (number, mut all) in wanted {
            all.sort_unstable();
            all.dedup();
            let Name { first: path, second: identity, .. } = &self.names[&number];
            let unnamed: Vec<u64> =
                all.iter().copied().filter(|&it| !self.places.contains_key(&(number, it))).collect();
            let mut lack = None;
            if !unnamed.is_empty() {
                match Symbols::look_up(Path::new(path), identity, &unnamed, MAX_DEBUG_BYTES) {
                    Ok(symbols) => {
                        self.places.extend(unnamed.into_iter().map(|it| (number, it)).zip(symbols.places))
                    }
                    Err(Unreadable::Missing) => lack = Some("is not there any more, or cannot be read"),
                    Err(Unreadable::Changed) => lack = Some("has changed since it ran"),
                }
            }
            let places = all.iter().filter_map(|&address| self.places.get(&(number, address)));
            if places.flatten().any(|place| place.function.is_empty()) {
                lack = lack.or(Some("is stripped of its symbols"));
            }
            if let Some(lack) = lack
                && own::is_own_binary(path, &[])
            {
                problems.push(Problem::new(CauseId::SymbolsMissing, format_args!("{path} {lack}")));
            }
        }
        problems
    }

    /// Visits the frames of the stacks that are used, parents first.
    pub fn each_frame(&self, mut visit: impl FnMut(&NamedFrame<'_>) -> Result<()>) -> Result<()> {
        let mut used: Vec<u32> = self.used.iter().copied().collect();
        used.sort_unstable();
        let mut native = NativeFrames::default();
        for id in used {
            let StackFrame { parent, name: number, value } = self.frames[&id];
            let row = Frame { id, parent: self.used.contains(&parent).then_some(parent), ..Frame::default() };
            let mut named = NamedFrame { row, ..NamedFrame::default() };
            if let Some(name) = self.names.get(&number) {
                named.name = &name.first;
                named.row.kind = name.kind;
                match name.kind {
                    FrameKind::Python => {
                        named.file = &name.second;
                        named.row.line = (value != 0).then_some(value as u32);
                    }
                    FrameKind::Range => {
                        named.domain = &name.second;
                        named.row.instance = Some(value as u32);
                    }
                    FrameKind::Native => {
                        let row = Frame { address: Some(value), ..named.row };
                        native.visit(row, &name.first, self.places.get(&(number, value)), &mut visit)?;
                        continue;
                    }
                    _ => {}
                }
            }
            visit(&named)?;
        }
        Ok(())
    }
}

/// Makes one frame of a log into one for each function that is inlined there, and one for a PyTorch operator.
#[derive(Default)]
struct NativeFrames {
    added: u32,
    /// For each mangled name, the demangled one and its operator.
    functions: HashMap<String, (String, Option<Rc<str>>)>,
    /// For each stack, its innermost operator.
    operators: HashMap<u32, Rc<str>>,
}

impl NativeFrames {
    fn visit(
        &mut self,
        row: Frame,
        binary: &str,
        places: Option<&Vec<Place>>,
        visit: &mut impl FnMut(&NamedFrame<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(places) = places else { return visit(&NamedFrame { row, binary, ..NamedFrame::default() }) };
        let mut parent = row.parent;
        let mut operator = parent.and_then(|parent| self.operators.get(&parent).cloned());
        let mut new_id = || {
            self.added += 1;
            FIRST_ADDED_ID.saturating_add(self.added)
        };
        for (place, count) in places.iter().zip(1..) {
            let (function, own_operator) =
                self.functions.entry(place.function.clone()).or_insert_with(|| {
                    let function = names::demangle(&place.function);
                    let operator = names::pytorch_operator(&function).map(Rc::from);
                    (function, operator)
                });
            // An operator is dispatched again at each of several layers.
            if let Some(name) = own_operator
                && operator.as_ref() != Some(name)
            {
                let added = Frame { id: new_id(), parent, kind: FrameKind::Operator, ..Frame::default() };
                visit(&NamedFrame { row: added, name, ..NamedFrame::default() })?;
                parent = Some(added.id);
                operator = Some(name.clone());
            }
            let id = if count == places.len() { row.id } else { new_id() };
            let own = Frame { id, parent, line: (place.line != 0).then_some(place.line), ..row };
            visit(&NamedFrame { row: own, name: function, file: &place.file, binary, domain: "" })?;
            parent = Some(id);
        }
        self.operators.extend(operator.map(|operator| (row.id, operator)));
        Ok(())
    }
}
