//! DeepSpeed puts `--local_rank=N` right after the program that it starts. When that program is
//! warplight, the word is meant for the command that warplight runs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const FLAG: &[u8] = b"--local_rank=";

/// Moves the word in our own command line to where the launcher would have put it without us: after a
/// Python script or module. Any other command gets it last.
pub fn pass_on_local_rank(mut words: Vec<OsString>) -> Vec<OsString> {
    if !words.get(1).is_some_and(|word| word.as_bytes().starts_with(FLAG)) {
        return words;
    }
    let flag = words.remove(1);
    let is_script = |word: &OsString| Path::new(word).extension().is_some_and(|it| it == "py");
    let is_python =
        |word: &OsString| Path::new(word).file_name().is_some_and(|it| it.as_bytes().starts_with(b"python"));
    let is_module = |index: usize| words[index - 1] == "-m" && words[..index].iter().any(is_python);
    let program = (2..words.len()).find(|&index| is_script(&words[index]) || is_module(index));
    words.insert(program.map_or(words.len(), |index| index + 1), flag);
    words
}
