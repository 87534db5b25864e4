"""Docker's own engine, with storage, a network and mounts of its own.

Commands run in its namespaces, where /run is empty and the only network is the loopback. The engine
listens on a socket, and on a port by which it looks like another machine: its host name is `far`.
There, the tester's `sudo` follows the rules that a test gives it.
"""

import contextlib
import os
import subprocess
from pathlib import Path

from harness import ROOT, run, wait_until
from testbed import User

PROGRAMS = ROOT / "target/system-tools/docker/usr"
PORT = 2375
FAR = "192.0.2.1"
BOOT = f"""
hostname far
ip link set lo up
ip address add {FAR}/32 dev lo
mount -t tmpfs tmpfs /run
mount -t overlay -o "lowerdir=$1/etc:/etc" overlay /etc
mount --bind "$1/sudoers.d" /etc/sudoers.d
mount -t tmpfs tmpfs /etc/docker
printf '127.0.0.1 localhost far %s\\n' "$2" >"$1/hosts"
mount --bind "$1/hosts" /etc/hosts
dockerd -H "unix://$1/d.sock" -H tcp://0.0.0.0:{PORT} --tls=false --group "$3" \\
    --data-root "$1/data" --exec-root "$1/exec" --pidfile "$1/d.pid" --storage-driver vfs \\
    --bridge none --iptables=false --ip-forward=false --ip-masq=false &
while :; do sleep 1000 & wait $!; done
"""


class Dockerd:
    def __init__(self, bed, group):
        self.bed, self.folder = bed, bed.folder / "dockerd"
        self.address = f"unix://{self.folder}/d.sock"
        for name in ["etc/docker", "sudoers.d"]:
            (self.folder / name).mkdir(parents=True)
        private = ["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        arguments = [self.folder, os.uname().nodename, group]
        path = f"{PROGRAMS}/sbin:{PROGRAMS}/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                ["unshare", *private, "sh", "-ec", BOOT, "sh", *map(str, arguments)],
                env={"PATH": path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(self._is_listening, 120)
        except BaseException:
            self.close()
            raise

    def _is_listening(self):
        log = (self.folder / "log").read_text()
        assert self.process.poll() is None and "failed to start daemon" not in log, log
        return "API listen on" in log

    def enter(self):
        """The start of a command that runs there."""
        pid = self.process.pid
        pids = f"--pid=/proc/{pid}/ns/pid_for_children"
        return ["nsenter", f"--target={pid}", "--net", "--mount", pids, "--"]

    def allow(self, *rules):
        """Replaces the rules for `sudo`, which keeps the way to this engine."""
        kept = 'Defaults env_keep += "DOCKER_HOST DOCKER_CONFIG"'
        path = f'Defaults secure_path = "{self.bed.bin}:/usr/bin:/bin"'
        file = self.folder / "sudoers.d/test"
        file.write_text("".join(f"{line}\n" for line in [kept, path, *rules]))
        file.chmod(0o440)

    @contextlib.contextmanager
    def squashed(self, folder, user):
        """Closes a folder to root, as an NFS server does: FUSE admits only the user who mounted it."""
        rights = "+sys_admin,+dac_override"
        identity = [f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"]
        identity += [f"--inh-caps={rights}", f"--ambient-caps={rights}"]
        options = ["--no-allow-other", "-o", "nonempty"]
        run(*self.enter(), "setpriv", *identity, "bindfs", *options, folder, folder)
        try:
            yield
        finally:
            run(*self.enter(), "umount", "--lazy", "--no-canonicalize", folder)

    def close(self):
        self.process.kill()
        self.process.wait(60)


class DockerUser(User):
    """A user whose `docker` talks to that engine."""

    client = "docker"

    def __init__(self, dockerd, entry):
        super().__init__(dockerd.bed, entry, f"docker-{entry.pw_name}")
        self.dockerd, self.identity = dockerd, {}
        self.env["DOCKER_HOST"] = dockerd.address

    def words(self, *command):
        identity = [f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        return [*self.dockerd.enter(), "setpriv", *identity, "env", "-C", Path.cwd(), *command]

    def run(self, *command, **options):
        return super().run(*self.words(*command), **options)

    def start(self, *command, **options):
        """The process is nsenter's, which passes on no signal: signal its group."""
        return super().start(*self.words(*command), **options)

    def serve(self):
        pass

    def remove_containers(self):
        if listed := self.run("docker", "ps", "--all", "--quiet").stdout.split():
            self.run("docker", "rm", "--force", *listed, status=None)
