//! Reading a container tool's command line, far enough to find its verb and its image.

use std::ffi::OsString;

use super::flags::{self, Flag, is_among, name_of};
use super::wrappers::{self, Wrapper};

/// Flags that take no value. Any other flag is taken to have one.
const ENGINE_SWITCHES: &str = "-D --debug --debug-full --experimental --insecure-registry --kube-hide-dupe \
    --noout -r --remote --syslog --tls --tlsverify --transient-store";
const COMPOSE_SWITCHES: &str =
    "--all-resources --compatibility --dry-run --no-ansi --skip-hostname-check --tls --tlsverify --verbose";
const RUN_SWITCHES: &str = "-d --detach -i --interactive -t --tty -T --no-tty --no-TTY -P --publish-all -q --quiet \
    --build --disable-content-trust --dry-run --env-host --help --http-proxy --init --no-deps --no-healthcheck \
    --no-hostname --no-hosts --oom-kill-disable --passwd --privileged --quiet-build --quiet-pull --read-only \
    --read-only-tmpfs --remove-orphans --replace --rm --rmi --rootfs --service-ports --sig-proxy --tls-verify \
    --unsetenv-all --use-aliases --use-api-socket --latest";
/// Apptainer and Enroot have more switches than flags with values, so these are the latter.
const APPTAINER_VALUED: &str = "-B --bind -H --home -o --overlay -S --scratch -s --shell -W --workdir --add-caps \
    --app --apply-cgroups --authfile --blkio-weight --blkio-weight-device --cdi-dirs --containlibs --cpu-shares \
    --cpus --cpuset-cpus --cpuset-mems --cwd --data --device --dmtcp-launch --dmtcp-restart --dns --docker-host \
    --docker-password --docker-username --drop-caps --env --env-file --fusemount --hostname --memory \
    --memory-reservation --memory-swap --mount --netns-path --network --network-args --no-mount --pem-path \
    --pids-limit --pwd --runscript-timeout --security --tmpdir --vm-cpu --vm-ip --vm-ram";
const ENROOT_VALUED: &str = "-c --conf -e --env -m --mount --rc";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// Docker, or Podman and nerdctl, which have the same flags.
    Engine,
    Compose,
    /// Also under its old name, Singularity.
    Apptainer,
    Enroot,
}

impl Tool {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "docker" | "podman" | "nerdctl" | "nvidia-docker" | "podman-remote" => Some(Self::Engine),
            "docker-compose" | "podman-compose" => Some(Self::Compose),
            "apptainer" | "singularity" => Some(Self::Apptainer),
            "enroot" => Some(Self::Enroot),
            _ => None,
        }
    }

    /// Whether its containers belong to an engine, and are not the command's own descendants.
    pub fn has_engine(self) -> bool {
        matches!(self, Self::Engine | Self::Compose)
    }
}

/// `WRAPPERS PROGRAM [FLAGS] [compose FLAGS] VERB [FLAGS] TARGET [COMMAND]`, as indices into `words`.
#[derive(Clone, Debug)]
pub struct Line {
    pub words: Vec<OsString>,
    pub wrappers: Vec<Wrapper>,
    pub tool: Tool,
    pub program: usize,
    /// The end of the engine's own flags.
    pub engine_end: usize,
    pub verb: usize,
    /// The image, service or container.
    pub target: usize,
    flags: Vec<Flag>,
}

impl Line {
    /// `None` unless this is a container tool with a verb.
    pub fn parse(words: &[OsString]) -> Option<Self> {
        let wrappers = wrappers::read(words);
        let program = wrappers::end(&wrappers);
        let mut tool = Tool::named(name_of(words.get(program)?))?;
        let mut at = program + 1;
        let mut flags = match tool {
            Tool::Engine => flags::read(words, &mut at, |flag| !is_among(ENGINE_SWITCHES, flag)),
            Tool::Apptainer => flags::read(words, &mut at, |flag| is_among("-c --config", flag)),
            Tool::Compose | Tool::Enroot => Vec::new(),
        };
        let engine_end = at;
        if tool == Tool::Engine && is_among("compose container", words.get(at)?.to_str()?) {
            tool = if words[at] == "compose" { Tool::Compose } else { tool };
            at += 1;
        }
        if tool == Tool::Compose {
            flags.extend(flags::read(words, &mut at, |flag| !is_among(COMPOSE_SWITCHES, flag)));
        }
        let verb = at;
        // Podman's `exec -l` is `--latest`, and its `run -l` is `--label`.
        let is_exec = words.get(verb)? == "exec";
        at += 1;
        flags.extend(flags::read(words, &mut at, |flag| match tool {
            Tool::Apptainer => is_among(APPTAINER_VALUED, flag),
            Tool::Enroot => is_among(ENROOT_VALUED, flag),
            _ => !(is_among(RUN_SWITCHES, flag) || is_exec && flag == "-l"),
        }));
        Some(Self { words: words.to_vec(), wrappers, tool, program, engine_end, verb, target: at, flags })
    }

