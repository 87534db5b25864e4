//! A process's operators, from its ranges.

use std::cmp::Reverse;

use foldhash::HashMap;
use warplight_core::names::PYTHON_DOMAIN;
use warplight_core::select;
use warplight_core::tables::Range;
use warplight_core::tensors::operator_and_shapes;
use warplight_report::{Process, Report, Result};

use super::{CallId, NO_CALL, Operators};

/// For each thread, the moments at which its innermost operator changes.
#[derive(Default)]
pub struct Innermost(HashMap<u32, Vec<(i64, CallId)>>);

impl Innermost {
    pub fn at(&self, thread: u32, time: i64) -> CallId {
        let Some(changes) = self.0.get(&thread) else { return NO_CALL };
        changes[..changes.partition_point(|change| change.0 <= time)]
            .last()
            .map_or(NO_CALL, |change| change.1)
    }
}

pub fn is_operator(domain: &str, name: &str) -> bool {
    // `emit_nvtx` numbers the user's labels too. A library's operator has a namespace, in small letters.
    let has_namespace = name
        .split_once("::")
        .is_some_and(|(space, _)| !space.contains(|c: char| c.is_uppercase() || c == ' '));
    domain != PYTHON_DOMAIN
        && (warplight_core::names::is_operator(domain, name) || has_namespace && name.contains(", op_id = "))
}

impl Operators {
    /// Call it before adding the process's work. A filter does not take its operators from that work.
    pub fn add_process(&mut self, report: &Report, process: &Process) -> Result<()> {
        let mut spans = Vec::new();
        let columns = select!(Range {
            name,
            domain,
            thread,
            start_ns,
            duration_ns,
            depth,
            input_shapes,
            input_types,
            input_values
        });
        report.scan_unfiltered(process, columns, |batch| {
            let (texts, mut known) = (batch.texts, HashMap::default());
            for row in batch.rows() {
                let key = [row.domain, row.name, row.input_shapes, row.input_types, row.input_values];
                let variant = *known.entry(key).or_insert_with(|| {
                    let [domain, range, shapes, types, values] = key.map(|text| &texts[text]);
                    let (name, shapes_in_name) = operator_and_shapes(range);
                    let shapes = if shapes.is_empty() { shapes_in_name } else { shapes };
                    is_operator(domain, range).then(|| self.variant([name, shapes, types, values]))
                });
                let end = Reverse(row.start_ns.saturating_add(row.duration_ns));
                spans.extend(variant.map(|variant| (row.thread, row.start_ns, end, row.depth, variant)));
            }
        })?;
        spans.sort_unstable();
        self.innermost = Innermost::default();
        self.of_stacks.clear();
        for of_thread in spans.chunk_by(|a, b| a.0 == b.0) {
            let (mut changes, mut open) = (Vec::new(), Vec::new());
            for &(_, start, Reverse(end), _, variant) in of_thread {
                close_up_to(start, &mut open, &mut changes);
                let (outer_end, parent) = open.last().copied().unwrap_or((i64::MAX, NO_CALL));
                let id = self.add_call(variant, parent, true);
                open.push((end.min(outer_end), id));
                changes.push((start, id));
            }
            close_up_to(i64::MAX, &mut open, &mut changes);
            self.innermost.0.insert(of_thread[0].0, changes);
        }
        Ok(())
    }
}

fn close_up_to(time: i64, open: &mut Vec<(i64, CallId)>, changes: &mut Vec<(i64, CallId)>) {
    while let Some((end, _)) = open.pop_if(|(end, _)| *end <= time) {
        changes.push((end, open.last().map_or(NO_CALL, |outer| outer.1)));
    }
}
