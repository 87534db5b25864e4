"""The user's side of a grant: real containers, `doctor` and `kernels`."""

import json
import os
import pwd
import re
import shutil
from types import SimpleNamespace

import pytest
from granting import ADA, NODE, OTHER, installed_host
from harness import TOOLS, Cuda, run
from testbed import User

host = pytest.fixture(installed_host)
TRY = ["/bin/sh", "-c", f"cat {NODE} 2>/dev/null && echo opened || echo denied"]


class Visitor(User):
    """A user on a GPU host. Whatever their Podman leaves running ends with the host."""

    def __init__(self, host, bed, entry):
        own = SimpleNamespace(folder=host.site.folder, bin=bed.bin, images=bed.images)
        super().__init__(own, entry)
        self.host, self.entry = host, entry
        self.env["PATH"] += ":/usr/local/bin"
        host.folder = self.home

    def run(self, *command, env=None, **options):
        return self.host.run(*command, user=self.entry, env=self.env | (env or {}), **options)

    def apptainer(self, *flags):
        return ["apptainer", "exec", *flags, self.bed.images["cuda"]]

    def doctor(self, *flags, env=None):
        """The causes that `doctor` finds inside Apptainer."""
        real = self.standins()["STANDIN_REAL_CUPTI"]
        # The stand-in forwards to the real CUPTI, which needs more of libc than the image has.
        libc = re.findall(r"\S+/lib(?:rt|util)\.so\.1", run("ldd", real / "libcupti.so.13").stdout)
        binds = ",".join([f"{self.bed.bin}/warplight:/bin/warplight", f"{real}:/real", *libc])
        inside = self.apptainer("--bind", binds, "--env", "STANDIN_REAL_CUPTI=/real", *flags)
        env = {"TMPDIR": None} | (env or {})
        done = self.run(*inside, "/bin/warplight", "doctor", "--json", env=env)
        return json.loads(done.stdout)["causes"]

    def standins(self):
        folder = shutil.copytree(Cuda().folder, self.home / "standins", dirs_exist_ok=True)
        real = folder / "real"
        if not real.exists():
            shutil.copytree(TOOLS / "cuda-13.0/lib", real)
        os.chmod(folder, 0o755)
        return {"LD_LIBRARY_PATH": f"{folder}/driver:{folder}/cupti", "STANDIN_REAL_CUPTI": real}


@pytest.fixture
def ada(host, bed):
    return Visitor(host, bed, ADA)


def test_any_program_under_fakeroot_opens_the_node_for_the_user_with_the_lease_only(host, bed):
    other = Visitor(host, bed, OTHER)
    host.lease("a")
    assert other.run(*other.apptainer("--fakeroot"), *TRY).stdout == "denied\n"
    ada = Visitor(host, bed, ADA)
    assert ada.run(*ada.apptainer("--fakeroot"), *TRY).stdout == "opened\n"
    host.grant("release", "--id", "a")
    assert ada.run(*ada.apptainer("--fakeroot"), *TRY).stdout == "denied\n"


def test_doctor_in_a_container_tells_a_missing_grant_from_a_hidden_one(host, ada):
    (missing,) = ada.doctor("--fakeroot")
    assert missing["id"] == "counters-admin-only" and "ask your administrator" in missing["fix"]
    host.lease("a")
    assert ada.doctor("--fakeroot") == []
    in_job = {"APPTAINERENV_WARPLIGHT_GRANT": "granted"}
    (hidden,) = ada.doctor("--fakeroot", "--contain", "--cleanenv", env=in_job)
    assert hidden["id"] == "grant-not-visible" and "granted, but not visible" in hidden["evidence"]
    assert "`-B /dev/nvidia-caps`" in hidden["fix"]
    assert ada.doctor("--fakeroot", "--contain", "-B", "/dev/nvidia-caps") == []


def test_doctor_blames_a_container_that_hides_the_capabilities_if_the_counter_is_refused(host, ada):
    host.lease("a")
    # All that the container toolkit shows of this folder in its legacy mode.
    ada.run(
        "sh", "-c", "mkdir legacy; cp /proc/driver/nvidia/params /proc/driver/nvidia/version legacy"
    )
    flags = ["--fakeroot", "-B", "legacy:/proc/driver/nvidia"]
    refusing = {"STANDIN_PROFILER_FAULT": "cuptiRangeProfilerEnable:35"}
    (hidden,) = ada.doctor(*flags, env=refusing)
    assert hidden["id"] == "grant-not-visible" and "legacy mode" in hidden["fix"]
    assert ada.doctor(*flags) == []


