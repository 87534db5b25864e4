//! Reading an SQLite file without touching it: columns by name, from tables that may be missing.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use warplight_core::tables::Text;

use super::row_batches::{GATHER, with_batches};
use crate::import::store::Store;
use crate::import::{Advance, MAX_NAME_BYTES, name_too_long};
use crate::{Error, Result};

const STRINGS: &str = "StringIds";
const MAX_CACHED_STRINGS: usize = 1 << 18;

pub struct Database<'a> {
    path: &'a Path,
    connection: Connection,
    /// Another, for the thread that reads a table.
    scanner: RefCell<Connection>,
    /// In lower case. Views are left out, since one can run for ever.
    tables: HashSet<String>,
    texts: RefCell<HashMap<i64, Text>>,
    advance: Advance<'a>,
    expected_rows: u64,
    rows_read: Cell<u64>,
}

/// A cell. It is null if its column is missing.
#[derive(Clone, Copy)]
pub struct Value<'a>(ValueRef<'a>);

impl<'a> Value<'a> {
    #[inline]
    pub fn integer(self) -> Option<i64> {
        match self.0 {
            ValueRef::Integer(number) => Some(number),
            // A column with nulls comes back from pandas as doubles.
            ValueRef::Real(number) => Some(number as i64),
            ValueRef::Null => None,
            _ => str::from_utf8(self.bytes()?).ok()?.parse().ok(),
        }
    }

    pub fn real(self) -> Option<f64> {
        match self.0 {
            ValueRef::Real(number) => Some(number),
            _ => self.integer().map(|number| number as f64),
        }
    }

    /// Unset if it is null or all ones, which both mean "none".
    pub fn id(self) -> Option<u32> {
        self.integer().map(|number| number as u32).filter(|&id| id != u32::MAX)
    }

