//! What `doctor` and `explain` share: reading a text that a user has saved, and printing ranked causes.

use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use serde_json::json;
use warplight_core::text::for_terminal_lines;
use warplight_host::causes::Cause;

use crate::console;

/// UTF-8 with no byte-order mark, from text that may have one or be UTF-16.
pub fn decoded(source: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Prints the causes, likeliest first, or `nothing` if there are none. As text they stand between `before` and `after`.
pub fn print([before, after]: &[String; 2], causes: &[Cause], as_json: bool, nothing: &str) -> Result<()> {
    let text = if as_json {
        let causes = causes.iter().map(|it| json!({"id": it.id, "evidence": it.evidence, "fix": it.fix}));
        serde_json::to_string_pretty(&json!({"causes": causes.collect::<Vec<_>>()}))?
    } else {
        let numbered =
            causes.iter().zip(1..).map(|(cause, number)| format!("{number}. {}", console::described(cause)));
        let body =
            numbered.reduce(|all, next| format!("{all}\n\n{next}")).unwrap_or_else(|| nothing.to_owned());
        for_terminal_lines(&format!("{before}{body}{after}")).into_owned()
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the answer")
        }
        _ => Ok(()),
    }
}
