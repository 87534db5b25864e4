//! Programs that run the rest of their command line, such as `sudo`, `timeout` and `srun`.

use std::ffi::OsString;
use std::ops::Range;

use super::flags::{self, Flag, is_among, name_of};

/// Names, the flags that take a value, and how many words come between the flags and the command.
const ON_THIS_HOST: [(&str, &str, usize); 11] = [
    (
        "sudo",
        "-C --close-from -D --chdir -g --group --host -p --prompt -R --chroot -r --role -T --command-timeout \
         -t --type -U --other-user -u --user",
        0,
    ),
    ("doas", "-a -C -u", 0),
    ("env", "-u --unset -C --chdir -S --split-string", 0),
    ("time", "-f --format -o --output", 0),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c --class -n --classdata", 0),
    ("stdbuf", "-i --input -o --output -e --error", 0),
    ("nohup setsid", "", 0),
    ("timeout", "-k --kill-after -s --signal", 1),
    ("taskset chrt", "", 1),
    (
        "numactl",
        "-i --interleave -m --membind -N --cpunodebind -C --physcpubind -p --preferred -P --preferred-many",
        0,
    ),
];

/// The flags of `srun` and `salloc` that take no value, or take one only in the same word.
const SLURM_SWITCHES: &str = "-E -H -I -K -O -Q -X -Z -k -l -s -u -v --bcast --bell --compress --contiguous \
    --disable-status --exact --exclusive --external-launcher --get-user-env --hold --immediate --interactive \
    --kill-command --kill-on-bad-exit --label --multi-prog --nice --no-allocate --no-bell --no-kill --overcommit \
    --overlap --oversubscribe --preserve-env --propagate --pty --quiet --quit-on-interrupt --reboot --resv-ports \
    --send-libs --spread-job --stepmgr --test-only --unbuffered --use-min-nodes --verbose --wait-for-children \
    --whole --x11 --container-entrypoint --container-entrypoint-log --container-mount-home --container-readonly \
    --container-remap-root --container-writable --no-container-entrypoint --no-container-mount-home \
    --no-container-remap-root";

const MPI_LAUNCHERS: &str = "mpirun mpiexec orterun prterun";
/// MPI's launchers write any flag with one dash or two. Those in neither list take one value.
const MPI_SWITCHES: &str = "allow-run-as-root display-allocation display-map envall envnone genvall genvnone l \
    merge-stderr-to-stdout nolocal nooversubscribe oversubscribe pernode prepend-rank print-rank-map q quiet \
    report-bindings tag-output timestamp-output use-hwthread-cpus v verbose";
const MPI_PAIRS: &str = "mca gmca omca pmixmca gpmixmca prtemca env genv";

#[derive(Clone, Debug)]
pub struct Wrapper {
    pub name: String,
    pub words: Range<usize>,
    pub flags: Vec<Flag>,
    /// The `NAME=value` words of `env` and `sudo`.
    pub variables: Vec<(String, String)>,
}

impl Wrapper {
    /// Whether it runs its command once for each rank of a job, on any node.
    pub fn starts_ranks(&self) -> bool {
        self.name == "srun" || is_among(MPI_LAUNCHERS, &self.name)
    }

    pub fn changes_user(&self) -> bool {
        is_among("sudo doas", &self.name)
    }

    /// The last of these flags.
    pub fn flag(&self, names: &str) -> Option<&Flag> {
        self.flags.iter().rfind(|flag| is_among(names, &flag.name))
    }

    pub fn value(&self, names: &str) -> Option<&str> {
        self.flag(names)?.value.as_deref()
    }
}

/// The wrappers that a command starts with, outermost first.
pub fn read(words: &[OsString]) -> Vec<Wrapper> {
    let mut wrappers: Vec<Wrapper> = Vec::new();
    while let Some(wrapper) = read_one(words, end(&wrappers)) {
        wrappers.push(wrapper);
    }
    wrappers
}

