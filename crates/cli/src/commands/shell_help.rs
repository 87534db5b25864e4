//! `warplight completions` and `warplight manual`: the command line's own description, for shells and `man`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

const ENDING: &str = r#".SH ENVIRONMENT
.TP
WARPLIGHT_CUPTI
The CUPTI library to use, in place of a search.
.TP
WARPLIGHT_SSH
The command that \fB\-\-remote\fR runs in place of \fBssh\fR, with any arguments.
.SH "EXIT STATUS"
A command that runs your program exits as the program did, by the same signal if it died of one.
Its own failure is 125; 126 is "cannot execute" and 127 "not found".
Other commands exit with 0, with 1 for a failed check or bad input, and with 2 for bad usage.
"#;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn completions(cli: &Command, args: &Args) -> Result<ExitCode> {
    let mut script = Vec::new();
    // The generators would offer hidden commands too.
    let public = Command::new("warplight").version(env!("CARGO_PKG_VERSION"));
    let mut public = public.subcommands(cli.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    clap_complete::generate(args.shell, &mut public, "warplight", &mut script);
    crate::stdout::print(script).map(|_| ExitCode::SUCCESS)
}

/// One page, with a section for each command.
pub fn manual(cli: &Command) -> Result<ExitCode> {
    let mut cli = cli.clone().disable_help_subcommand(true);
    cli.build();
    let (whole, mut page) = (Man::new(cli.clone()), Vec::new());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    let commands = cli.get_subcommands().filter(|command| !command.is_hide_set());
    for command in commands.flat_map(|command| std::iter::once(command).chain(command.get_subcommands())) {
        page.extend(section(command)?.bytes());
    }
    page.extend(ENDING.bytes());
    crate::stdout::print(page).map(|_| ExitCode::SUCCESS)
}

fn section(command: &Command) -> Result<String> {
    let (man, mut parts) = (Man::new(command.clone()), Vec::new());
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").replace('\\', r"\e").replace('-', r"\-");
    let name = command.get_bin_name().unwrap_or(command.get_name()).to_uppercase();
    let body = String::from_utf8(parts)?.replace(".SH DESCRIPTION\n", ".PP\n").replace(".SH OPTIONS\n", "");
    Ok(format!(".SH \"{name}\"\n\\fB{usage}\\fR\n{}", body.replace("\n.SH ", "\n.SS ")))
}