def test_doctor_is_certain_wherever_it_can_see_the_lease_records(host, ada):
    flags = ["--fakeroot", "--contain", "-B", "/run/warplight-grant"]
    host.policy(users=(ADA, OTHER))
    host.lease("other", user=OTHER)
    (missing,) = ada.doctor(*flags)
    assert missing["id"] == "counters-admin-only" and "ask your administrator" in missing["fix"]
    assert "`-B /dev/nvidia-caps`" in missing["fix"]
    host.lease("a")
    (hidden,) = ada.doctor(*flags)
    assert hidden["id"] == "grant-not-visible" and "granted, but not visible" in hidden["evidence"]
    host.sh(f"setfacl -b {NODE}")
    (damaged,) = ada.doctor("--fakeroot", "-B", "/run/warplight-grant")
    assert "`warplight-grant reconcile`" in damaged["evidence"]


def test_doctor_finds_the_helper_for_a_member_only(host, ada):
    host.driver("580.82.07")
    host.install(host.site)
    env = ada.standins()
    assert "no: RmProfilingAdminOnly is 1" in ada.run("warplight", "doctor", env=env).stdout
    host.policy('perfmon = "members"')
    said = ada.run("warplight", "doctor", env=env).stdout
    assert "yes: one was read on GPU 0; through `warplight-perfmon`" in said
    assert "No cause of trouble" in said and host.site.events() == [("grant", None)]


def kernels(user, *command, env=None):
    words = ["warplight", "kernels", "-o", "run", "-f", "--log-file", "stderr", "--", *command]
    return user.run(*words, env=env)


@pytest.mark.parametrize("flags", ["--fakeroot", "--fakeroot --containall"])
def test_kernels_passes_the_node_into_apptainer(host, ada, flags):
    host.lease("a")
    assert kernels(ada, *ada.apptainer(*flags.split()), *TRY).stdout == "opened\n"


def test_kernels_passes_the_node_into_podman_only_for_a_user_who_can_open_it(host, ada):
    command = ["podman", "run", "--rm", "--network", "none", "--cap-drop", "ALL", ada.image(), *TRY]
    host.lease("a")
    assert kernels(ada, *command).stdout == "opened\n"
    assert ada.run("warplight", "profile", "-o", "timeline", *command).stdout == "denied\n"
    host.grant("release", "--id", "a")
    done = kernels(ada, *command)
    assert done.stdout == "denied\n" and "--device" not in done.stderr


def test_rootful_podman_gets_the_nodes_acl_too(host, bed):
    root = Visitor(host, bed, pwd.getpwuid(0))
    host.lease("a")
    for user, answer in [(ADA, "opened\n"), (OTHER, "denied\n")]:
        flags = ["--rm", "--network", "none", "--cap-drop", "ALL", "--user", user.pw_uid]
        assert kernels(root, "podman", "run", *flags, root.image(), *TRY).stdout == answer


def test_kernels_runs_its_command_through_the_helper_only_where_that_is_needed(host, ada):
    host.driver("580.82.07")
    host.install(host.site)
    script = 'grep CapAmb /proc/self/status; "$0" kernel,saxpy,2,5000 sync >/dev/null'
    env = ada.standins()

    def ambient():
        done = kernels(ada, "sh", "-c", script, ada.home / "standins/workload", env=env)
        assert "counted   2 launches" in done.stderr
        return int(done.stdout.split()[1], 16)

    assert ambient() == 0
    host.policy('perfmon = "members"')
    assert ambient() == 1 << 38
    host.sh("modprobe -r nvidia; modprobe nvidia NVreg_RestrictProfilingToAdminUsers=0")
    assert ambient() == 0
    assert host.site.events() == [("grant", None)]


def test_kernels_without_a_lease_says_what_to_ask_for(ada):
    env = ada.standins() | {"STANDIN_PROFILER_FAULT": "cuptiRangeProfilerEnable:35"}
    done = kernels(ada, ada.home / "standins/workload", "kernel,saxpy,2,5000", "sync", env=env)
    assert "has no lease" in done.stderr and "sudo warplight-grant lease --user" in done.stderr
