//! Numbers for names, and one name for the ranges that differ only in a counter.

use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::names::{OPERATOR_DOMAINS, PYTHON_DOMAIN, PYTORCH_STEP, folded, without_addresses};
use warplight_core::text;
use warplight_report::stacks::SourceLine;

use super::PATTERN;

/// Names past this many share one number.
const MAX_NAMES: usize = 200_000;
const OTHERS: &str = "(other names)";
/// More variants of one name than a model has layers.
const MAX_VARIANTS: usize = 256;
const PYTORCH_KERNEL: &str = "at::native::";
const STEP_WORDS: [&str; 5] = ["step", "iter", "batch", "frame", "request"];
const LAYER_WORDS: [&str; 8] =
    ["layer", "block", "fsdp::", "attention", "attn", "mlp", "expert", "nn.module"];

pub type Name = u32;

#[derive(Default)]
pub struct Names {
    numbers: HashMap<Rc<str>, Name>,
    texts: Vec<Rc<str>>,
}

impl Names {
    pub fn number(&mut self, text: &str) -> Name {
        if let Some(&known) = self.numbers.get(text) {
            return known;
        }
        let text = Rc::from(if self.texts.len() < MAX_NAMES { text } else { OTHERS });
        *self.numbers.entry(Rc::clone(&text)).or_insert_with(|| {
            self.texts.push(text);
            self.texts.len() as Name - 1
        })
    }

    pub fn text(&self, name: Name) -> &str {
        &self.texts[name as usize]
    }

    pub fn quoted(&self, name: Name) -> String {
        quoted(self.text(name))
    }
}

/// A name for the middle of a sentence: short, inert, and between backticks.
pub fn quoted(name: &str) -> String {
    format!("`{}`", text::shortened(name, 64).replace('`', "'"))
}

/// What marks a step, for the middle of a sentence.
pub fn step_name(range: &str) -> String {
    if range == PATTERN { "launches that repeat".into() } else { quoted(range) }
}

/// Such as `train.py:42`, short and inert, and with no backtick.
pub fn line_name(line: &SourceLine) -> String {
    text::shortened(&line.to_string(), 64).replace('`', "'")
}

/// A kernel's name for the middle of a sentence, without its return type and parameters.
pub fn quoted_kernel(name: &str) -> String {
    quoted(text::without_parameters(name.strip_prefix("void ").unwrap_or(name)))
}

/// The word that says what a kernel does. PyTorch's share a few templates, and differ in their functors.
pub fn gist(kernel: &str) -> &str {
    let base = warplight_core::names::base(kernel);
    let words = || kernel.split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_generic =
        |word: &str| ["Binary", "Unary", "AUnary", "BUnary"].iter().any(|it| word.starts_with(it));
    let tells = |word: &&str| {
        let is_functor = word.contains("Functor") || word.ends_with("Ops") || word.ends_with("_kernel_cuda");
        (is_functor || word.ends_with("_kernel_impl") || word.ends_with("_scalar")) && !is_generic(word)
    };
    if kernel.contains(PYTORCH_KERNEL) { words().find(tells).unwrap_or(base) } else { base }
}

/// A name in a table, which keeps its [gist] however much is cut.
pub fn shortened_kernel(name: &str, width: usize) -> String {
    let short = text::shortened(name, width);
    if !name.contains(PYTORCH_KERNEL) || short.contains(gist(name)) {
        return short;
    }
    let word = text::shortened(gist(name), width / 2);
    format!("{word}: {}", text::shortened(name, width - word.chars().count() - 2))
}

/// Whether the name, like `train_step` or `Iteration 4`, says that it is a step.
pub fn sounds_like_a_step(name: &str) -> bool {
    let mut lower = name.to_ascii_lowercase();
    for lookalike in ["batchnorm", "batch_norm", "batched", "riter", "literal", "framework"] {
        lower = lower.replace(lookalike, " ");
    }
    STEP_WORDS.iter().any(|word| lower.contains(word))
}

/// Whether the name, like `blocks.N.mlp`, `h.N` or `DecoderLayer`, is that of a part of a model.
pub fn sounds_like_a_layer(name: &str) -> bool {
    let lower = name.to_ascii_lowercase().replace("blocking", " ").replace("player", " ");
    let is_path = name.contains(".N.") || name.ends_with(".N");
    !sounds_like_a_step(name) && (is_path || LAYER_WORDS.iter().any(|word| lower.contains(word)))
}

/// The first and the last number in a name.
pub fn counters(name: &str) -> Option<[u32; 2]> {
    let name = folded(name);
    let mut numbers = runs(&name).filter_map(|run| run.parse().ok());
    let first = numbers.next()?;
    Some([first, numbers.last().unwrap_or(first)])
}

/// Whether `name` is one of those that became `group`, as `step 7` became `step N`.
pub fn is_instance_of(name: &str, group: &str) -> bool {
    let mut rest = group;
    for run in runs(name) {
        match rest.strip_prefix(run).or_else(|| rest.strip_prefix('N').filter(|_| is_number(run))) {
            Some(after) => rest = after,
            None => return false,
        }
    }
    rest.is_empty() && name != group
}

/// Names that are the same but for their digits.
#[derive(Default)]
struct NameGroup {
    /// Each with its place in [`NameGroups::members`].
    variants: HashMap<Box<str>, u32>,
    uses: u64,
}

