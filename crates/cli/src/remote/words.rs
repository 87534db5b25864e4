//! The commands that take `--remote`, and how their command lines are rewritten for the host.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};
use warplight_launch::pattern;
use warplight_remote::REPORT;

use super::Flags;

/// A command that can run on another host. Flags are named by their ids in its parser.
#[derive(Clone, Copy)]
pub struct Remotable {
    pub name: &'static str,
    /// It runs the user's program, so it reads input and its own failure is 125.
    pub wraps_a_program: bool,
    /// Names a report to bring back.
    pub report: Option<&'static str>,
    /// The command that shows more of it.
    pub reader: &'static str,
    /// Name plain files to bring back.
    pub files: &'static [&'static str],
    /// Name a file to read, so the command has nothing to do on a host.
    pub local: &'static [&'static str],
}

const PROFILE: Remotable = Remotable {
    name: "profile",
    wraps_a_program: true,
    report: Some("output"),
    reader: "stats",
    files: &[],
    local: &[],
};
const DOCTOR: Remotable = Remotable {
    name: "doctor",
    wraps_a_program: false,
    report: None,
    files: &["save"],
    local: &["from"],
    ..PROFILE
};

pub const COMMANDS: &[Remotable] = &[
    PROFILE,
    Remotable { name: "demo", wraps_a_program: false, ..PROFILE },
    Remotable { name: "kernels", reader: "kernels -i", files: &[LOG_FILE], local: &["import"], ..PROFILE },
    DOCTOR,
    Remotable { name: "status", ..DOCTOR },
];

/// These two are carried out here, once the report has arrived.
pub const OVERWRITE: &str = "force_overwrite";
pub const EXPORT: &str = "export";
/// This one takes the words `stdout` and `stderr` for the streams.
pub const LOG_FILE: &str = "log_file";

/// Adds `--remote` and its companions to each of [`COMMANDS`].
pub fn augment(cli: Command) -> Command {
    cli.mut_subcommands(|command| match COMMANDS.iter().find(|it| it.name == command.get_name()) {
        Some(remotable) => {
            let about = command.get_about().cloned().unwrap_or_default();
            let command = Flags::augment_args(command).about(about);
            command.mut_arg("remote", |flag| flag.conflicts_with_all(remotable.local))
        }
        None => command,
    })
}

/// Whether other commands will want to reach this one while it runs.
pub fn starts_session(given: &ArgMatches) -> bool {
    let is_given = |id: &&str| given.try_contains_id(id).unwrap_or(false);
    ["session_new", "keep_last"].iter().any(is_given)
        || given.try_get_one::<bool>("start_later").is_ok_and(|flag| flag == Some(&true))
}

impl Remotable {
    /// With no program to run, as for `kernels --list-sets`, there is no report either.
    pub fn as_given(self, given: &ArgMatches) -> Self {
        match self.wraps_a_program && !given.contains_id("command") {
            true => Self { wraps_a_program: false, report: None, ..self },
            false => self,
        }
    }

    /// The file here that a flag names. A stream needs no bringing back.
    pub fn file<'a>(&self, given: &'a ArgMatches, id: &str) -> Option<&'a Path> {
        let path = Path::new(given.try_get_raw(id).ok()??.next_back()?);
        let is_any = |names: [&str; 2]| names.iter().any(|it| path == Path::new(it));
        let is_stream =
            is_any(["/dev/stdout", "/dev/stderr"]) || id == LOG_FILE && is_any(["stdout", "stderr"]);
        (self.files.contains(&id) && !is_stream).then_some(path)
    }

    /// The arguments for warplight on the host: what the user gave, with its outputs sent to `outgoing`.
    /// What came from a variable stays here, since it describes this machine.
    pub fn words(&self, parser: &Command, given: &ArgMatches, outgoing: &Path) -> Vec<OsString> {
        let stays = |id: &str| {
            id.starts_with("remote") || [OVERWRITE, EXPORT].contains(&id) || Some(id) == self.report
        };
        let (mut words, mut operands) = (vec![self.name.into()], Vec::new());
        let mut parser = parser.clone();
        parser.build();
        for arg in parser.get_arguments() {
            let id = arg.get_id().as_str();
            if Some(id) == self.report && given.contains_id(id) {
                words.push(flag(arg, Some(&pattern::literal(outgoing.join(REPORT).as_os_str()))));
            }
            if stays(id)
                || !given.try_contains_id(id).unwrap_or(false)
                || given.value_source(id) != Some(ValueSource::CommandLine)
            {
                continue;
            }
            let values = given.get_raw(id).into_iter().flatten();
            if arg.is_positional() {
                operands.extend(values.map(OsStr::to_owned));
            } else if self.file(given, id).is_some() {
                words.push(flag(arg, Some(outgoing.join(id).as_os_str())));
            } else if arg.get_action().takes_values() {
                words.extend(values.map(|value| flag(arg, Some(value))));
            } else {
                words.push(flag(arg, None));
            }
        }
        if !operands.is_empty() {
            words.push("--".into());
        }
        [words, operands].concat()
    }
}

fn flag(arg: &Arg, value: Option<&OsStr>) -> OsString {
    let long = arg.get_long().map(|long| format!("--{long}"));
    let mut word =
        OsString::from(long.or(arg.get_short().map(|short| format!("-{short}"))).unwrap_or_default());
    word.extend(value.into_iter().flat_map(|value| ["=".as_ref(), value]));
    word
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn rewritten(line: &str) -> String {
        let cli = augment(crate::Cli::command());
        let matches = cli.clone().try_get_matches_from(line.split(' ')).unwrap();
        let (name, given) = matches.subcommand().unwrap();
        let remotable = COMMANDS.iter().find(|it| it.name == name).unwrap();
        let words = remotable.words(cli.find_subcommand(name).unwrap(), given, Path::new("/50%"));
        words.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn only_warplights_own_outputs_and_remote_flags_are_rewritten() {
        assert_eq!(
            rewritten(
                "w profile --remote h -f true -t cuda,nvtx -o x -e A=1,2 --export sqlite ls -o y --remote z"
            ),
            "profile --output=/50%%/report.warplight --trace=cuda --trace=nvtx --env-var=A=1,2 -- ls -o y --remote z"
        );
        assert_eq!(rewritten("w status -e --remote h --save f"), "status --environment --save=/50%/save");
    }

    #[test]
    fn every_flag_in_the_table_exists() {
        let cli = augment(crate::Cli::command());
        for remotable in COMMANDS {
            let parser = cli.find_subcommand(remotable.name).unwrap();
            for id in remotable.report.iter().chain(remotable.files).chain(remotable.local) {
                assert!(
                    parser.get_arguments().any(|arg| arg.get_id() == id),
                    "{} has no {id}",
                    remotable.name
                );
            }
        }
    }
}
