//! Stacks in memory, and the one rule for a stack's line: that of its innermost frame in the user's own code.
//!
//! The stacks of any number of processes and samplers go into one tree, so equal stacks get equal numbers.

pub mod own;

use std::fmt;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::tables::labels::FrameKind;
use warplight_core::tables::{Frame, Texts};
use warplight_core::text::without_parameters;

use crate::TextPool;

/// Where a thread waits for its next batch, or for another process's result.
const LOADER_FILES: [&str; 4] = [
    "torch/utils/data/dataloader.py",
    "multiprocessing/queues.py",
    "multiprocessing/pool.py",
    "multiprocessing/connection.py",
];

/// A stack's number in its [`Stacks`]. The default is the stack with no frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

/// A line's number in its [`Stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LineId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StackFrame {
    pub kind: FrameKind,
    /// A native function is without its parameters, and one with no symbol is its binary and address.
    pub name: Rc<str>,
    /// Its source. A native frame with none has its binary here.
    pub file: Rc<str>,
    pub line: Option<u32>,
    /// For a range.
    pub domain: Rc<str>,
    pub instance: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: String,
    /// Unset in a binary with no debug information, which is then the file.
    pub line: Option<u32>,
    pub function: String,
    /// The file from its package or its project on, which says nothing of whose machine it was on.
    pub short_file: String,
}

/// Such as `train.py:42`, or `main in saxpy`.
impl fmt::Display for SourceLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}:{line}", self.short_file),
            None => write!(out, "{} in {}", self.function, self.short_file),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    parent: StackId,
    frame: u32,
    line: Option<LineId>,
    /// The outermost of the user's lines, whose folder is taken for the project's.
    first_line: Option<LineId>,
    is_in_loader: bool,
}

/// By a stack's `id` in one process's or sampler's rows, its number here.
#[derive(Default)]
pub struct StackIds(HashMap<u32, StackId>);

impl StackIds {
    #[inline]
    pub fn get(&self, id: Option<u32>) -> StackId {
        id.and_then(|id| self.0.get(&id).copied()).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Stacks {
    /// The stack `n` is at `n - 1`.
    nodes: Vec<Node>,
    children: HashMap<(StackId, u32), StackId>,
    frames: Vec<StackFrame>,
    frame_numbers: HashMap<StackFrame, u32>,
    lines: Vec<SourceLine>,
    /// By a frame's number.
    line_numbers: HashMap<u32, LineId>,
    texts: TextPool,
}

impl Stacks {
    pub(crate) fn add(&mut self, ids: &mut StackIds, row: &Frame, texts: &Texts, own_packages: &[String]) {
        let (parent, binary) = (ids.get(row.parent), &texts[row.binary]);
        let name = match (row.kind, &texts[row.name]) {
            (FrameKind::Native, "") => {
                self.texts.get(&format!("{}+{:#x}", file_name(binary), row.address.unwrap_or(0)))
            }
            (FrameKind::Native, name) => {
                self.texts.get(without_parameters(name.strip_prefix("void ").unwrap_or(name)))
            }
            (_, name) => self.texts.get(name),
        };
        let file =
            if row.line.is_none() && row.kind == FrameKind::Native { binary } else { &texts[row.file] };
        let frame = StackFrame {
            kind: row.kind,
            name,
            file: self.texts.get(file),
            line: row.line,
            domain: self.texts.get(&texts[row.domain]),
            instance: row.instance,
        };
        let number = *self.frame_numbers.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        });
        if !self.children.contains_key(&(parent, number)) {
            let node = self.new_node(parent, number, row, texts, own_packages);
            self.nodes.push(node);
            self.children.insert((parent, number), StackId(self.nodes.len() as u32));
        }
        ids.0.insert(row.id, self.children[&(parent, number)]);
    }

    fn new_node(
        &mut self,
        parent: StackId,
        number: u32,
        row: &Frame,
        texts: &Texts,
        packages: &[String],
    ) -> Node {
        let (outer, frame) = (self.node(parent), self.frames[number as usize].clone());
        let mut node = Node { parent, frame: number, ..outer };
        node.is_in_loader |= LOADER_FILES.iter().any(|file| frame.file.ends_with(file));
        let is_own = match frame.kind {
            FrameKind::Python => own::is_own_python(&frame.file, outer.line.is_none(), packages),
            FrameKind::Native if own::is_launch_stub(&frame.name) => {
                if !self.frame(parent).is_some_and(|caller| own::is_launch_stub(&caller.name)) {
                    node.line = self.line_of(outer.parent);
                }
                false
            }
            // A function with no line tells less than the line that called it.
            FrameKind::Native => {
                let has_better =
                    row.line.is_none() && outer.line.is_some_and(|line| self.line(line).line.is_some());
                !has_better
                    && !texts[row.name].is_empty()
                    && own::is_own_binary(&texts[row.binary], packages)
                    && own::is_own_function(&frame.name, &texts[row.file])
            }
            _ => false,
        };
        if is_own {
            if !self.line_numbers.contains_key(&number) {
                let project = outer.first_line.map(|first| self.line(first).file.as_str());
                self.lines.push(SourceLine {
                    file: frame.file.to_string(),
                    line: frame.line,
                    function: frame.name.to_string(),
                    short_file: short_path(&frame.file, project).to_owned(),
                });
                self.line_numbers.insert(number, LineId(self.lines.len() as u32 - 1));
            }
            node.line = Some(self.line_numbers[&number]);
            node.first_line = outer.first_line.or(node.line);
        }
        node
    }

    #[inline]
    fn node(&self, stack: StackId) -> Node {
        stack.0.checked_sub(1).map_or_else(Node::default, |place| self.nodes[place as usize])
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// A stack's innermost frame.
    pub fn frame(&self, stack: StackId) -> Option<&StackFrame> {
        (stack != StackId::default()).then(|| &self.frames[self.node(stack).frame as usize])
    }

    /// The stack and each stack around it, innermost first, with their innermost frames.
    pub fn outwards(&self, stack: StackId) -> impl Iterator<Item = (StackId, &StackFrame)> {
        let stacks = std::iter::successors(Some(stack), |&stack| Some(self.node(stack).parent));
        stacks.map_while(|stack| Some((stack, self.frame(stack)?)))
    }

    /// Outermost first. The ranges of a graph's capture lead, as they enclose the rest.
    pub fn frames_of(&self, stack: StackId) -> Vec<&StackFrame> {
        let mut frames: Vec<&StackFrame> = self.outwards(stack).map(|(_, frame)| frame).collect();
        frames.reverse();
        frames.sort_by_key(|frame| frame.kind != FrameKind::Range);
        frames
    }

    #[inline]
    pub fn line_of(&self, stack: StackId) -> Option<LineId> {
        self.node(stack).line
    }

    pub fn line(&self, line: LineId) -> &SourceLine {
        &self.lines[line.0 as usize]
    }

    /// Whether it is inside PyTorch's `DataLoader`, or waits on `multiprocessing`.
    pub fn is_in_loader(&self, stack: StackId) -> bool {
        self.node(stack).is_in_loader
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `first_file` is the outermost of the user's files in the same stack.
pub fn short_path<'a>(path: &'a str, first_file: Option<&str>) -> &'a str {
    let in_project = || {
        let (project, _) = first_file?.rsplit_once('/').filter(|(project, _)| !project.is_empty())?;
        path.strip_prefix(project)?.strip_prefix('/')
    };
    let is_relative = !path.starts_with(['/', '.']);
    own::inside_package(path).or_else(in_project).unwrap_or(if is_relative { path } else { file_name(path) })
}