/// Whether a command starts all the ranks of a job.
pub fn starts_ranks(words: &[OsString]) -> bool {
    read(words).iter().any(Wrapper::starts_ranks)
}

/// Where the wrapped command starts.
pub fn end(wrappers: &[Wrapper]) -> usize {
    wrappers.last().map_or(0, |wrapper| wrapper.words.end)
}

/// A variable as the wrappers set it, or else as this process has it.
pub fn variable(wrappers: &[Wrapper], name: &str) -> Option<String> {
    let given = wrappers.iter().flat_map(|wrapper| &wrapper.variables).rfind(|(known, _)| known == name);
    let value = given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok());
    value.filter(|value| !value.is_empty())
}

fn read_one(words: &[OsString], start: usize) -> Option<Wrapper> {
    let program = name_of(words.get(start)?);
    // Distributions install `mpirun.openmpi` and `mpiexec.hydra`.
    let mpi = program.split('.').next().filter(|name| is_among(MPI_LAUNCHERS, name));
    let name = mpi.unwrap_or(program);
    let mut at = start + 1;
    let mut flags = Vec::new();
    if mpi.is_some() {
        at = skip_mpi_flags(words, at);
    } else if is_among("srun salloc", name) {
        // The digit of `-K1` is that switch's value.
        let is_switch = |flag: &str| is_among(SLURM_SWITCHES, flag) || flag[1..].parse::<u8>().is_ok();
        // A site's plugins add switches of their own.
        let precedes_flag = |flag: &str| {
            let mut pairs = words[start..].windows(2);
            let first = pairs.find(|pair| pair[0] == flag);
            first.is_some_and(|pair| pair[1].as_encoded_bytes().starts_with(b"--"))
        };
        flags = flags::read(words, &mut at, |flag| !is_switch(flag) && !precedes_flag(flag));
    } else {
        let (_, valued, operands) = ON_THIS_HOST.iter().find(|(names, ..)| is_among(names, name))?;
        flags = flags::read(words, &mut at, |flag| is_among(valued, flag));
        at += operands;
    }
    let mut variables = Vec::new();
    while let Some((key, value)) = words.get(at).and_then(|word| word.to_str()?.split_once('='))
        && is_among("env sudo", name)
    {
        variables.push((key.to_owned(), value.to_owned()));
        at += 1;
    }
    Some(Wrapper { name: name.to_owned(), words: start..at.min(words.len()), flags, variables })
}

fn skip_mpi_flags(words: &[OsString], mut at: usize) -> usize {
    let is_flag = |at: usize| words.get(at).is_some_and(|word| word.as_encoded_bytes().starts_with(b"-"));
    while is_flag(at) {
        let word = words[at].to_string_lossy();
        let name = word.trim_start_matches('-');
        // Hydra also takes `-env NAME=value`.
        let is_assignment = words.get(at + 1).is_some_and(|next| next.as_encoded_bytes().contains(&b'='));
        at += if name.is_empty() || name.contains('=') || is_among(MPI_SWITCHES, name) || is_flag(at + 1) {
            1
        } else if is_among(MPI_PAIRS, name) && !is_assignment {
            3
        } else {
            2
        };
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_is_found_behind_any_wrappers() {
        for text in [
            "CMD",
            "sudo -Eu docker A=b nohup nice -10 timeout -s KILL 5 CMD",
            "env -i -u A B=c stdbuf -oL taskset -c 0-3 numactl --membind 0 -l CMD",
            "salloc -N2 srun -J docker -K1 -lu --exclusive --mpi=pmix --gres gpu:8 --no-container-mount-home CMD",
            "srun --site-switch --container-image image CMD",
            "mpirun.openmpi --oversubscribe --mca a b -x A -np 4 --report-bindings CMD",
            "mpiexec -genv A b -env C=d -unknown -n 2 sudo CMD",
        ] {
            let words: Vec<OsString> = format!("{text} -n x").split(' ').map(Into::into).collect();
            assert_eq!(words[end(&read(&words))], "CMD", "{text}");
        }
    }
}
