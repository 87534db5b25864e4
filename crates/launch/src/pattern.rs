//! The patterns in a report's name: `%q{VARIABLE}`, `%h` for the host, `%p` for the command's pid, `%n` for
//! the first free number, and `%%`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use warplight_report::folder;

pub const DEFAULT: &str = "report%n";

#[derive(Clone, Copy)]
enum Piece<'a> {
    Byte(u8),
    Variable(&'a OsStr),
    Host,
    Pid,
    Number,
}

fn pieces(pattern: &OsStr) -> Result<Vec<Piece<'_>>> {
    let mut rest = pattern.as_bytes();
    let mut pieces = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'%' {
            pieces.push(Piece::Byte(byte));
            continue;
        }
        pieces.push(match rest.split_off_first() {
            Some(b'%') => Piece::Byte(b'%'),
            Some(b'p') => Piece::Pid,
            Some(b'n') => Piece::Number,
            Some(b'h') => Piece::Host,
            Some(b'q') => {
                let (Some(b'{'), Some(end)) = (rest.first(), rest.iter().position(|&byte| byte == b'}'))
                else {
                    bail!("in the output's name, %q must be followed by {{VARIABLE}}");
                };
                let variable = OsStr::from_bytes(&rest[1..end]);
                rest = &rest[end + 1..];
                Piece::Variable(variable)
            }
            _ => bail!("in the output's name, % must be followed by q{{VARIABLE}}, h, p, n or %"),
        });
    }
    Ok(pieces)
}

impl Piece<'_> {
    /// As it is written in a pattern.
    fn spelling(self) -> OsString {
        match self {
            Self::Byte(byte) => literal(OsStr::from_bytes(&[byte])),
            Self::Variable(name) => ["%q{".as_ref(), name, "}".as_ref()].into_iter().collect(),
            Self::Host => "%h".into(),
            Self::Pid => "%p".into(),
            Self::Number => "%n".into(),
        }
    }
}

fn value_of(variable: &OsStr) -> Result<OsString> {
    env::var_os(variable)
        .with_context(|| format!("the output's name uses {}, which is not set", variable.display()))
}

fn expand(pattern: &OsStr, pid: u32, number: u64) -> Result<OsString> {
    let mut name = OsString::new();
    for piece in pieces(pattern)? {
        match piece {
            Piece::Byte(byte) => name.push(OsStr::from_bytes(&[byte])),
            Piece::Variable(variable) => name.push(value_of(variable)?),
            Piece::Host => name.push(OsStr::from_bytes(rustix::system::uname().nodename().to_bytes())),
            Piece::Pid => name.push(pid.to_string()),
            Piece::Number => name.push(number.to_string()),
        }
    }
    Ok(name)
}

/// The report's folder that a pattern stands for.
pub fn name(pattern: &OsStr, pid: u32, number: u64) -> Result<PathBuf> {
    let shown = folder::named(Path::new(&expand(pattern, pid, number)?));
    if shown.extension().is_none() {
        bail!("the output `{}` has no name", pattern.display());
    }
    Ok(shown)
}

pub fn is_numbered(pattern: &OsStr) -> Result<bool> {
    Ok(pieces(pattern)?.iter().any(|piece| matches!(piece, Piece::Number)))
}

/// A pattern that stands for just this text.
pub fn literal(text: impl AsRef<OsStr>) -> OsString {
    let parts: Vec<&[u8]> = text.as_ref().as_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec(parts.join(&b"%%"[..]))
}

/// A pattern that means the same in any terminal, whatever its folder and its variables.
pub fn anchored(pattern: &OsStr) -> Result<OsString> {
    let mut fixed = OsString::new();
    for piece in pieces(pattern)? {
        match piece {
            Piece::Variable(variable) => fixed.push(literal(value_of(variable)?)),
            other => fixed.push(other.spelling()),
        }
    }
    let here = literal(env::current_dir().unwrap_or_default());
    Ok(Path::new(&here).join(fixed).into())
}

/// Fills in `%h`, for a report that is recorded on another machine.
pub fn with_host(pattern: &OsStr, host: &str) -> Result<OsString> {
    let spell = |piece| match piece {
        Piece::Host => literal(host),
        other => other.spelling(),
    };
    Ok(pieces(pattern)?.into_iter().map(spell).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filling_in_the_host_leaves_every_other_piece() {
        assert_eq!(with_host("%h-%%h-%q{A}-%n%p%h".as_ref(), "a%b").unwrap(), "a%%b-%%h-%q{A}-%n%pa%%b");
        assert_eq!(name(&literal("100%n"), 1, 1).unwrap(), Path::new("100%n.warplight"));
    }
}
