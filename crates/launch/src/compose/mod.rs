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
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use warplight_core::config::Config;
use warplight_core::{Identity, shell};

pub use self::checks::Finding;
use self::choice::Choice;
use self::grant::Grant;
use self::project::{File, Project, Service, valid_name};
use self::tool::Compose;
use crate::container::Staging;
use crate::container::mounts::{ContainerMounts, Reach, WritableByAll};
use crate::pattern;
use crate::standing::Standing;

const OVERRIDE: &str = "compose.warplight.yaml";
/// Apart from the launcher's mounts, so that `profile -- docker compose run` works on top of these.
const ROOT: &str = "/.warplight-compose";

/// What to check, and whether to write an override.
pub struct Request {
    /// A Compose file, a `.project/spec.yaml` or a project's folder.
    pub file: PathBuf,
    /// With none, those that have a GPU.
    pub services: Vec<String>,
    pub counters: bool,
    pub output: Option<OsString>,
    pub check_only: bool,
}

/// What there is to tell the user.
#[derive(Default)]
pub struct Outcome {
    /// Those that block a recording come first.
    pub findings: Vec<Finding>,
    pub written: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// What ended the work. What was found before it still counts.
    pub error: Option<anyhow::Error>,
}

pub fn examine(request: &Request) -> Result<Outcome> {
    let mut project = Project::find(&request.file)?;
    let mut outcome = Outcome::default();
    outcome.error = outcome.examine(&mut project, request).err();
    outcome.findings.sort_by_key(|finding| !finding.blocks);
    Ok(outcome)
}

impl Outcome {
    fn examine(&mut self, project: &mut Project, request: &Request) -> Result<()> {
        self.findings.extend(checks::project_name(project));
        if let Some(spec) = project.spec.as_ref()
            && project.files.is_empty()
        {
            let (path, text) = (project.folder.join("compose.yaml"), write::from_spec(spec)?);
            if request.check_only {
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
            if request.counters { Grant::for_this_host() } else { (Grant::Nothing, String::new()) };
        self.findings
            .extend(services.iter().filter_map(|service| checks::privileges(service, grant.capability())));
        let is_complete = matches!(resolved, Some(Ok(_))) || !project.merged("include").exists();
        if !is_complete {
            self.notes
                .push("only Compose can follow `include`; or name the file that defines the service".into());
        }
        // A check need not choose among GPU services, nor know those that it cannot see.
        let needs_no_choice = request.check_only
            && request.services.is_empty()
            && (!is_complete || services.iter().any(Service::has_gpu));
        if services.is_empty() || needs_no_choice {
            return Ok(());
        }
        let choice = Choice::make(project, &services, &request.services, is_complete)?;
        self.findings.extend(choice.services.iter().filter_map(|service| checks::gpu(service)));
        if request.check_only {
            return Ok(());
        }
        if request.counters {
            self.notes.push(format!("for counters, the override adds {why}"));
            self.notes.extend(grant.capability().map(|_| {
                "a capability counts only for root in the container, and not under a rootless engine"
                    .to_owned()
            }));
        }
        self.write_override(project, &choice, &grant, &compose.unwrap_or_default(), request)
    }

    fn write_override(
        &mut self,
        project: &Project,
        choice: &Choice<'_>,
        grant: &Grant,
        compose: &Compose,
        request: &Request,
    ) -> Result<()> {
        let base = &project.files[0].path;
        let path = base.with_file_name(OVERRIDE);
        if project.files.iter().any(|file| file.path.ends_with(OVERRIDE)) {
            bail!("{OVERRIDE} is the override that this command writes; name the project's own file");
        }
        let file = write::check_override(&path)?;
        // The name goes through the patterns of `-o`.
        let beside = || pattern::literal(base.with_file_name("compose"));
        let standing = Standing::create(&request.output.clone().unwrap_or_else(beside), false)?;
        let given = pack(&standing).context("cannot open the report to the containers")?;
        write::profiling_override(&file, &choice.services, &given, grant)?;

        let start = [&compose.words[..], &project.flags(), &["-f".into(), path.clone().into()]].concat();
        let lines =
            choice.commands().into_iter().map(|words| shell::command_line(&[&start[..], &words].concat()));
        self.notes.push(format!(
            "to record, and to read the report:\n    {}\n    warplight stats {}",
            lines.collect::<Vec<_>>().join("\n    "),
            shell::quote_path(&standing.shown)
        ));
        self.written.push(path);
        Ok(())
    }
}

/// What the services mount, in places that the engine's root can reach.
fn pack(standing: &Standing) -> Result<ContainerMounts> {
    let mut staging = Staging::lasting(&standing.report, &Identity::of_this_process().id());
    if staging.must_stage(&standing.report) {
        staging.take_logs(&standing.report)?;
    }
    let environment = standing.environment(Config::new(standing.report.clone()))?;
    let mut given = ContainerMounts::new(Some(ROOT), &environment, Reach::ThisHost);
    staging.copy_libraries(&mut given, |mount| staging.must_stage(&mount.source))?;
    WritableByAll::open(&standing.report, &given)?;
    Ok(given)
}
