//! Users' words and paths as they would type them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Any text as one word of a shell command.
pub fn quote(word: &str) -> String {
    // These need no quotes, though `shlex` would give some of them to every `A=B` and `café`.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+:@%=,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    let quoted = shlex::Quoter::new().allow_nul(true).quote(word);
    quoted.expect("only a NUL can be refused").into_owned()
}

/// A path as one word, which no command takes for a flag.
pub fn quote_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.starts_with('-') { quote(&format!("./{path}")) } else { quote(&path) }
}

pub fn command_line(words: &[impl AsRef<OsStr>]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| quote(&word.as_ref().to_string_lossy())).collect();
    quoted.join(" ")
}

/// A path as somebody in the current folder would write it.
pub fn relative(path: &Path) -> PathBuf {
    let here = std::env::current_dir().ok();
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_word_back() {
        let words = ["A=b,c", "", "it's", "$(x) `y`", "a\nb", "é", "*"];
        assert_eq!(shlex::split(&command_line(&words)).unwrap(), words);
        assert_eq!(quote_path(Path::new("-run")), "./-run");
    }
}
