//! The NVTX table of an export: ranges, marks, and the names of domains, categories and threads.

use foldhash::HashMap;
use warplight_core::tables::labels::Style;
use warplight_core::tables::{Mark, Range, Text};

use super::{Import, NVTX, process_of, thread_of, times};
use crate::Result;

// Event types. Where there are two, the second is for events that came from an NVTXT file.
const CATEGORY: [u32; 2] = [33, 64];
const MARK: [u32; 2] = [34, 65];
const PUSH_POP: [u32; 2] = [59, 70];
const START_END: [u32; 2] = [60, 71];
const THREAD_NAME: u32 = 39;
const DOMAIN: u32 = 75;

/// By process, domain and, for a category, its number.
type Names = HashMap<(i64, u32, Option<u32>), Text>;

impl Import<'_, '_> {
    #[rustfmt::skip]
    pub fn nvtx(&mut self) -> Result<()> {
        let names = self.nvtx_names()?;
        let columns = [
            "start", "end", "eventType", "globalTid", "endGlobalTid", "text", "textId", "domainId", "category", "color",
            "int64Value", "int32Value", "uint64Value", "uint32Value", "doubleValue", "floatValue",
            "inputShapes", "inputTypes", "inputValues",
        ];
        self.database.each(NVTX, columns, |values| {
            let [start, end, kind, global, ender, text, text_id, domain, category, color, payloads @ ..] = values;
            let [int64, int32, uint64, uint32, double, float, shapes, types, input_values] = payloads;
            // Without the column, whatever has an end is a range.
            let kind = kind.id().unwrap_or(if end.integer().is_some() { PUSH_POP[0] } else { 0 });
            if kind == THREAD_NAME {
                let name = self.database.string(if text.bytes().is_some() { text } else { text_id })?;
                self.process(global).thread_names.insert(thread_of(global), name);
            }
            if ![MARK, PUSH_POP, START_END].as_flattened().contains(&kind) {
                return Ok(());
            }
            let (owner, thread) = (self.process(global).owner, thread_of(global));
            let named = |category| names.get(&(process_of(global), domain.number(), category)).copied();
            let (domain, category) = (named(None).unwrap_or_default(), category.number());
            let (name, category_name) = (self.first_text(&[text, text_id])?, named(Some(category)).unwrap_or_default());
            let color = color.integer().map(|color| color as u32);
            let payload_int = int64.integer().or(int32.integer());
            let payload_uint = uint64.integer().or(uint32.integer()).map(i64::cast_unsigned);
            let payload_float = double.real().or(float.real());
            macro_rules! row {
                ($row:ident { $($fields:tt)* }) => {
                    $row {
                        name, domain, thread, category, category_name, color, payload_int, payload_uint, payload_float,
                        $($fields)* ..$row::default()
                    }
                };
            }
            if MARK.contains(&kind) {
                return self.store.push(owner, times(start, start), row!(Mark {}));
            }
            let range = row!(Range {
                style: if START_END.contains(&kind) { Style::StartEnd } else { Style::PushPop },
                input_shapes: self.first_text(&[shapes])?,
                input_types: self.first_text(&[types])?,
                input_values: self.first_text(&[input_values])?,
                end_thread: ender.integer().map(|_| thread_of(ender)).filter(|&ender| ender != thread),
            });
            match (start.integer(), end.integer()) {
                (Some(start), None) => self.store.push_unfinished(owner, start, range),
                _ => self.store.push(owner, times(start, end), range),
            }
        })
    }

    /// A pass of its own, since a name may come after its first use.
    fn nvtx_names(&mut self) -> Result<Names> {
        let (mut names, columns) =
            (Names::default(), ["eventType", "globalTid", "domainId", "category", "text", "textId"]);
        let condition = format!("eventType in ({DOMAIN}, {}, {})", CATEGORY[0], CATEGORY[1]);
        self.database.each_where(
            NVTX,
            columns,
            &condition,
            |[kind, global, domain, category, text, text_id]| {
                let key = (
                    process_of(global),
                    domain.number(),
                    (kind.number() != DOMAIN).then(|| category.number()),
                );
                names.insert(key, self.first_text(&[text, text_id])?);
                Ok(())
            },
        )?;
        Ok(names)
    }
}
