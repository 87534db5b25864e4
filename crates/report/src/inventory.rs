//! The Parquet parts that a report's folders hold, to check against those that its JSON files name.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use warplight_core::CauseId;
use warplight_core::tables::{GpuMetric, Row, Sample, TABLES};

use crate::parquet::count_rows;
use crate::unconverted::known_by_name;
use crate::{Problem, Process, Result, Sampler, folder};

pub struct Inventory(Vec<Part>);

struct Part {
    table: &'static str,
    process: String,
    number: u32,
    path: PathBuf,
}

impl Inventory {
    pub fn take(report: &Path) -> Result<Self> {
        let mut parts = Vec::new();
        for table in TABLES.iter().map(|table| table.name).filter(|table| report.join(table).is_dir()) {
            for path in folder::files(&report.join(table))? {
                if let Some((process, number)) = folder::part_named(&path) {
                    parts.push(Part { table, process: process.to_owned(), number, path });
                }
            }
        }
        Ok(Self(parts))
    }

    /// A process for each id that has rows and is not `known`, so that its rows still count.
    pub fn without_json(self, known: &HashSet<&str>) -> Result<Vec<Process>> {
        let mut found: BTreeMap<String, Process> = BTreeMap::new();
        for part in self.0.into_iter().filter(|part| !known.contains(&*part.process)) {
            // A launcher gives each empty table a part of its own.
            let rows = count_rows(&part.path)?;
            if rows == 0 {
                continue;
            }
            let process = found.entry(part.process).or_insert_with_key(|id| {
                let detail = format!(
                    "processes/{id}.json is missing; its rows are read, but its rank, devices and losses are unknown"
                );
                known_by_name(Path::new(id), Problem::new(CauseId::ReportDamaged, detail))
            });
            if [Sample::TABLE.name, GpuMetric::TABLE.name].contains(&part.table) {
                process.sampler = Some(Sampler::default());
            }
            let stored = process.tables.entry(part.table.to_owned()).or_default();
            stored.rows += rows;
            stored.parts = stored.parts.max(part.number.saturating_add(1));
        }
        Ok(found.into_values().collect())
    }
}