/// The names of one process's ranges. `step 1`, `step 2` and so on become `step N`, but `layer 1` and
/// `layer 2` stay apart if each comes again and again.
#[derive(Default)]
pub struct NameGroups {
    places: HashMap<Box<str>, usize>,
    groups: Vec<NameGroup>,
    /// The group of each variant.
    members: Vec<usize>,
    label: String,
    pattern: String,
}

impl NameGroups {
    /// A number to [count](Self::count) and later [resolve](Self::resolve).
    pub fn variant(&mut self, domain: &str, name: &str) -> u32 {
        let Self { places, groups, members, label, pattern } = self;
        label.clear();
        if !domain.is_empty() && !OPERATOR_DOMAINS.contains(&domain) {
            label.extend([domain, ":"]);
        }
        // A source file's folders are long, and say whose machine it was.
        let file = name.find(".py(").filter(|_| domain == PYTHON_DOMAIN && name.starts_with('/'));
        let skipped = file.and_then(|end| name[..end].rfind('/')).map_or(0, |slash| slash + 1);
        label.push_str(&without_addresses(&folded(&name[skipped..])));
        pattern.clear();
        pattern.extend(runs(label).map(|run| if is_number(run) { "0" } else { run }));
        if groups.len() >= MAX_NAMES && !places.contains_key(pattern.as_str()) {
            OTHERS.clone_into(label);
            OTHERS.clone_into(pattern);
        }
        let place = places.get(pattern.as_str()).copied().unwrap_or_else(|| {
            groups.push(NameGroup::default());
            *places.entry(pattern.as_str().into()).or_insert(groups.len() - 1)
        });
        let variants = &mut groups[place].variants;
        let full = variants.len() > MAX_VARIANTS;
        let known = if full { variants.values().next() } else { variants.get(label.as_str()) };
        known.copied().unwrap_or_else(|| {
            members.push(place);
            *variants.entry(label.as_str().into()).or_insert(members.len() as u32 - 1)
        })
    }

    pub fn count(&mut self, variant: u32) {
        self.groups[self.members[variant as usize]].uses += 1;
    }

    /// The name of each variant.
    pub fn resolve(self, names: &mut Names) -> Vec<Name> {
        let mut resolved = vec![0; self.members.len()];
        for group in &self.groups {
            let shared = group.shared_name().map(|name| names.number(&name));
            let mut variants: Vec<_> = group.variants.iter().collect();
            variants.sort_unstable_by_key(|&(_, variant)| variant);
            for (name, &variant) in variants {
                resolved[variant as usize] = shared.unwrap_or_else(|| names.number(name));
            }
        }
        resolved
    }
}

impl NameGroup {
    /// Set if its numbers are a counter.
    fn shared_name(&self) -> Option<String> {
        let (first, count) = (self.variants.keys().next()?, self.variants.len());
        if first.starts_with(PYTORCH_STEP) {
            return Some(format!("{PYTORCH_STEP}N"));
        }
        let seldom_recur = 2 * self.uses < 3 * count as u64;
        if count == 1 || !(seldom_recur || count > MAX_VARIANTS || sounds_like_a_step(first)) {
            return None;
        }
        let mut parts: Vec<&str> = runs(first).collect();
        for variant in self.variants.keys() {
            parts
                .iter_mut()
                .zip(runs(variant))
                .filter(|(part, run)| *part != run)
                .for_each(|(part, _)| *part = "N");
        }
        Some(parts.concat())
    }
}

fn is_number(run: &str) -> bool {
    run.starts_with(|c: char| c.is_ascii_digit())
}

/// Stretches of digits and of anything else, by turns.
fn runs(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let digits = text.bytes().next()?.is_ascii_digit();
        let length = text.bytes().position(|byte| byte.is_ascii_digit() != digits).unwrap_or(text.len());
        let run;
        (run, text) = text.split_at(length);
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(ranges: &[&str]) -> Vec<String> {
        let (mut groups, mut names) = (NameGroups::default(), Names::default());
        let variants: Vec<u32> = ranges.iter().map(|name| groups.variant("", name)).collect();
        variants.iter().for_each(|&variant| groups.count(variant));
        let resolved = groups.resolve(&mut names);
        let mut found: Vec<_> =
            variants.iter().map(|&it| names.text(resolved[it as usize]).to_owned()).collect();
        found.sort();
        found.dedup();
        found
    }

    #[test]
    fn a_counter_is_folded_and_a_layers_number_is_kept() {
        assert_eq!(resolved(&["conv2d 1", "conv2d 2", "conv2d 30"]), ["conv2d N"]);
        assert_eq!(resolved(&["layer1", "layer2", "layer1", "layer2"]), ["layer1", "layer2"]);
        assert_eq!(resolved(&["iteration0", "iteration1", "iteration0", "iteration1"]), ["iterationN"]);
        assert_eq!(resolved(&["ProfilerStep#7", "fp16", "mm, op_id = 4"]), ["ProfilerStep#N", "fp16", "mm"]);
    }

    #[test]
    fn a_lookalike_word_does_not_sound_like_a_step() {
        assert!(
            ["train_step", "ProfilerStep#3", "Iteration 4", "minibatch"].map(sounds_like_a_step) == [true; 4]
        );
        assert!(["writer", "BatchNorm2d", "criterion", "forward"].map(sounds_like_a_step) == [false; 4]);
    }
}
