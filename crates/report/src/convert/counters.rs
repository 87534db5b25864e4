//! Turning the records of `warplight kernels` into rows.

use foldhash::HashMap;
use warplight_core::names;
use warplight_core::tables::{Counter, Selection, Text};
use warplight_log::Record;
use warplight_log::records::{self as log, NONE};

use super::Output;
use crate::Result;
use crate::batch::Name;

/// What carries over between the records of one stream.
#[derive(Default)]
pub struct Selections {
    /// Demangled and mangled.
    names: HashMap<u32, (Name, Name)>,
    /// The latest, with its name's number.
    last: Option<(log::Selection, u32)>,
}

impl Selections {
    pub fn take(&mut self, record: Record<'_>, out: &mut Output<'_>) -> Result<()> {
        if let Some((_, name)) = record.get::<log::SelectedName>() {
            let mangled = String::from_utf8_lossy(name);
            self.names.insert(record.aux, (Name::new(&names::demangle(&mangled)), Name::new(&mangled)));
        } else if let Some((found, outcome)) = record.get::<log::Selection>() {
            let found = log::Selection { start: out.timeline.realtime(found.start), ..found };
            out.last_time = out.last_time.max(found.start);
            self.last = Some((found, record.aux));
            self.selection(&found, record.aux, outcome, out)?;
        } else if let (Some((log::Metric { value }, text)), Some((launch, name))) = (record.get(), &self.last)
        {
            let mut words = text.splitn(2, |&byte| byte == b' ');
            out.rows.push(|texts| Counter {
                start_ns: launch.start,
                duration_ns: launch.duration,
                name: self.names.get(name).map_or_else(Text::default, |(name, _)| texts.name(name)),
                device: launch.device,
                correlation: launch.correlation,
                launch: launch.launch,
                metric: texts.text(words.next().unwrap_or_default()),
                unit: texts.text(words.next().unwrap_or_default()),
                value: Some(f64::from_bits(value)).filter(|value| value.is_finite()),
            })?;
        }
        Ok(())
    }

    fn selection(
        &self,
        found: &log::Selection,
        name: u32,
        outcome: &[u8],
        out: &mut Output<'_>,
    ) -> Result<()> {
        let known = |number| (number != NONE).then_some(number);
        let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (found.grid, found.block);
        out.rows.push(|texts| {
            let names = self.names.get(&name).map(|(name, mangled)| (texts.name(name), texts.name(mangled)));
            let (name, mangled_name) = names.unwrap_or_default();
            Selection {
                start_ns: found.start,
                duration_ns: found.duration,
                name,
                mangled_name,
                launch: known(found.launch),
                outcome: texts.text(outcome),
                device: found.device,
                context: found.context,
                stream: found.stream,
                correlation: found.correlation,
                grid_x,
                grid_y,
                grid_z,
                block_x,
                block_y,
                block_z,
                registers: known(found.registers),
                static_shared_bytes: known(found.static_shared),
                dynamic_shared_bytes: found.dynamic_shared,
                local_bytes_per_thread: known(found.local_per_thread),
                passes: found.passes,
                queued_ns: found.queued,
            }
        })
    }
}