    pub fn number(self) -> u32 {
        self.integer().unwrap_or(0) as u32
    }

    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        match self.0 {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl<'a> Database<'a> {
    /// `advance` is told the share of the rows of `large_tables` that has been read.
    pub fn open(path: &'a Path, large_tables: &[&str], advance: Advance<'a>) -> Result<Self> {
        let real = fs::canonicalize(path).ok().filter(|real| real.is_file());
        let reason = "it is a database, which cannot be read from a pipe";
        let real = real.ok_or_else(|| Error::NotAReport { path: path.to_owned(), reason: reason.into() })?;
        check_whole(path, &real)?;
        // Immutable, so that SQLite takes no lock and makes no file beside it.
        let escaped: String =
            real.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags =
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = || {
            let connect = || Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags);
            let (connection, scanner) = (connect()?, RefCell::new(connect()?));
            let tables =
                words(&connection, "select name from sqlite_master where type = 'table' and rootpage > 0")?;
            let last_row = |table| {
                connection.query_row(&format!("select max(rowid) from {table}"), [], |row| row.get(0))
            };
            let present = large_tables.iter().filter(|table| tables.contains(&table.to_lowercase()));
            let expected_rows =
                present.map(|table| last_row(table).map_or(0, |last: u32| u64::from(last))).sum();
            if tables.contains(&STRINGS.to_lowercase()) {
                index_strings(&connection)?;
            }
            Ok(Self {
                path,
                connection,
                scanner,
                tables,
                texts: RefCell::default(),
                advance,
                expected_rows,
                rows_read: Cell::new(0),
            })
        };
        open().map_err(|error| failure(path, &error))
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains(&table.to_lowercase())
    }

    pub fn each<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        visit: impl FnMut([Value<'_>; N]) -> Result<()>,
    ) -> Result<()> {
        self.each_where(table, columns, "true", visit)
    }

    /// As [`Self::each`], for any number of columns.
    pub fn each_of(
        &self,
        table: &str,
        columns: &[&str],
        mut visit: impl FnMut(&[Value<'_>]) -> Result<()>,
    ) -> Result<()> {
        const MOST: usize = 32;
        let names: [String; MOST] = std::array::from_fn(|place| {
            columns.get(place).map_or(format!("unused{place}"), |it| it.to_string())
        });
        self.each(table, names.each_ref().map(String::as_str), |values| {
            visit(&values[..columns.len().min(MOST)])
        })
    }

    /// Visits the rows that meet a condition on the columns.
    pub fn each_where<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        condition: &str,
        mut visit: impl FnMut([Value<'_>; N]) -> Result<()>,
    ) -> Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let failed = |error| failure(self.path, &error);
        let present = columns_of(&self.connection, table, "true").map_err(failed)?;
        if let Some(time) =
            ["start", "end"].iter().find(|time| columns.contains(time) && !present.contains(**time))
        {
            return Err(Error::damaged(self.path, format!("its table {table} has no column `{time}`")));
        }
        // Only the columns that are there are read. `found` has the place of each among `columns`.
        let (mut inner, mut outer, mut found) = (Vec::new(), Vec::new(), Vec::new());
        for (place, column) in columns.iter().enumerate() {
            if present.contains(&column.to_lowercase()) {
                inner.push(format!("[{column}]"));
                outer.push(format!("[{column}]"));
                found.push(place);
            } else {
                inner.push(format!("null as [{column}]"));
            }
        }
        if outer.is_empty() {
            outer.push("null".into());
        }
        let query = format!(
            "select {GATHER}({}) from (select {} from {table}) where {condition}",
            outer.join(", "),
            inner.join(", ")
        );
        // One byte too many, so that a name that is too long is still refused.
        let visited = with_batches(&mut self.scanner.borrow_mut(), &query, MAX_NAME_BYTES + 1, |batches| {
            for batch in batches {
                let batch = batch.map_err(failed)?;
                let mut values = [Value(ValueRef::Null); N];
                for first in (0..batch.cells()).step_by(outer.len()) {
                    for (place, &column) in found.iter().enumerate() {
                        values[column] = Value(batch.get(first + place));
                    }
                    visit(values)?;
                }
                let rows = (batch.cells() / outer.len()) as u64;
                self.rows_read.set(self.rows_read.get() + rows);
                (self.advance)(rows as f64 / self.expected_rows.max(self.rows_read.get()).max(1) as f64);
            }
            Ok(())
        });
        visited.map_err(Error::read(self.path))?
    }

    /// A cell's own text, or the string that it is the id of.
    pub fn string(&self, value: Value<'_>) -> Result<String> {
        let own = |bytes: &[u8]| {
            (bytes.len() <= MAX_NAME_BYTES).then(|| String::from_utf8_lossy(bytes).into_owned())
        };
        let found = match (value.bytes(), value.integer()) {
            (Some(bytes), _) => own(bytes),
            (None, Some(id)) => return self.string_by_id(id),
            (None, None) => Some(String::new()),
        };
        found.ok_or_else(|| name_too_long(self.path))
    }

    /// One that the file lacks is named by its id, so that different names stay apart.
    pub fn string_by_id(&self, id: i64) -> Result<String> {
        let failed = |error| failure(self.path, &error);
        if self.has(STRINGS) {
            let query = "select cast(value as text) from StringIds where id = ?";
            let mut statement = self.connection.prepare_cached(query).map_err(failed)?;
            if let Some(row) = statement.query([id]).map_err(failed)?.next().map_err(failed)? {
                return self.string(Value(row.get_ref(0).map_err(failed)?));
            }
        }
        Ok(format!("[string {id}]"))
    }

    /// The same as [`Self::string`], for a row.
    pub fn text(&self, value: Value<'_>, store: &mut Store<'_>) -> Result<Text> {
        let (None, Some(id)) = (value.bytes(), value.integer()) else {
            return store.text(value.bytes().unwrap_or_default());
        };
        let mut texts = self.texts.borrow_mut();
        if let Some(&known) = texts.get(&id) {
            return Ok(known);
        }
        if texts.len() == MAX_CACHED_STRINGS {
            texts.clear();
        }
        Ok(*texts.entry(id).or_insert(store.text(self.string_by_id(id)?.as_bytes())?))
    }
}

fn words(connection: &Connection, query: &str) -> rusqlite::Result<HashSet<String>> {
    connection
        .prepare(query)?
        .query_map([], |row| row.get(0).map(|word: String| word.to_lowercase()))?
        .collect()
}

fn columns_of(connection: &Connection, table: &str, condition: &str) -> rusqlite::Result<HashSet<String>> {
    words(connection, &format!("select name from pragma_table_info('{table}') where {condition}"))
}

/// A copy made with `create table as` has lost its key, and each look-up would read the whole table.
/// A temporary table of the same name hides it.
fn index_strings(connection: &Connection) -> rusqlite::Result<()> {
    if columns_of(connection, STRINGS, "pk = 1")?.contains("id") {
        return Ok(());
    }
    connection.execute_batch(
        "create temp table StringIds (id integer primary key, value);
         insert or ignore into temp.StringIds select id, value from main.StringIds where id is not null",
    )
}

/// Refuses a file that SQLite would read in part without a word.
fn check_whole(path: &Path, real: &Path) -> Result<()> {
    let file = File::open(real).map_err(Error::read(path))?;
    let (length, mut header) = (file.metadata().map_err(Error::read(path))?.len(), [0; 100]);
    let field = |header: &[u8]| header.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let needed = match file.read_exact_at(&mut header, 0) {
        // The count of pages holds only if these two counters agree.
        Ok(()) if header[24..28] != header[92..96] => 0,
        Ok(()) => field(&header[28..32]) * if header[17] == 1 { 1 << 16 } else { field(&header[16..18]) },
        Err(_) => header.len() as u64,
    };
    if length < needed {
        return Err(Error::damaged(
            path,
            format!("the database is truncated: it has {length} of {needed} bytes"),
        ));
    }
    let mut log = real.as_os_str().to_owned();
    log.push("-wal");
    if fs::metadata(log).is_ok_and(|meta| meta.len() > 0) {
        let reason = "part of the database is still in its -wal file. Close the program that has it open, \
            or run `sqlite3 FILE 'pragma wal_checkpoint(truncate)'`";
        return Err(Error::NotAReport { path: path.to_owned(), reason: reason.into() });
    }
    Ok(())
}

fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    Error::damaged(path, format!("SQLite says: {error}"))
}
