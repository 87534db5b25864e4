//! `warplight compose`: checks a Compose or AI Workbench project, and writes an override with which
//! its services record. The user's own files are only ever read.

mod checks;
mod choice;
mod files;
mod grant;
mod project;
mod tool;
mod write;
mod yaml;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::json;
use warplight_analysis::text::for_terminal_lines;
use warplight_log::Identity;

use self::checks::Finding;
use self::choice::Choice;
use self::grant::Grant;
use self::project::{File, Project, Service, valid_name};
use self::tool::Compose;
use crate::container::luggage::{Luggage, Opened, Reach};
use crate::container::{Staging, shell_line};
use crate::env::Standing;
use crate::{console, env};

const OVERRIDE: &str = "compose.warplight.yaml";
/// Apart from the launcher's mounts, so that `profile -- docker compose run` works on top of these.
const ROOT: &str = "/.warplight-compose";

#[derive(clap::Args)]
pub struct Args {
    /// A Compose file, a .project/spec.yaml or a project's folder [default: this folder]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The services to profile [default: those with a GPU]
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    service: Vec<String>,
    /// Also grant the least that GPU counters need under this host's driver
    #[arg(long)]
    counters: bool,
    /// The services record into NAME.warplight [default: compose.warplight, beside the Compose file]
    #[arg(short, long, value_name = "NAME")]
    output: Option<OsString>,
    /// Only check, and write nothing
    #[arg(long)]
    check: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

/// What the command has to tell.
#[derive(Default)]
struct Outcome {
    findings: Vec<Finding>,
    written: Vec<PathBuf>,
    notes: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut project = Project::find(&args.file.clone().unwrap_or_default())?;
    let mut outcome = Outcome::default();
    // What was found is worth printing even if nothing could be written.
    let done = outcome.examine(&mut project, args);
    outcome.findings.sort_by_key(|finding| !finding.blocks);
    outcome.print(args.json, done.is_ok())?;
    done.map(|()| u8::from(outcome.findings.iter().any(|finding| finding.blocks)).into())
}

impl Outcome {
    fn examine(&mut self, project: &mut Project, args: &Args) -> Result<()> {
        self.findings.extend(checks::project_name(project));
        if let Some(spec) = project.spec.as_ref().filter(|_| project.files.is_empty()) {
            let (path, text) = (project.folder.join("compose.yaml"), write::from_spec(spec)?);
            if args.check {
                self.notes.push("there is no Compose file; without --check, one is written".into());
                return Ok(());
            }
            write::new_file(&path, &text)?;
            self.written.push(path.clone());
            project.files.push(File::read(path)?);
        }
        let compose = Compose::find();
        let resolved = compose.as_ref().map(|compose| compose.resolve(project));
        let services = project.services(resolved.as_ref().and_then(|resolved| resolved.as_ref().ok()));
        self.findings.extend(checks::services_block(project));
        if let Some(finding) = checks::misplaced(project) {
            self.findings.push(finding);
            return Ok(());
        }
        self.findings.extend(checks::volumes(project, &services));
        let name = project.merged("name");
        if name.text().contains(char::is_uppercase) && !name.text().contains('$') {
            let (name, valid) = (name.text(), valid_name(name.text()));
            self.notes.push(format!(
                "Compose reads `name: {name}` as {valid}; after `-p`, only lower case will do"
            ));
        }
        if let Some(Err(refusal)) = &resolved {
            self.notes.push(format!("the files were read as they stand, because Compose says: {refusal}"));
        }
        let (grant, why) =
            if args.counters { Grant::for_this_host() } else { (Grant::Nothing, String::new()) };
        self.findings
            .extend(services.iter().filter_map(|service| checks::privileges(service, grant.capability())));
        let is_complete = matches!(resolved, Some(Ok(_))) || !project.merged("include").exists();
        if !is_complete {
            self.notes
                .push("only Compose can follow `include`; or name the file that defines the service".into());
        }
        // A check need not choose among GPU services, nor know those that it cannot see.
        let needs_no_choice =
            args.check && args.service.is_empty() && (!is_complete || services.iter().any(Service::has_gpu));
        if services.is_empty() || needs_no_choice {
            return Ok(());
        }
        let choice = Choice::make(project, &services, &args.service, is_complete)?;
        self.findings.extend(choice.services.iter().filter_map(|service| checks::gpu(service)));
        if args.check {
            return Ok(());
        }
        if args.counters {
            self.notes.push(format!("for counters, the override adds {why}"));
            self.notes.extend(grant.capability().map(|_| {
                "a capability counts only for root in the container, and not under a rootless engine"
                    .to_owned()
            }));
        }
        self.write_override(project, &choice, &grant, &compose.unwrap_or_default(), args)
    }

