//! `docs/tables.md` is made from the declarations of the tables.

use std::collections::BTreeSet;
use std::{env, fs};

use warplight_core::tables::{Column, Storage, TABLES};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tables.md");
const UPDATE: &str = "UPDATE_DOCS=1 cargo test --workspace --test tables";
const INTRODUCTION: &str = "\
Each table is a folder of Parquet files in a [report](report.md). Numbers are signed 64-bit integers unless a type is
given, and `?` marks the columns that may be null. Every table has these columns:

| Column | Meaning |
|---|---|
| `start_ns` | Nanoseconds since the Unix epoch, by its host's clock. warplight's readers [align hosts](clusters.md#one-timeline). |
| `duration_ns` | Nanoseconds; 0 for marks and allocations |
| `name` | Text. Bytes that are not UTF-8 become U+FFFD. |
| `process` | The ID of its process |

`device`, `context`, `stream`, `correlation` and `thread` mean something only within a process. To find the call that
launched some GPU work, join on both `process` and `correlation`. A runtime call and the driver call inside it share an
id, one graph launch has many kernels, 0 is no id, and ids wrap at 2³².
";

fn heading(column: &Column) -> String {
    let kind = match column.storage {
        Storage::Signed => "",
        Storage::Unsigned => " (unsigned)",
        Storage::Float => " (double)",
        Storage::Flag => " (boolean)",
        Storage::Text | Storage::Label(_) => " (text)",
    };
    format!("`{}`{}{kind}", column.name, if column.nullable { "?" } else { "" })
}

fn page() -> String {
    let mut page = format!(
        "# Tables\n\n<!-- Made from crates/core/src/tables/mod.rs by: {UPDATE} -->\n\n{INTRODUCTION}"
    );
    for table in TABLES {
        page += &format!("\n## `{}`\n\n{}\n", table.name, table.doc.trim());
        let own = &table.columns[3..];
        if !own.is_empty() {
            page += "\n| Column | Meaning |\n|---|---|\n";
        }
        for group in own.chunk_by(|_, next| next.doc.is_empty()) {
            let mut meaning = group[0].doc.trim().to_owned();
            assert!(!meaning.is_empty(), "{}.{} has no comment", table.name, group[0].name);
            if let Storage::Label(words) = group[0].storage {
                meaning += &format!(": `{}`", words.join("`, `"));
            }
            page +=
                &format!("| {} | {meaning} |\n", group.iter().map(heading).collect::<Vec<_>>().join(", "));
        }
    }
    page
}

#[test]
fn the_reference_page_says_what_the_declarations_say() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page(), "the page is out of date; run: {UPDATE}");
}

#[test]
fn no_two_tables_have_the_same_number_in_a_log() {
    assert_eq!(TABLES.iter().map(|table| table.number).collect::<BTreeSet<_>>().len(), TABLES.len());
}