    pub fn name(&self) -> &str {
        name_of(&self.words[self.program])
    }

    pub fn verb(&self) -> &str {
        self.words[self.verb].to_str().unwrap_or_default()
    }

    /// Whether it makes a new container, which can be given mounts.
    pub fn starts_container(&self) -> bool {
        let Some(target) = self.words.get(self.target) else { return false };
        match self.tool {
            Tool::Apptainer => {
                is_among("exec run shell", self.verb())
                    && !target.as_encoded_bytes().starts_with(b"instance://")
            }
            Tool::Enroot => self.verb() == "start",
            Tool::Engine | Tool::Compose => self.verb() == "run",
        }
    }

    /// Whether it has an engine run a command in a container that is there already.
    pub fn enters_container(&self) -> bool {
        self.tool.has_engine() && self.verb() == "exec" && self.target < self.words.len()
    }

    /// The user other than root as whom `sudo` or `doas` runs the tool.
    pub fn other_user(&self) -> Option<&str> {
        let user = self.wrappers.iter().rfind(|wrapper| wrapper.changes_user())?.value("-u --user")?;
        (!is_among("root 0 #0", user)).then_some(user)
    }

    /// Whether its mounts are made by someone who may be unable to enter the caller's folders.
    pub fn mounts_as_another_user(&self) -> bool {
        self.tool.has_engine() || self.wrappers.iter().any(Wrapper::changes_user)
    }

    /// The command with these flags straight after its verb.
    pub fn with_flags(&self, flags: &[OsString]) -> Vec<OsString> {
        [&self.words[..=self.verb], flags, &self.words[self.verb + 1..]].concat()
    }

    /// Whether one of these flags follows the verb.
    pub fn has(&self, names: &str) -> bool {
        self.named(names, false).any(|flag| flag.value.as_deref() != Some("false"))
    }

    /// The values of these flags, after the verb or before it.
    pub fn values(&self, names: &str, before_verb: bool) -> impl Iterator<Item = &str> {
        self.named(names, before_verb).filter_map(|flag| flag.value.as_deref())
    }

    pub fn named(&self, names: &str, before_verb: bool) -> impl Iterator<Item = &Flag> {
        let is_on_that_side = move |flag: &Flag| (flag.words.start < self.verb) == before_verb;
        self.flags.iter().filter(move |flag| is_on_that_side(flag) && is_among(names, &flag.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Line> {
        Line::parse(&text.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_image_is_found_whatever_flags_come_before_it() {
        for (text, tool) in [
            ("docker run IMAGE run", Tool::Engine),
            (
                "sudo -E /usr/bin/docker -H run --tls container run --rm -ite A=B -vx:y --gpus all IMAGE -d",
                Tool::Engine,
            ),
            ("podman --root=run run -d=false --name run -l a -- IMAGE", Tool::Engine),
            ("sudo -u docker nerdctl -n k8s.io --debug-full run --rm IMAGE", Tool::Engine),
            ("docker -c gpu compose -f run --dry-run -p x run -T --rm -w /a IMAGE x", Tool::Compose),
            ("docker-compose run --no-deps IMAGE", Tool::Compose),
            ("srun -N 2 singularity -s exec --nv -e -B a,b --env A=B IMAGE --bind", Tool::Apptainer),
            ("apptainer shell -s /bin/sh --tmpdir /a IMAGE", Tool::Apptainer),
            ("enroot start -r -m a:b --rc x --rw -e A IMAGE -d", Tool::Enroot),
        ] {
            let line = parse(text).unwrap();
            assert!(line.tool == tool && line.starts_container() && !line.has("-d"), "{text}");
            assert_eq!(line.words[line.target], "IMAGE", "{text}");
        }
    }

    #[test]
    fn other_commands_start_no_container() {
        for text in [
            "python docker run x",
            "srun -l python docker run x",
            "docker",
            "docker --debug",
            "docker compose -f",
        ] {
            assert!(parse(text).is_none(), "{text}");
        }
        for text in
            ["docker exec a run", "docker run --name", "docker compose up", "apptainer exec instance://a b"]
        {
            assert!(!parse(text).unwrap().starts_container(), "{text}");
        }
    }
}