    fn write_override(
        &mut self,
        project: &Project,
        choice: &Choice<'_>,
        grant: &Grant,
        compose: &Compose,
        args: &Args,
    ) -> Result<()> {
        let base = &project.files[0].path;
        let path = base.with_file_name(OVERRIDE);
        if project.files.iter().any(|file| file.path.ends_with(OVERRIDE)) {
            bail!("{OVERRIDE} is the override that this command writes; name the project's own file");
        }
        let file = write::check_override(&path)?;
        // The name goes through the patterns of `-o`.
        let beside = || base.with_file_name("compose").to_string_lossy().replace('%', "%%").into();
        let standing = Standing::create(&args.output.clone().unwrap_or_else(beside), false)?;
        let luggage = pack(&standing).context("cannot open the report to the containers")?;
        write::profiling_override(&file, &choice.services, &luggage, grant)?;

        let start = [&compose.words[..], &project.flags(), &["-f".into(), path.clone().into()]].concat();
        let lines = choice.commands().into_iter().map(|words| shell_line(&[&start[..], &words].concat()));
        self.notes.push(format!(
            "to record, and to read the report:\n    {}\n    warplight stats {}",
            lines.collect::<Vec<_>>().join("\n    "),
            console::shell_word(&standing.shown)
        ));
        self.written.push(path);
        Ok(())
    }

    fn print(&self, as_json: bool, complete: bool) -> Result<()> {
        let mut text = String::new();
        if as_json {
            let describe = |Finding { cause, blocks }: &Finding| json!({"id": cause.id, "evidence": cause.evidence, "fix": cause.fix, "blocks": blocks});
            let causes: Vec<_> = self.findings.iter().map(describe).collect();
            let written: Vec<_> = self.written.iter().map(|path| path.to_string_lossy()).collect();
            text = format!("{:#}\n", json!({"causes": causes, "written": written}));
        } else {
            for Finding { cause, blocks } in &self.findings {
                let level = if *blocks { "error" } else { "warning" };
                text += &for_terminal_lines(&format!("{level}: {}\n\n", console::described(cause)));
            }
            text += if self.findings.is_empty() && complete { "No problem was found.\n" } else { "" };
        }
        io::stdout().write_all(text.as_bytes())?;
        self.written.iter().for_each(|path| console::notice(format_args!("wrote {}", path.display())));
        self.notes.iter().for_each(console::notice);
        Ok(())
    }
}

/// What the services mount, in places that the engine's root can reach.
fn pack(standing: &Standing) -> io::Result<Luggage> {
    let mut staging = Staging::lasting(&standing.report, &Identity::of_this_process().id());
    if staging.must_stage(&standing.report) {
        staging.take_logs(&standing.report)?;
    }
    let variables = env::variables(&standing.settings(), &standing.library);
    let mut luggage = Luggage::pack(Some(ROOT), &variables, Reach::ThisHost);
    staging.copy_libraries(&mut luggage, |mount| staging.must_stage(&mount.source))?;
    Opened::open(&standing.report, &luggage)?;
    Ok(luggage)
}
