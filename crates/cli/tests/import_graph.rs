//! No crate has a cycle among its top-level modules, and no command imports another.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree};

type Graph = BTreeMap<String, BTreeSet<String>>;

/// The paths that a file names outside its tests, each from its crate's root.
struct Paths {
    module: Vec<String>,
    found: Vec<Vec<String>>,
}

fn flatten(tree: &UseTree, prefix: &[String], paths: &mut Vec<Vec<String>>) {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident), paths),
        UseTree::Name(name) => paths.push(with(&name.ident)),
        UseTree::Rename(rename) => paths.push(with(&rename.ident)),
        UseTree::Glob(_) => paths.push(prefix.to_vec()),
        UseTree::Group(group) => group.items.iter().for_each(|item| flatten(item, prefix, paths)),
    }
}

impl Paths {
    fn add(&mut self, path: &[String]) {
        let ups = path.iter().take_while(|word| *word == "super").count();
        if path[0] == "crate" {
            self.found.push(path[1..].to_vec());
        } else if ups > 0 {
            self.found.push([&self.module[..self.module.len() - ups], &path[ups..]].concat());
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let mut paths = Vec::new();
        flatten(&item.tree, &[], &mut paths);
        paths.iter().for_each(|path| self.add(path));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn collect(path: &Path, parent: &[String], found: &mut Vec<Vec<String>>) {
    let name = path.file_stem().unwrap().to_string_lossy().into_owned();
    let module = if name == "mod" { parent.to_vec() } else { [parent, std::slice::from_ref(&name)].concat() };
    if path.is_dir() {
        entries(path).iter().for_each(|entry| collect(entry, &module, found));
    } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
        let mut paths = Paths { module, found: Vec::new() };
        paths.visit_file(&parse(path));
        found.append(&mut paths.found);
    }
}

/// Which of the modules in `folder` names which. `parent` is the folder's own path in its crate.
fn graph(folder: &Path, parent: &[String]) -> Graph {
    let is_root = |path: &PathBuf| ["lib.rs", "main.rs", "mod.rs"].iter().any(|root| path.ends_with(root));
    let (roots, modules): (Vec<PathBuf>, Vec<PathBuf>) = entries(folder).into_iter().partition(is_root);
    // What the root passes on counts as its module's.
    let mut reexports = Vec::new();
    for item in roots.iter().flat_map(|root| parse(root).items) {
        if let Item::Use(item) = item {
            flatten(&item.tree, &[], &mut reexports);
        }
    }
    let module_of = |name: &String| {
        let reexport = reexports.iter().find(|path| path.last() == Some(name));
        reexport
            .and_then(|path| path.iter().find(|word| *word != "self" && *word != "crate"))
            .unwrap_or(name)
            .clone()
    };
    let mut graph = Graph::new();
    for module in &modules {
        let mut paths = Vec::new();
        collect(module, parent, &mut paths);
        let named = paths.iter().filter_map(|path| path.strip_prefix(parent)?.first()).map(module_of);
        graph.entry(module.file_stem().unwrap().to_string_lossy().into_owned()).or_default().extend(named);
    }
    let names: BTreeSet<String> = graph.keys().cloned().collect();
    for (module, named) in &mut graph {
        named.retain(|other| other != module && names.contains(other));
    }
    graph
}

/// What is left after taking away, again and again, the modules that name no other or that no other names.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, named| {
            named.iter().any(|other| before.contains_key(other))
                && before.values().any(|named| named.contains(module))
        });
        if graph.len() == before.len() {
            return graph;
        }
    }
}

#[test]
fn no_crate_has_a_cycle_among_its_top_level_modules() {
    let crates = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    assert!(crates.len() > 10);
    for folder in crates {
        assert_eq!(cycles(graph(&folder.join("src"), &[])), Graph::new(), "in {}", folder.display());
    }
}

#[test]
fn no_command_imports_another() {
    let mut commands =
        graph(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/commands"), &["commands".into()]);
    assert!(commands.contains_key("stats"));
    commands.retain(|_, named| !named.is_empty());
    assert_eq!(commands, Graph::new());
}

#[test]
fn a_cycle_is_found_through_a_reexport_a_submodule_and_a_path_in_a_body() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    let files = [
        ("lib.rs", "pub use a::Thing;"),
        ("a.rs", "fn f() { crate::b::g() }"),
        ("b/inner.rs", "use super::super::{Thing, c};"),
        ("c.rs", "mod tests { use crate::a; }"),
    ];
    for (name, source) in files {
        fs::write(folder.path().join(name), source).unwrap();
    }
    assert_eq!(Vec::from_iter(cycles(graph(folder.path(), &[])).into_keys()), ["a", "b"]);
}
