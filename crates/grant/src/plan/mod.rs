//! `plan`: the route for this host, as a shell script that an administrator can read and then run.
//! Printing it changes nothing.
#![forbid(unsafe_code)]

mod texts;

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::accounts::{User, group_id};
use crate::driver::{self, Driver, Route};
use crate::error::{Context, Result, one_line, refuse};
use crate::node::Node;
use crate::policy::{DEFAULT_PATH, Perfmon, Policy};
use crate::tools;

const GRANT: &str = "/usr/local/bin/warplight-grant";
const HELPER: &str = "/usr/local/bin/warplight-perfmon";
const HOOKS: &str = "/etc/warplight";
const UNIT: &str = "/etc/systemd/system/warplight-grant";

struct Plan {
    route: Route,
    path: PathBuf,
    /// `None` if there is no file yet.
    policy: Option<Result<Policy>>,
    script: String,
}

pub fn print(policy: &Path, chosen: Option<Route>) -> Result<()> {
    let driver = Driver::loaded();
    let Some(route) = chosen.or(driver.as_ref().map(Driver::route)) else {
        refuse!(
            "no NVIDIA driver is loaded here; run this on a GPU node, or choose with --route: node for driver \
             610 and later, perfmon for 565 to 595, reload for older ones"
        )
    };
    let path = std::path::absolute(policy).cannot("find", policy)?;
    if path.to_str().is_none_or(|text| text.contains(|c: char| !is_plain(c))) {
        refuse!("the policy's path goes into scripts and a unit, so keep it to letters, digits and /._-");
    }
    if route == Route::Perfmon && path != Path::new(DEFAULT_PATH) {
        refuse!("warplight-perfmon reads only {DEFAULT_PATH}, so this route cannot use --policy");
    }
    let policy = path.exists().then(|| Policy::load(&path));
    let mut plan = Plan { route, path, policy, script: "#!/bin/sh\n".into() };
    plan.describe(driver.as_ref());
    plan.script += texts::OPENING;
    plan.programs()?;
    plan.policy();
    plan.timer();
    plan.slurm();
    let _ = io::stdout().write_all(plan.script.as_bytes());
    Ok(())
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "/._-".contains(c)
}

