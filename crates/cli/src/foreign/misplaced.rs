//! Flags that people try on these commands, and that belong elsewhere. Each is refused with where it goes.

use clap::{Arg, Command};

const ON_ITS_MACHINE: &str =
    "a session is driven on its own machine; run this command there, as in `ssh HOST warplight ...`";
const BY_PROFILE: &str = "use `warplight profile --start-later --remote HOST`, or run `launch` on the host";
const AT_LAUNCH: &str =
    "what is recorded is fixed when the program starts; give this flag to `warplight launch`";
const NO_TRIGGER: &str = "a window opens at `start` and closes at `stop`; to have the program choose, use \
                          `warplight profile -c ...`";
const AT_START: &str = "a window's report is named when it opens, by `warplight start -o NAME`";

/// A command, the flag, its letter and the advice.
const FLAGS: &[(&str, &str, Option<char>, &str)] = &[
    ("launch", "remote", None, BY_PROFILE),
    ("start", "trace", Some('t'), AT_LAUNCH),
    ("start", "cuda-graph-trace", None, AT_LAUNCH),
    ("start", "cuda-memory-usage", None, AT_LAUNCH),
    ("start", "capture-range", Some('c'), NO_TRIGGER),
    ("stop", "output", Some('o'), AT_START),
];
/// Those that find a session.
const DRIVERS: [&str; 6] = ["start", "stop", "snapshot", "now", "sessions", "shutdown"];

pub fn refuse_misplaced(cli: Command) -> Command {
    cli.mut_subcommands(|command| {
        let remote = DRIVERS.map(|name| (name, "remote", None, ON_ITS_MACHINE));
        let own = FLAGS.iter().chain(&remote).filter(|(name, ..)| *name == command.get_name());
        let refused = |&(_, flag, letter, advice): &(&str, &'static str, Option<char>, &'static str)| {
            Arg::new(flag)
                .long(flag)
                .short(letter)
                .hide(true)
                .value_parser(move |_: &str| Err::<bool, _>(advice))
        };
        let refused: Vec<Arg> = own.map(refused).collect();
        command.args(refused)
    })
}
