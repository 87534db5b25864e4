//! A YAML document as a tree that knows its lines. The parser is a port of libyaml, as Compose's is,
//! so the two accept the same files. Every scalar stays text.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use libyaml_safer::{Event, EventData, Parser};

const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 64;
/// With each alias counted as all that it stands for.
const MAX_NODES: usize = 1_000_000;
const MAX_DOCUMENTS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// From 1. A mapping's value has the line of its key.
    pub line: u64,
    value: Value,
    /// It has the tag `!override` or `!reset`, so what earlier files gave it does not count.
    replaces: bool,
}

#[derive(Clone, Debug, Default)]
enum Value {
    #[default]
    Absent,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Rc<str>, Node)]>),
}

impl Node {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        if text.len() as u64 > MAX_BYTES {
            bail!("{} is over 1 MiB, the limit for a Compose file", path.display());
        }
        // A panic of the parser's becomes an error, and is not to be printed as well.
        let hook = panic::take_hook();
        panic::set_hook(Box::new(|_| {}));
        let parsed = Self::parse(&text);
        panic::set_hook(hook);
        parsed.map_err(|error| anyhow!("{} is not valid YAML: {error}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        // The parser needs the last line to end.
        let text = format!("{}\n", text.trim_start_matches('\u{feff}'));
        let mut parser = Parser::new();
        parser.set_input(text.as_bytes());
        let mut builder = Builder { parser, text: &text, anchors: HashMap::new(), nodes: 0, line: 0 };
        // Compose merges the documents of a file.
        let (mut whole, mut documents) = (Self::default(), 0);
        loop {
            match builder.next()?.data {
                EventData::StreamEnd => return Ok(whole),
                EventData::DocumentStart { .. } if documents == MAX_DOCUMENTS => {
                    return Err(format!("it holds more than {MAX_DOCUMENTS} documents"));
                }
                EventData::DocumentStart { .. } => {
                    documents += 1;
                    let first = builder.next()?;
                    let document = builder.node(first, 0)?;
                    whole = whole.overlaid(&document, 3);
                }
                _ => {}
            }
        }
    }

    /// The node at a path of keys such as `meta.name`, or an absent one.
    pub fn at(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |node, key| node.get(key))
    }

    pub fn get(&self, key: &str) -> Self {
        self.entries().find(|(name, _)| *name == key).map(|(_, node)| node.clone()).unwrap_or_default()
    }

    /// Whether a tag on the way to this path discards what earlier files have there.
    pub fn replaces(&self, path: &str) -> bool {
        let mut node = self.clone();
        self.replaces
            || path.split('.').any(|key| {
                node = node.get(key);
                node.replaces
            })
    }

    pub fn exists(&self) -> bool {
        !matches!(self.value, Value::Absent)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Empty for anything but a scalar.
    pub fn text(&self) -> &str {
        if let Value::Text(text) = &self.value { text } else { "" }
    }

    pub fn is_true(&self) -> bool {
        ["true", "yes", "on", "y"].iter().any(|word| self.text().eq_ignore_ascii_case(word))
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Node)> {
        let entries: &[_] = if let Value::Map(entries) = &self.value { entries } else { &[] };
        entries.iter().map(|(key, node)| (&**key, node))
    }

    /// This with `other` on top, as Compose merges files. Below `depth` levels, `other` replaces it.
    pub fn overlaid(&self, other: &Self, depth: usize) -> Self {
        let value = match (&self.value, &other.value) {
            _ if other.replaces => return other.clone(),
            (_, Value::Absent) => return self.clone(),
            (Value::List(ours), Value::List(theirs)) => Value::List([&ours[..], theirs].concat().into()),
            (Value::Map(ours), Value::Map(theirs)) if depth > 0 => {
                let mut unmatched: HashMap<_, _> = theirs.iter().map(|(key, node)| (key, node)).collect();
                let mut both: Vec<_> = ours
                    .iter()
                    .map(|(key, node)| match unmatched.remove(key) {
                        Some(over) => (key.clone(), node.overlaid(over, depth - 1)),
                        None => (key.clone(), node.clone()),
                    })
                    .collect();
                both.extend(theirs.iter().filter(|(key, _)| unmatched.contains_key(key)).cloned());
                Value::Map(both.into())
            }
            _ => return other.clone(),
        };
        Self { value, ..*self }
    }
}

struct Builder<'a> {
    parser: Parser<&'a [u8]>,
    text: &'a str,
    /// Each with its count of nodes.
    anchors: HashMap<String, (Node, usize)>,
    nodes: usize,
    /// Where the last event ended, from 0.
    line: u64,
}