fn quoted(word: &str) -> String {
    if word.chars().all(is_plain) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

impl Plan {
    fn comment(&mut self, text: &str) {
        for line in text.split('\n') {
            self.script += format!("# {}", one_line(line)).trim_end();
            self.script += "\n";
        }
    }

    fn section(&mut self, text: &str) {
        self.script += "\n";
        self.comment(text);
    }

    fn file(&mut self, path: &str, mode: &str, text: &str) {
        self.script += &format!("put {mode} {path} <<'EOF'\n{text}EOF\n");
    }

    fn settings(&self) -> Policy {
        self.policy.iter().flatten().next().cloned().unwrap_or_default()
    }

    /// How the unit and the hooks call us.
    fn command(&self) -> String {
        match self.path.display().to_string() {
            path if path == DEFAULT_PATH => GRANT.to_owned(),
            path => format!("{GRANT} --policy {path}"),
        }
    }

    fn describe(&mut self, driver: Option<&Driver>) {
        let host = driver.map_or("no driver is loaded".into(), |driver| format!("driver {}", driver.version));
        self.comment(&format!("Route: {} ({host})\n", self.route.name()));
        self.comment(texts::about(self.route));
        for note in self.notes(driver) {
            self.comment(&format!("\nNote: {}.", one_line(note)));
        }
        self.comment("\nNothing has been changed. Read this, save it and run it as root, on each GPU node.");
    }

    fn notes(&self, driver: Option<&Driver>) -> Vec<String> {
        let mut notes = Vec::new();
        if driver::is_restricted() == Some(false) {
            notes.push(texts::UNRESTRICTED.to_owned());
        }
        let has_node = driver.map(|driver| driver.route() == Route::Node);
        match (self.route, has_node) {
            (Route::Node, Some(true)) => notes.extend(Node::find().err().map(|error| error.to_string())),
            (Route::Node, Some(false)) => notes.push("this route needs driver 610 or later".into()),
            (_, Some(true)) => notes.push("this driver has the node route, which exposes far less".into()),
            _ => notes.extend(driver.and_then(Driver::why_no_perfmon)),
        }
        let needed: &[&str] = match self.route {
            Route::Node => &["nvidia-modprobe"],
            Route::Perfmon => &["setcap"],
            Route::Reload => &["modprobe", "nvidia-modprobe"],
        };
        let slurm = self.settings().squeue.is_none().then_some(&"squeue");
        let missing = needed.iter().chain(slurm).filter_map(|name| Some((name, tools::find(name).err()?)));
        notes.extend(missing.map(|(&name, error)| match name {
            "squeue" => format!("{error}; under Slurm, name it with the policy's `squeue` key"),
            _ => error.to_string(),
        }));
        match self.route {
            _ if !driver::has_mig_instances() => {}
            Route::Perfmon => {
                notes.push("under MIG, CAP_PERFMON is not enough to profile a whole GPU".into())
            }
            Route::Reload => {
                notes.push("this node has MIG instances, so every reload will be refused".into())
            }
            Route::Node => {}
        }
        if self.route == Route::Node && Path::new(HELPER).exists() {
            notes.push(format!("this route has no use for {HELPER}; remove it"));
        }
        notes
    }

    fn programs(&mut self) -> Result<()> {
        let own = env::current_exe().cannot("find", "this program")?;
        let install = |source: &Path, group: &str, mode: &str, target: &str| match source.to_string_lossy() {
            source if source == target => format!("chown root:{group} {target}\nchmod {mode} {target}\n"),
            source => format!("install -o root -g {group} -m {mode} {} {target}\n", quoted(&source)),
        };
        self.section("The program. It has no capability and is not setuid.");
        self.script += &install(&own, "root", "0755", GRANT);
        if self.route == Route::Perfmon {
            let Policy { users, groups, .. } = self.settings();
            let (group, mode) = match (&users[..], &groups[..]) {
                ([], [only]) => (quoted(only.as_str()), "0750"),
                _ => ("root".into(), "0755"),
            };
            self.section("The helper. It refuses everyone until the policy turns `perfmon` on.");
            self.script += &install(&own.with_file_name("warplight-perfmon"), &group, mode, HELPER);
            self.script += &format!("setcap cap_perfmon=p {HELPER}\n");
        }
        Ok(())
    }

    fn policy(&mut self) {
        let path = self.path.display().to_string();
        let verdict = match &self.policy {
            None => {
                self.section("The policy. It grants nothing until you fill it in.");
                self.script += &format!("[ -e {path} ] || ");
                return self.file(&path, "0644", &texts::policy(self.route));
            }
            Some(Err(error)) => one_line(format_args!("Mend this first: {error}.")),
            Some(Ok(policy)) => format!("The policy {path} is in place.{}", gaps(policy, self.route)),
        };
        self.section(&verdict);
    }

    fn timer(&mut self) {
        self.section("The timer, which ends expired grants and repairs the rest. Without it, a lease outlasts its time.");
        let service = texts::SERVICE.replace("COMMAND", &self.command());
        self.file(&format!("{UNIT}.service"), "0644", &service);
        self.file(&format!("{UNIT}.timer"), "0644", texts::TIMER);
        self.script += "systemctl daemon-reload\nsystemctl enable --now warplight-grant.timer\n";
    }

    fn slurm(&mut self) {
        self.section("Slurm's hooks. They do nothing until slurm.conf names them.");
        let hooks = [
            ("prolog", format!("{} prolog\nexit 0", self.command())),
            ("epilog", format!("exec {GRANT} epilog")),
        ];
        for (name, body) in hooks {
            let text = format!("#!/bin/sh\n[ -x {GRANT} ] || exit 0\n{body}\n");
            self.file(&format!("{HOOKS}/slurm-{name}"), "0755", &text);
        }
        let feature = self.settings().slurm_constraint;
        self.section(&texts::SLURM.replace("HOOKS", HOOKS).replace("FEATURE", feature.as_str()));
    }
}

/// What keeps a valid policy from granting anything by this route, a line each.
fn gaps(policy: &Policy, route: Route) -> String {
    let mut gaps = Vec::new();
    if policy.users.is_empty() && policy.groups.is_empty() {
        gaps.push("It lists no user and no group.".to_owned());
    }
    for name in &policy.users {
        match User::named(name) {
            Ok(user) if user.name == name.as_str() => {}
            Ok(user) => gaps.push(format!("It lists the user {name}, who must be spelled {}.", user.name)),
            Err(_) => gaps.push(format!("It lists the user {name}, who is unknown here.")),
        }
    }
    let unknown = policy.groups.iter().filter(|name| !matches!(group_id(name), Ok(Some(_))));
    gaps.extend(unknown.map(|name| format!("It lists the group {name}, which is unknown here.")));
    match route {
        Route::Perfmon if policy.perfmon == Perfmon::Off => {
            gaps.push("To opt in, add `perfmon = \"leased\"` or `perfmon = \"members\"`.".into());
        }
        Route::Reload if !policy.reload_module => gaps.push("To opt in, add `reload_module = true`.".into()),
        _ => {}
    }
    gaps.iter().map(|gap| format!("\n{gap}")).collect()
}
