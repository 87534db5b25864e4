//! A shell in a running container, which takes commands and files on its standard input.
//!
//! One shell serves a whole run, so `sudo` is needed only at its start. Unlike `docker cp`, it also
//! reaches a tmpfs in a read-only container, and leaves files that the container's user can remove.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStderr, ChildStdin, ChildStdout, Stdio};

use super::helper::{leave_terminal, quietly};

/// Starts the line that ends an answer. The command's exit status follows.
const END: &str = "warplight-status ";

pub struct Shell {
    /// That of the engine's client, which the launcher reaps.
    pub pid: u32,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Only the client writes here, when it fails.
    errors: ChildStderr,
}

impl Shell {
    /// `exec` is a command that runs its arguments in the container, with its own standard input.
    pub fn open(exec: &[OsString], uses_sudo: bool) -> io::Result<Self> {
        let mut command = quietly(exec);
        command.arg("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Outside our group, it outlives the Ctrl-C that ends the job. A prompt there would stop it for
        // good, so it leaves the terminal too, unless `sudo` must find the password that was typed there.
        if uses_sudo {
            command.process_group(0);
        } else {
            leave_terminal(&mut command);
        }
        let mut child = command.spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let mut shell = Self { pid: child.id(), input, output: BufReader::new(output), errors };
        if shell.ask("true").is_ok() {
            return Ok(shell);
        }
        drop(shell.input);
        let said = io::read_to_string(shell.errors).unwrap_or_default();
        let complaint = said.trim().lines().last().map(|line| format!(" ({line})")).unwrap_or_default();
        Err(io::Error::other(format!("no `sh` could be started in it{complaint}")))
    }

    /// What a script prints. It is an error if the script fails.
    pub fn ask(&mut self, script: &str) -> io::Result<String> {
        self.send(&format!("{{ {script}\n}} </dev/null 2>&1"))?;
        self.answer()
    }

    /// `target` is quoted for the shell, here and in `get`.
    pub fn put(&mut self, source: &Path, target: &str) -> io::Result<()> {
        let mut file = File::open(source)?;
        let bytes = file.metadata()?.len();
        // A shell reads ahead, so no byte is sent before it has read the whole command. Every byte is
        // taken even if the disk is full, or the rest would be read as commands.
        let store = format!("{{ cat >{target} || {{ cat >/dev/null; false; }}; }} 2>&1");
        self.send(&format!("printf '\\n{END}0\\n'; head -c {bytes} | {store}"))?;
        self.answer()?;
        io::copy(&mut (&mut file).chain(io::repeat(0)).take(bytes), &mut self.input)?;
        self.answer().map(drop)
    }

    /// Copies the start of a file, which is padded if it has shrunk.
    pub fn get(&mut self, source: &str, bytes: u64, target: &mut impl Write) -> io::Result<()> {
        self.send(&format!("cat {source} /dev/zero 2>/dev/null | head -c {bytes}"))?;
        let mut content = (&mut self.output).take(bytes);
        let copied = io::copy(&mut content, target);
        io::copy(&mut content, &mut io::sink())?;
        self.answer().and(copied.map(drop))
    }

    fn send(&mut self, command: &str) -> io::Result<()> {
        self.input.write_all(format!("{command}; printf '\\n{END}%s\\n' $?\n").as_bytes())
    }

    fn answer(&mut self) -> io::Result<String> {
        let mut said = String::new();
        for line in (&mut self.output).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            match line.strip_prefix(END) {
                Some("0") => return Ok(said.trim().to_owned()),
                Some(_) => return Err(io::Error::other(said.trim().to_owned())),
                None => said += &(line + "\n"),
            }
        }
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the container has stopped"))
    }
}
