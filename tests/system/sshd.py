"""A real sshd on loopback, run by the test user, behind a relay that can cut or freeze its links.

It has a mount namespace of its own, so it shares no folder with the client: its files are under /mnt,
and its temporary folders are new.
"""

import contextlib
import functools
import pwd
import re
import shlex
import shutil
import socket
import subprocess
import threading
from pathlib import Path

from harness import ROOT, WARPLIGHT, Cuda, Report, environment, run, wait_until

TESTER = pwd.getpwnam("warplight-test")
STORE = f"warplight-remote-{TESTER.pw_uid}"
TEMPORARY = ["/tmp", "/var/tmp", "/dev/shm"]
WORK = ["workload", "repeat,3", "push,step", "kernel,saxpy,10,5000", "pop", "join", "sync"]
LOGIN = """#!/bin/sh
export HOME=/mnt/home PATH=/mnt/bin:/usr/bin:/bin LD_LIBRARY_PATH=/mnt/lib SHELL=/bin/sh
cd
. ./.login-script
exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"
"""


@functools.cache
def client():
    """Without its debugging tables, which would be most of every upload."""
    path = ROOT / "target/test-programs/client/bin/warplight"
    path.parent.mkdir(parents=True, exist_ok=True)
    run("strip", "-o", path, WARPLIGHT)
    return path


def assert_exact(report):
    assert report.counts("kernels") == {"saxpy": 30}, report.stderr
    assert report.counts("ranges") == {"step": 3}
    assert report.logs == []


def printed_fetch(stderr):
    (line,) = re.findall(r"^  warplight (fetch .*)$", stderr, re.MULTILINE)
    return shlex.split(line)


class Relay:
    """Forwards connections. A limit on bytes, in either direction, breaks the next one to reach it."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.target = self.listener.getsockname()[1], port
        self.links, self.frozen = [], set()
        self.carried = {"up": 0, "down": 0}
        self.limit, self.at_limit = {}, self.cut
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.target))
                self.links.append((near, far))
                self.carried = {"up": 0, "down": 0}
                for way in [(near, far, "up"), (far, near, "down")]:
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink, way):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and source not in self.frozen:
                sink.sendall(data)
                self.carried[way] += len(data)
                if self.carried[way] > self.limit.get(way, float("inf")):
                    self.limit = {}
                    self.at_limit()
        if source not in self.frozen:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def cut(self):
        for end in sum(self.links, ()):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """As when a laptop sleeps: nothing more passes, and neither end is told."""
        self.frozen.update(sum(self.links, ()))

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for end in [self.listener, *sum(self.links, ())]:
            end.close()


class Host:
    """`gpu` to the client, through the settings that WARPLIGHT_SSH names."""

    def __init__(self, folder):
        self.folder, self.home, cuda = folder, folder / "home", Cuda()
        for name in ["home", "bin", "lib"]:
            (folder / name).mkdir()
        shutil.copy(cuda.workload, folder / "bin")
        for library in [cuda.folder / "driver/libcuda.so.1", cuda.cupti]:
            shutil.copy(library, folder / "lib")
        for key in ["host-key", "key"]:
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        self.login("")
        self.script("login", LOGIN)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "sshd.conf").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey /mnt/host-key\nPidFile none\nStrictModes no\n"
            "AuthorizedKeysFile /mnt/key.pub\nUsePAM no\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\nForceCommand /mnt/login\n"
        )
        run("chown", "-R", f"{TESTER.pw_uid}:{TESTER.pw_gid}", folder)
        mounts = [f"mount --bind {folder} /mnt"] + [f"mount -t tmpfs t {it}" for it in TEMPORARY]
        # A change of user would clear the signal by which `--kill-child` ends the server.
        identity = f"--reuid {TESTER.pw_uid} --regid {TESTER.pw_gid} --clear-groups"
        become = f"setpriv {identity} --pdeathsig keep"
        serve = f"exec {become} /usr/sbin/sshd -D -f /mnt/sshd.conf -E /mnt/sshd.log"
        # With a PID namespace, whatever a test leaves running ends with it.
        private = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self.server = subprocess.Popen(
            [*private, "sh", "-ec", "; ".join([*mounts, serve])], cwd="/"
        )
        log = folder / "sshd.log"
        wait_until(lambda: log.exists() and "listening" in log.read_text())

        self.relay = Relay(port)
        self.known = folder / "known-hosts"
        self.known.write_text(f"gpu {(folder / 'host-key.pub').read_text()}")
        self.settings = folder / "ssh settings"
        self.settings.write_text(
            f"Host gpu\nHostName 127.0.0.1\nPort {self.relay.port}\n"
            f"Host *\nUser {TESTER.pw_name}\nHostKeyAlias gpu\nIdentityFile {folder}/key\n"
            f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {self.known}\nBatchMode yes\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        self.env = {"WARPLIGHT_SSH": shlex.join(["ssh", "-F", str(self.settings)])}

    def login(self, script):
        """What runs at each login, before the shell that it may name in SHELL."""
        (self.home / ".login-script").write_text(script + "\n")

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def mount(self, target, options):
        """Puts a new file system there."""
        inside = ["nsenter", f"--mount=/proc/{self.server.pid}/ns/mnt"]
        pids = f"--pid=/proc/{self.server.pid}/ns/pid_for_children"
        run(*inside, pids, "mount", "-t", "tmpfs", "-o", options, "t", target, cwd="/")

    def mount_cache(self, options):
        (self.home / ".cache").mkdir(exist_ok=True)
        self.mount("/mnt/home/.cache", options)

    def path(self, path):
        """A path of the host's, as the test can reach it."""
        return Path(f"/proc/{self.server.pid}/root{path}")

    def stored(self, pattern, root="/mnt/home/.cache"):
        return sorted(self.path(root).glob(f"{STORE}/{pattern}"))

    def warplight(self, *words, program=None, env=None, **options):
        options = ({} if "input" in options else {"stdin": subprocess.DEVNULL}) | options
        return run(*(program or [client()]), *words, env=self.env | (env or {}), **options)

    def profile(self, *words, **options):
        done = self.warplight("profile", "--remote", "gpu", "-o", "run", *words, **options)
        return Report("run", done)

    def start(self, *words, **options):
        return self.launch("profile", "--remote", "gpu", "-o", "run", *words, **options)

    def launch(self, *words, **options):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            [client(), *words],
            env=environment(self.env),
            text=True,
            start_new_session=True,
            **streams | options,
        )

    def close(self):
        self.relay.close()
        self.server.kill()
        self.server.wait()
