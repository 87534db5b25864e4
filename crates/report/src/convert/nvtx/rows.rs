//! Turning ranges and marks into rows.

use warplight_core::collectives::Call;
use warplight_core::tables::labels::Style;
use warplight_core::tables::{Collective, Mark, Range, Text};
use warplight_log::records::{Attributes, HAS_COLOR, PayloadKind, Place};

use crate::Result;
use crate::convert::{Output, collectives};

/// A push, start or mark, apart from its name.
#[derive(Clone, Copy)]
pub struct Began {
    pub time: i64,
    pub place: Place,
    pub depth: u32,
    pub thread: u32,
    /// With the `aux` bits of their record.
    pub attributes: (u32, Attributes),
}

pub struct Ended {
    pub time: i64,
    /// `None` if nothing ended it.
    pub thread: Option<u32>,
}

/// Fills the columns that ranges and marks share.
macro_rules! annotated {
    ($row:ident { $($rest:tt)* }, $began:expr, $name:expr, $facts:expr, $texts:expr) => {{
        let (domain, (kinds, Attributes { category, color, payload })) = ($began.place.domain(), $began.attributes);
        let kind = PayloadKind::from_aux(kinds);
        let domain_name = if domain == 0 { None } else { $facts.domains.get(&domain) };
        let category_name = if category == 0 { None } else { $facts.categories.get(&(domain, category)) };
        $row {
            name: $texts.text($name),
            domain: domain_name.map(|name| $texts.name(name)).unwrap_or_default(),
            thread: $began.thread,
            category,
            category_name: category_name.map(|name| $texts.name(name)).unwrap_or_default(),
            color: (kinds & HAS_COLOR != 0).then_some(color),
            payload_int: (kind == PayloadKind::Signed).then_some(payload.cast_signed()),
            payload_uint: (kind == PayloadKind::Unsigned).then_some(payload),
            payload_float: (kind == PayloadKind::Float).then_some(f64::from_bits(payload)),
            $($rest)*
        }
    }};
}

impl Output<'_> {
    pub(super) fn mark(&mut self, began: &Began, name: &[u8]) -> Result<()> {
        if self.stretch.is_some_and(|stretch| !stretch.holds(began.time)) {
            return Ok(());
        }
        self.rows.push(|texts| {
            annotated!(Mark { start_ns: began.time, duration_ns: 0 }, began, name, self.facts, texts)
        })
    }

    /// Gives the name of one of NCCL's ranges, and makes a row of the call that follows it.
    fn collective<'a>(&mut self, began: &Began, name: &'a [u8], end: i64) -> Result<&'a [u8]> {
        let (name, call) = Call::split(name);
        let is_in_a_window =
            self.windows.as_ref().is_none_or(|it| it.pieces(began.time, end).next().is_some());
        if let Some(call) = call
            && is_in_a_window
        {
            let row = Collective {
                start_ns: began.time,
                duration_ns: end.saturating_sub(began.time),
                thread: Some(began.thread),
                ..Collective::default()
            };
            collectives::push(&call, name, row, self)?;
        }
        Ok(name)
    }

    #[inline]
    pub(super) fn range(&mut self, began: &Began, name: &[u8], ended: &Ended, style: Style) -> Result<()> {
        let end = ended.time.max(began.time);
        let name = if self.facts.nccl_domain == Some(began.place.domain()) {
            self.collective(began, name, end)?
        } else {
            name
        };
        let mut piece = |(start_ns, piece_end, cut): (i64, i64, bool)| {
            // A range that a window's edge cut short would have been cut whether it finished or not.
            let unfinished = ended.thread.is_none() && piece_end == end;
            self.unfinished_ranges += u64::from(unfinished);
            let (duration_ns, end_thread) =
                (piece_end.saturating_sub(start_ns), ended.thread.filter(|&id| id != began.thread));
            self.rows.push(|texts| {
                annotated!(
                    Range {
                        start_ns,
                        duration_ns,
                        style,
                        end_thread,
                        depth: began.depth,
                        unfinished,
                        cut,
                        input_shapes: Text::default(),
                        input_types: Text::default(),
                        input_values: Text::default()
                    },
                    began,
                    name,
                    self.facts,
                    texts
                )
            })
        };
        match &self.windows {
            None => piece((began.time, end, false)),
            Some(windows) => windows.pieces(began.time, end).try_for_each(piece),
        }
    }
}
