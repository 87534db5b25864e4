"""A real Slurm cluster of two nodes, n1 and n2, with its own munge, settings and network.

    with Cluster(settings=["PrologFlags=Alloc"]) as cluster:
        cluster.run("srun", "-N2", "hostname", user=TESTER)

Slurm listens on every address, so the cluster has a network namespace of its own: its ports are
always free, and any number of clusters can run at once. Each node also has its own host name and
mounts. Files are shared with the machine, as on a cluster's shared file system. Everything runs in
one PID namespace, and ends when its first process is killed.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import environment, run, wait_until

NODES = ("n1", "n2")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
HOSTS = "127.0.0.1 localhost head\n127.0.0.2 n1\n127.0.0.3 n2\n"
SETTINGS = """\
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=0
NodeName=n1 NodeAddr=127.0.0.2 Port=6821 CPUs=8 {node}
NodeName=n2 NodeAddr=127.0.0.3 Port=6822 CPUs=8 {node}
PartitionName=main Nodes=ALL Default=YES State=UP
"""
# The C library resolves no name unless there is an address besides 127.0.0.1.
HEAD = """
hostname head
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount --bind "$1/hosts" /etc/hosts
touch "$1/ready"
while :; do sleep 1000 & wait; done
"""


class Cluster:
    """`settings` are more lines for slurm.conf, and `node` more words for each node's line.
    `boot` is a shell script that each node runs before its slurmd, in its private mounts, with the
    node's name as $1."""

    def __init__(self, settings=(), node="", boot=""):
        # pytest's own folders are closed to other users, and too long for a socket's name.
        self.folder = Path(tempfile.mkdtemp(prefix="wl-slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        lines = SETTINGS.format(folder=self.folder, node=node) + "".join(f"{s}\n" for s in settings)
        self.conf.write_text(lines)
        self.env = {name: None for name in os.environ} | {"PATH": PATH, "SLURM_CONF": self.conf}
        self._boot, self._hosts, self._daemons = boot, {}, []

    def __enter__(self):
        try:
            self._start()
        except BaseException as error:
            logs = self.logs()
            self.close()
            raise RuntimeError(f"Slurm did not start:\n{logs}") from error
        return self

    def __exit__(self, *_):
        self.close()

    def words(self, *command, user=None, on="head"):
        """A command line that runs `command` on a host of the cluster, as a `pwd` entry or root."""
        identity = []
        if user:
            identity = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"]
            identity += ["--init-groups", "--"]
        return [*self._enter(on), "--", "env", "-C", os.getcwd(), *identity, *command]

    def run(self, *command, user=None, on="head", env=None, **options):
        """Like `harness.run`, in the current folder, which the user must be able to enter."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return run(*self.words(*command, user=user, on=on), env=self.env | (env or {}), **options)

    def start(self, *command, user=None, on="head", env=None, **options):
        """The process is nsenter's, which passes on no signal: stop a job with `scancel`."""
        return self._spawn(self.words(*command, user=user, on=on), env, **options)

    def states(self):
        """Each node's state, such as "idle" or "drained"."""
        listed = self.run("sinfo", "-h", "-N", "-o", "%N %T", status=None).stdout
        return dict(line.split() for line in listed.splitlines())

    def wait_until_idle(self):
        """Returns once every job has ended and its epilog has run."""
        wait_until(lambda: self.states() == dict.fromkeys(NODES, "idle"), 120)

    def logs(self):
        logs = sorted(self.folder.glob("*.log"))
        return "".join(f"== {log.name}\n{log.read_text(errors='replace')}" for log in logs)

    def close(self):
        # The first is `unshare --kill-child`, whose death ends the whole PID namespace.
        for daemon in self._daemons[:1]:
            daemon.kill()
        for daemon in self._daemons:
            daemon.wait(60)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self):
        folder = self.folder
        (folder / "hosts").write_text(HOSTS)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        private = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._daemon("head", "unshare", *private, "sh", "-ec", HEAD, "sh", folder)
        self._wait_for((folder / "ready").exists)
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munge = [f"--{flag}={folder}/munge.{ending}" for flag, ending in files.items()]
        self._daemon("munged", *self._enter("head"), "munged", "--foreground", "--force", *munge)
        self._wait_for((folder / "munge.pid").exists)
        self._daemon("slurmctld", *self._enter("head"), "slurmctld", "-D")
        script = f'hostname "$1"\n{self._boot}\nexec slurmd -D -N "$1"'
        for node in NODES:
            (folder / f"tmp-{node}").mkdir()
            own = ["unshare", "--uts", "--mount", "--fork", "sh", "-ec", script, "sh", node]
            self._daemon(node, *self._enter("head"), "--no-fork", *own)
        self._wait_for(lambda: self.states() == dict.fromkeys(NODES, "idle"))

    def _enter(self, host):
        pid = self._hosts[host].pid
        pids = f"--pid=/proc/{pid}/ns/pid_for_children"
        return ["nsenter", f"--target={pid}", "--net", "--uts", "--mount", pids]

    def _spawn(self, words, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "text": True, "start_new_session": True} | options
        env = environment(self.env | (env or {}))
        return subprocess.Popen([str(word) for word in words], env=env, **options)

    def _daemon(self, name, *words):
        with open(self.folder / f"{name}.log", "w") as log:
            self._hosts[name] = self._spawn(words, stdout=log, stderr=log, cwd="/")
        self._daemons.append(self._hosts[name])

    def _wait_for(self, condition):
        def holds():
            assert all(daemon.poll() is None for daemon in self._daemons), "a daemon has died"
            return condition()

        wait_until(holds, 120)
