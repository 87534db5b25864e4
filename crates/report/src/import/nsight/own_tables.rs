//! The tables that warplight's own export adds, under their own names and columns.

use warplight_core::tables::{Row, Storage};

use super::{Import, times};
use crate::Result;

impl Import<'_, '_> {
    pub fn own_table<R: Row>(&mut self) -> Result<()> {
        // The row's start and duration are in the first two.
        let own = R::TABLE.columns[2..].iter().map(|column| column.name);
        let columns: Vec<&str> = ["globalPid", "start", "end"].into_iter().chain(own).collect();
        self.database.each_of(R::TABLE.name, &columns, |values| {
            let (mut row, mut outcome) = (R::default(), Ok(()));
            // An export has no stacks for a row to name.
            let own = values[3..]
                .iter()
                .zip(&columns[3..])
                .map(|(&value, &name)| (name != "stack").then_some(value));
            let mut cells = [None, None].into_iter().chain(own);
            row.map_cells(|storage, _| {
                let value = cells.next()??;
                match storage {
                    Storage::Text => self
                        .store
                        .text(value.bytes()?)
                        .map_err(|error| outcome = Err(error))
                        .ok()
                        .map(|text| text.0.into()),
                    Storage::Float => value.real().map(f64::to_bits),
                    Storage::Label(words) => words
                        .iter()
                        .position(|word| Some(word.as_bytes()) == value.bytes())
                        .map(|place| place as u64),
                    _ => value.integer().map(i64::cast_unsigned),
                }
            });
            outcome?;
            let owner = self.process(values[0]).owner;
            self.store.push(owner, times(values[1], values[2]), row)
        })
    }
}