impl Builder<'_> {
    fn next(&mut self) -> Result<Event, String> {
        // libyaml-safer 0.3 panics at a tag that a comma follows, as in `{a: !reset, b: c}`.
        let parsed = panic::catch_unwind(AssertUnwindSafe(|| self.parser.parse())).map_err(|_| {
            format!("line {} or soon after: a tag such as !reset needs a space after it", self.line + 1)
        })?;
        parsed.inspect(|event| self.line = event.end_mark.line).map_err(|error| {
            let Some(mark) = error.problem_mark() else { return error.problem().to_owned() };
            let line = self.text.lines().nth(mark.line as usize).unwrap_or_default();
            let indent = &line[..line.len() - line.trim_start().len()];
            let cause =
                if indent.contains('\t') { "it is indented with a tab; use spaces" } else { error.problem() };
            let began =
                error.context().zip(error.context_mark()).filter(|(_, began)| began.line != mark.line);
            let began = began.map(|(what, began)| format!(" ({what} that began on line {})", began.line + 1));
            format!("line {}: {cause}{}", mark.line + 1, began.unwrap_or_default())
        })
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Node, String> {
        let line = event.start_mark.line + 1;
        if depth > MAX_DEPTH {
            return Err(format!("line {line}: it is nested more than {MAX_DEPTH} deep"));
        }
        let before = self.nodes;
        self.nodes += 1;
        let tag = match &event.data {
            EventData::Scalar { tag, .. }
            | EventData::SequenceStart { tag, .. }
            | EventData::MappingStart { tag, .. } => tag.clone().unwrap_or_default(),
            _ => String::new(),
        };
        let (anchor, value) = match event.data {
            EventData::Alias { anchor } => {
                let found = self.anchors.get(&anchor).cloned();
                let (node, size) =
                    found.ok_or(format!("line {line}: no anchor &{anchor} comes before *{anchor}"))?;
                self.nodes += size;
                if self.nodes > MAX_NODES {
                    return Err(format!("line {line}: its aliases stand for more than {MAX_NODES} values"));
                }
                return Ok(node);
            }
            EventData::Scalar { anchor, value, .. } => (anchor, Value::Text(value.into())),
            EventData::SequenceStart { anchor, .. } => (anchor, Value::List(self.children(depth)?.into())),
            EventData::MappingStart { anchor, .. } => {
                let children = self.children(depth)?;
                (anchor, Self::mapping(&children)?)
            }
            _ => (None, Value::Absent),
        };
        let value = if tag == "!reset" { Value::Absent } else { value };
        let node = Node { line, value, replaces: tag == "!reset" || tag == "!override" };
        self.anchors.extend(anchor.map(|anchor| (anchor, (node.clone(), self.nodes - before))));
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, String> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                Event { data: EventData::SequenceEnd | EventData::MappingEnd, .. } => return Ok(children),
                event => children.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(keys_and_values: &[Node]) -> Result<Value, String> {
        let (mut entries, mut seen, mut merges) = (Vec::new(), HashSet::new(), Vec::new());
        for [key, value] in keys_and_values.as_chunks::<2>().0 {
            if key.text() == "<<" {
                merges.extend(if value.is_map() { std::slice::from_ref(value) } else { value.items() });
            } else if seen.insert(key.text()) {
                entries.push((key.text().into(), Node { line: key.line, ..value.clone() }));
            } else {
                return Err(format!("line {}: the key `{}` is given twice", key.line, key.text()));
            }
        }
        for (key, value) in merges.into_iter().flat_map(Node::entries) {
            entries.extend(seen.insert(key).then(|| (key.into(), value.clone())));
        }
        Ok(Value::Map(entries.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str =
        "x: &x {a: 1, b: 2}\ny:\n  <<: *x\n  b: !override \"3\\n\"\n  c: [\n    é,\n  ]\n  d: |\n    text";

    #[test]
    fn a_merge_gives_way_to_the_mappings_own_keys() {
        let root = Node::parse(SAMPLE).unwrap();
        assert_eq!((root.at("y.a").text(), root.at("y.b").text()), ("1", "3\n"));
        assert_eq!((root.at("y.c").line, root.at("y.c").items()[0].text()), (5, "é"));
    }

    #[test]
    fn any_one_change_to_a_file_gives_a_tree_or_a_reason() {
        for (at, old) in SAMPLE.char_indices() {
            for new in ["", "\t", "\n", "\r", "\0"].into_iter().chain("[]{}*&!%'\"\\|>:,-?#".split("")) {
                let changed = [&SAMPLE[..at], new, &SAMPLE[at + old.len_utf8()..]].concat();
                for text in [&changed, &changed[..at + new.len()]] {
                    assert_ne!(Node::parse(text).err().as_deref(), Some(""), "{text:?}");
                }
            }
        }
    }
}
