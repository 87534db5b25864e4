"""Real container tools, with storage, settings and images of their own in one temporary folder."""

import os
import pwd
import re
import shutil
import signal
import subprocess
from pathlib import Path

from harness import ROOT, WARPLIGHT, Cuda, Report, built, environment, run, wait_until

CONDA = ROOT / "target/system-tools/conda"
TESTER = pwd.getpwnam("warplight-test")
OPS = ["repeat,3", "push,step", "kernel,saxpy,10,5000", "pop", "join", "memcpy,h2d,64,2", "sync"]
WORK = ["/bin/workload", *OPS]
# A capture range, and ops that launch 7 kernels inside it.
WINDOW = ["-c", "nvtx", "-p", "hot", "--capture-range-end", "stop"]
HOT = [
    "kernel,before,5,10",
    "push,hot",
    "kernel,inside,7,10",
    "sync",
    "pop",
    "kernel,after,5,10",
    "sync",
]
APPLETS = "cat chmod dd env grep head ls mkdir rm sh sleep tr true wc"


def assert_exact(report, owner):
    """The report holds exactly what OPS does, as Parquet, and all of it is the owner's alone."""
    assert report.counts("kernels") == {"saxpy": 30}, report.stderr
    assert report.counts("ranges") == {"step": 3}
    assert len(report.rows("memcpys")) == 2
    assert report.logs == []
    for path in [report.folder, *report.folder.rglob("*")]:
        assert path.stat().st_uid == owner.uid, path
        assert path.stat().st_mode & 0o002 == 0, path


def put(root, source, target=None):
    path = root / str(target or source).lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)


def make_images(folder):
    """A root file system for each image, by name."""
    cuda = Cuda()
    roots = {
        name: folder / name for name in ["cuda", "no-cupti", "glibc-2.17", "no-libgcc", "musl"]
    }
    for root in roots.values():
        put(root, shutil.which("busybox"), "bin/busybox")
        for applet in APPLETS.split():
            (root / "bin" / applet).symlink_to("busybox")
        for name in ["etc", "tmp", "proc", "sys", "dev", "var/tmp"]:
            (root / name).mkdir(parents=True)
        for name in ["tmp", "var/tmp"]:
            (root / name).chmod(0o1777)
        (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")

    needed = re.findall(r"(/\S+) \(0x", run("ldd", cuda.workload, WARPLIGHT).stdout)
    libc = next(Path(path) for path in needed if path.endswith("/libc.so.6"))
    needed += [libc.with_name("libdl.so.2"), libc.with_name("libpthread.so.0")]
    for name in ["cuda", "no-cupti"]:
        for path in needed:
            put(roots[name], path)
        put(roots[name], cuda.workload, "bin/workload")
        put(roots[name], cuda.folder / "driver/libcuda.so.1", "usr/lib/libcuda.so.1")
    put(roots["cuda"], cuda.cupti, f"usr/lib/{cuda.cupti.name}")

    (sysroot,) = CONDA.glob("*-conda-linux-gnu/sysroot")
    old_flags = [f"--sysroot={sysroot}", f"-B{sysroot}/usr/lib64", f"-L{sysroot}/usr/lib64"]
    for name in ["glibc-2.17", "no-libgcc"]:
        for part in ["ld-linux*", "libc.so.6", "libdl.so.2", "libpthread.so.0"]:
            (library,) = sysroot.glob(f"lib64/{part}")
            put(roots[name], library, f"lib64/{library.name}")
        (roots[name] / "lib").symlink_to("lib64")
        put(roots[name], built("old_glibc.c", *old_flags), "bin/ranges")
    put(roots["glibc-2.17"], CONDA / "lib/libgcc_s.so.1", "lib64/libgcc_s.so.1")
    put(roots["musl"], next(Path("/lib").glob("ld-musl-*.so.1")))
    return roots


class Bed:
    """What every user needs, copied out of a checkout that they may be unable to read."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "conda/bin"
        shutil.copytree(CONDA, folder / "conda", symlinks=True, ignore=self._unused)
        self.warplight = Path(shutil.copy(WARPLIGHT, self.bin / "warplight"))
        self.cupti = (
            Path(shutil.copytree(Cuda().cupti.parent, folder / "cupti")) / Cuda().cupti.name
        )
        self.images = make_images(folder / "images")
        run("chmod", "-R", "a+rX", folder)

    @staticmethod
    def _unused(_folder, names):
        return [name for name in names if name in ("sysroot", "include")]


class User:
    """Runs commands as one user, with a Podman of their own."""

    client = "podman"

    def __init__(self, bed, entry, name=None):
        self.bed, self.uid, self.gid = bed, entry.pw_uid, entry.pw_gid
        self.home = home = bed.folder / (name or entry.pw_name)
        self.imported, self.service = set(), None
        for folder in ["run", "tmp", "docker/cli-plugins"]:
            (home / folder).mkdir(parents=True)
        (home / "docker/cli-plugins/docker-compose").symlink_to(bed.bin / "docker-compose")
        (home / "docker/config.json").write_text("{}")
        (home / "containers.conf").write_text(
            '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
            f'[network]\nnetwork_config_dir = "{home}/networks"\n'
            '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
            f'tmp_dir = "{home}/run/libpod"\nlock_type = "file"\n'
        )
        (home / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\nrunroot = "{home}/run/storage"\n'
            f'graphroot = "{home}/storage"\nrootless_storage_path = "{home}/storage"\n'
        )
        run("chown", "-R", f"{self.uid}:{self.gid}", home)
        self.env = {name: None for name in os.environ} | {
            "PATH": f"{bed.bin}:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": home,
            "TMPDIR": home / "tmp",
            "XDG_RUNTIME_DIR": home / "run",
            "CONTAINERS_CONF": home / "containers.conf",
            "CONTAINERS_STORAGE_CONF": home / "storage.conf",
            "DOCKER_CONFIG": home / "docker",
            "DOCKER_HOST": f"unix://{home}/run/engine.sock",
        }
        self.identity = {"user": self.uid, "group": self.gid, "extra_groups": []}

    def run(self, *command, env=None, **options):
        options = self.identity | {"stdin": subprocess.DEVNULL} | options
        return run(*command, env=self.env | (env or {}), **options)

    def start(self, *command, **options):
        words, env = [str(word) for word in command], environment(self.env)
        options = self.identity | {"stdin": subprocess.DEVNULL} | options
        return subprocess.Popen(words, env=env, text=True, start_new_session=True, **options)

    def profile(self, *words, name="run", **options):
        return Report(name, self.run("warplight", "profile", "-o", name, *words, **options))

    def image(self, name="cuda"):
        if name not in self.imported:
            archive = self.home / "image.tar"
            run("tar", "-C", self.bed.images[name], "-cf", archive, ".")
            self.run(self.client, "import", archive, f"localhost/{name}:1")
            self.imported.add(name)
        return f"localhost/{name}:1"

    def serve(self):
        """Gives Docker's client and Compose an engine to talk to."""
        if not self.service:
            command = ["podman", "system", "service", "-t", "0", self.env["DOCKER_HOST"]]
            self.service = self.start(*command, cwd=self.home, stderr=subprocess.DEVNULL)
            wait_until((self.home / "run/engine.sock").exists)

    def close(self):
        if self.imported:
            self.run("podman", "rm", "--all", "--force", "--time", "0", cwd=self.home, status=None)
        if self.service:
            self.service.terminate()
            self.service.wait()
        # Rootless Podman keeps a process to hold its user namespace.
        for pid_file in (self.home / "run").rglob("pause.pid"):
            os.kill(int(pid_file.read_text()), signal.SIGKILL)
