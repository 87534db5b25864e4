//! Commands whose workload cannot be given the recorder from here, and what to type in their place.

use std::ffi::OsString;

use warplight_core::shell;

use super::flags::{is_among, name_of};
use super::line::{Line, Tool};
use super::wrappers;

/// Programs, the verbs that hand work away (none: any use), and the advice.
const CLIENTS: [(&str, &str, &str); 5] = [
    (
        "kubectl oc",
        "exec run apply create",
        "copy warplight into the pod, and run it there:\n\
         kubectl cp {warplight} POD:/tmp/warplight\n\
         kubectl exec POD -- /tmp/warplight profile -o /tmp/run -- CMD\n\
         kubectl cp POD:/tmp/run.warplight run.warplight\n\
         or give the pod the variables of `warplight env --format kubernetes`",
    ),
    (
        "sbatch qsub bsub",
        "",
        "the job starts after this command has ended. Submit it without warplight, and in its script write:\n\
         {warplight} profile -o run -- CMD",
    ),
    (
        "ssh",
        "",
        "copy warplight to that machine, and run it there:\n\
         scp {warplight} HOST:warplight\n\
         ssh HOST ./warplight profile -o run -- CMD\n\
         scp -r HOST:run.warplight .",
    ),
    (
        "ray",
        "job submit exec",
        "Ray's workers are the cluster's children. With a folder that all nodes share, give them the variables:\n\
         ray job submit --runtime-env-json \"{\\\"env_vars\\\": $(warplight env -o FOLDER/run --format json)}\" -- CMD",
    ),
    (
        "systemctl systemd-run",
        "",
        "a unit is systemd's child. Paste what this prints into `systemctl edit UNIT`, and restart it:\n\
         warplight env -o FOLDER/run --format systemd",
    ),
];

/// What to do in place of `command`, if it is a client that warplight cannot reach through.
pub fn advice(command: &[OsString], line: Option<&Line>) -> Option<String> {
    let warplight = shell::quote_path(&std::env::current_exe().unwrap_or("warplight".into()));
    let program = wrappers::end(&wrappers::read(command));
    let name = name_of(command.get(program)?);
    let uses = |verbs: &str| verbs.is_empty() || command.iter().any(|word| is_among(verbs, name_of(word)));
    let known = CLIENTS.iter().find(|(names, verbs, _)| is_among(names, name) && uses(verbs));
    let (client, advice) = match (line, known) {
        (Some(line), _) => (format!("{name} {}", line.verb()), for_container(line, &warplight)?),
        (None, Some((.., advice))) => (name.to_owned(), advice.replace("{warplight}", &warplight)),
        (None, None) => {
            let tool = named_tool(command)?;
            let advice =
                format!("for the container to record, put `warplight profile --` directly before `{tool}`");
            (name.to_owned(), advice)
        }
    };
    Some(format!("cannot record through `{client}`; {}", advice.replace('\n', "\n    ")))
}

/// A container tool that is named along with a verb, in a shell's script or among a program's arguments.
fn named_tool(command: &[OsString]) -> Option<String> {
    let text = command.join(" ".as_ref());
    let text = text.to_string_lossy();
    let words: Vec<&str> = text.split(|c: char| c.is_whitespace() || ";&|()`'\"=".contains(c)).collect();
    words.iter().enumerate().find_map(|(at, word)| {
        let name = word.rsplit('/').next()?;
        let signs = match Tool::named(name) {
            Some(_) => "run exec shell start up",
            None if name == "srun" => "--container-image --container-name",
            None => return None,
        };
        words[at..].iter().any(|later| is_among(signs, later)).then(|| name.to_owned())
    })
}

fn for_container(line: &Line, warplight: &str) -> Option<String> {
    let (words, verb) = (&line.words, line.verb());
    let client = shell::command_line(&words[..line.verb]);
    Some(match (line.tool, words.get(line.target)) {
        _ if line.wrappers.iter().any(|wrapper| wrapper.starts_ranks()) => {
            format!(
                "put `warplight profile --` directly before `{}`, so that each rank has its own",
                line.name()
            )
        }
        (Tool::Engine | Tool::Compose, Some(target)) if verb == "exec" => {
            let (exec, target) = (
                shell::command_line(&words[..=line.target]),
                shell::command_line(std::slice::from_ref(target)),
            );
            format!(
                "a session cannot reach into a running container. Copy warplight in, and start the session there:\n\
                 {client} cp {warplight} {target}:/tmp/warplight\n\
                 {exec} /tmp/warplight launch -- CMD"
            )
        }
        (Tool::Enroot, _) if is_among("exec batch", verb) => {
            format!("start the container with:\nwarplight profile -- {client} start FLAGS NAME CMD")
        }
        (Tool::Apptainer, _) if verb == "instance" => {
            format!(
                "run the command in a container of its own:\nwarplight profile -- {client} exec FLAGS IMAGE CMD"
            )
        }
        (Tool::Engine, _) if is_among("start restart attach create", verb) => {
            format!("start a new container:\nwarplight profile -- {client} run FLAGS IMAGE CMD")
        }
        (Tool::Compose, _) if is_among("up start restart", verb) => format!(
            "run one service, or write an override with which `up` records:\n\
             warplight profile -- {client} run --rm SERVICE\n\
             warplight compose"
        ),
        (Tool::Apptainer, Some(_)) if is_among("exec run shell", verb) => {
            format!(
                "an instance takes no new mounts. Run warplight inside it:\n\
                     {} {warplight} profile -- CMD",
                shell::command_line(&words[..=line.target])
            )
        }
        _ => return None,
    })
}
