"""`profile -- docker run` on Docker's own engine."""

import json
import os
import pty
import pwd
import subprocess
from pathlib import Path

import pytest
from dockerd import FAR, PORT
from harness import Report, run, wait_until
from jobs import slurm
from testbed import HOT, OPS, TESTER, WINDOW, WORK, assert_exact

RUN = ["docker", "run", "--rm", "--network", "none"]
LOCKED = ["--cap-drop", "ALL", "--read-only", "--security-opt", "no-new-privileges"]


def staged(user):
    return list((user.home / "tmp").glob("warplight-staged-*"))


@pytest.mark.parametrize(
    ("flags", "has_capabilities"), [([], True), (LOCKED, False), ([*LOCKED, "-u", "4321"], False)]
)
def test_a_container_records_exact_counts_under_the_default_filter(docker, flags, has_capabilities):
    script = 'grep -E "^(CapBnd|Seccomp):" /proc/self/status; "$@"; exit 7'
    report = docker.profile(*RUN, *flags, docker.image(), "sh", "-c", script, "sh", *WORK, status=7)
    assert_exact(report, docker)
    status = dict(line.split() for line in report.stdout.splitlines())
    assert status["Seccomp:"] == "2" and bool(int(status["CapBnd:"], 16)) == has_capabilities


def test_a_killed_container_loses_no_range_where_logs_cannot_be_mapped(docker):
    """The newest part of each log is then in a folder of the host's memory, which is mounted too."""
    Path("disk").mkdir()
    run(
        *docker.dockerd.enter(),
        "mount",
        "-t",
        "ramfs",
        "-o",
        "mode=777",
        "none",
        Path.cwd() / "disk",
    )
    ops = ["repeat,3", "push,step", "pop", "join", "die,kill"]
    command = [*RUN, *LOCKED, "-u", "4321", docker.image(), "sh", "-c", '"$@"; true']
    docker.run("warplight", "profile", "-o", "disk/run", *command, "sh", "/bin/workload", *ops)
    docker.run("cp", "-r", "disk/run.warplight", ".")
    assert Report().counts("ranges") == {"step": 3}


def test_a_detached_container_is_waited_for_behind_nohup(docker):
    command = ["nohup", *RUN, "-d", docker.image(), "/bin/workload", "sleep,2000", *OPS]
    assert_exact(docker.profile(*command), docker)


def test_the_kill_goes_through_the_engine(docker):
    flags = ["-c", "nvtx", "-p", "all", *RUN, "--stop-timeout", "1", docker.image()]
    ops = ["push,all", *OPS, "pop", "sleep,600000"]
    report = docker.profile(*flags, "/bin/workload", *ops, status=137)
    assert report.counts("kernels") == {"saxpy": 30}
    assert docker.run("docker", "ps", "-q").stdout == ""


def test_an_image_that_cannot_load_the_recorder_is_named_as_the_cause(docker):
    assert "uses musl" in docker.profile(*RUN, docker.image("musl"), "true").stderr


def test_nerdctl_records(docker):
    """Neither Debian nor conda-forge has nerdctl. This one needs its namespace on every call."""
    script = '#!/bin/sh\n[ "$1 $2" = "-n team" ] || exit 1\nshift 2\nexec docker "$@"\n'
    Path("nerdctl").write_text(script)
    Path("nerdctl").chmod(0o755)
    command = ["./nerdctl", "-n", "team", *RUN[1:], "-d", docker.image()]
    assert_exact(docker.profile(*command, "/bin/workload", "sleep,2000", *OPS), docker)


@pytest.mark.parametrize(
    "start",
    [
        f"docker -H {FAR}:{PORT}",
        f"env DOCKER_HOST=tcp://{FAR}:{PORT} docker",
        "docker --context far",
        "env DOCKER_CONTEXT=far docker",
        "docker",
        # As through `ssh -L`.
        f"docker -H tcp://127.0.0.1:{PORT}",
    ],
)
def test_an_engine_on_another_machine_is_sent_none_of_our_paths(docker, start):
    image = docker.image()
    env = {"DOCKER_CONFIG": Path.cwd() / "settings"}
    docker.run("docker", "context", "create", "far", f"--docker=host=tcp://{FAR}:{PORT}", env=env)
    if start == "docker":
        docker.run("docker", "context", "use", "far", env=env)
    if "-H" not in start:
        env["DOCKER_HOST"] = None
    command = [*start.split(), "run", "--name", "box", "--network", "none", image, "true"]
    said = docker.profile(*command, env=env).stderr
    assert "its engine is on" in said and "[workload-outside-process-tree]" in said
    (box,) = json.loads(docker.run("docker", "inspect", "box").stdout)
    assert box["Mounts"] == [] and "warplight" not in json.dumps(box["Config"]).lower()


@pytest.fixture
def squashed(docker):
    """The current folder is the home, and root cannot enter it."""
    docker.image()
    with docker.dockerd.squashed(Path.cwd(), docker):
        docker.run("mkdir", "data")
        refused = docker.run(
            *RUN, "-v", f"{Path.cwd()}/data:/a", docker.image(), "true", status=None
        )
        assert "error while creating mount source path" in refused.stderr
        yield {"HOME": Path.cwd()}


def test_a_report_in_a_home_that_is_closed_to_root_records(docker, squashed):
    assert_exact(docker.profile(*RUN, *LOCKED, docker.image(), *WORK, env=squashed), docker)
    command = [*WINDOW, *RUN, docker.image(), "/bin/workload", *HOT]
    assert docker.profile(*command, name="hot", env=squashed).counts("kernels") == {"inside": 7}
    assert staged(docker) == []


def test_a_container_that_runs_on_is_finished_later_in_such_a_home(docker, squashed):
    command = ["--wait", "primary", *RUN, "-d", "--name", "box", docker.image()]
    report = docker.profile(*command, *WORK, "await,/tmp/go", env=squashed)
    wait_until(lambda: "saxpy" in docker.run("warplight", "stats", "run", status=None).stdout)
    docker.run("docker", "exec", "box", "mkdir", "/tmp/go", status=None)
    wait_until(lambda: not docker.run("docker", "ps", "-q").stdout)
    docker.run("warplight", "env", "--finish", "-o", "run")
    assert report.counts("kernels") == {"saxpy": 30} and staged(docker) == []


@pytest.mark.parametrize("ending", ["env --finish -o run", "profile -f true -o run true"])
def test_the_staged_logs_of_ranks_go_when_their_report_is_finished_or_replaced(
    docker, squashed, ending
):
    command = ["--wait", "primary", *RUN, "-d", docker.image(), "sleep", "600"]
    for rank in (0, 1):
        docker.profile(*command, env=squashed | slurm(rank, 2))
    docker.remove_containers()
    assert len(staged(docker)) == 2
    docker.run("warplight", *ending.split(), env=squashed)
    assert staged(docker) == []


def test_replacing_an_unfinished_report_in_such_a_home_deletes_its_logs_too(docker, squashed):
    docker.profile("--wait", "primary", *RUN, "-d", docker.image(), "sleep", "600", env=squashed)
    docker.remove_containers()
    assert len(staged(docker)) == 1
    for _ in range(2):
        assert_exact(
            docker.profile("-f", "true", *RUN, docker.image(), *WORK, env=squashed), docker
        )
    assert staged(docker) == []


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_report_in_such_a_home_may_be_renamed_during_the_run(docker, squashed, verb):
    start = [*RUN, "--name", "box", docker.image()]
    if verb == "exec":
        docker.run(*start[:-1], "-d", start[-1], "sleep", "600")
        start = ["docker", "exec", "box"]
    command = ["warplight", "profile", "-o", "run", *start, *WORK, "touch,/tmp/up", "await,/tmp/go"]
    inside = ["docker", "exec", "box"]
    with docker.start(*command, stderr=subprocess.DEVNULL) as launcher:
        wait_until(lambda: docker.run(*inside, "ls", "/tmp/up", status=None).returncode == 0, 60)
        docker.run("mv", "run.warplight", "kept.warplight")
        docker.run(*inside, "mkdir", "/tmp/go", status=None)
        assert launcher.wait(60) == 0
    assert_exact(Report("kept"), docker)
    assert staged(docker) == [] and not Path("run.warplight").exists()


def test_an_override_records_in_such_a_home(docker, squashed):
    Path("compose.yaml").write_text(
        f"name: home\nservices:\n  app:\n    image: {docker.image()}\n    network_mode: none\n"
        f"    devices: ['/dev/null:/dev/nvidia0']\n    command: {json.dumps(WORK)}\n"
    )
    docker.run("warplight", "compose", env=squashed)
    docker.run("docker", "compose", "-f", "compose.yaml", "-f", "compose.warplight.yaml", "up")
    docker.run("warplight", "env", "--finish", "-o", "compose")
    assert Report("compose").counts("kernels") == {"saxpy": 30}


def test_a_client_that_runs_as_another_user_records(docker):
    other = pwd.getpwnam("nobody")
    docker.dockerd.allow(f"{TESTER.pw_name} ALL=(ALL:ALL) NOPASSWD: ALL")
    sudo = ["sudo", "-u", other.pw_name, "-g", f"#{docker.gid}"]
    Path.cwd().chmod(0o700)
    assert_exact(docker.profile(*sudo, *RUN, docker.image(), *WORK), docker)
    assert staged(docker) == []


def test_sudo_never_asks_for_a_password_on_warplights_behalf(docker):
    """Only the user's own command needs none, as when the ticket expires during a long run."""
    command = f"{docker.bed.bin}/docker run -v *"
    rules = [f"{TESTER.pw_name} ALL=(ALL) ALL", f"{TESTER.pw_name} ALL=(ALL) NOPASSWD: {command}"]
    docker.dockerd.allow(*rules)
    for name, words in [("run", [docker.image(), *WORK]), ("empty", [docker.image(), "true"])]:
        screen, terminal = pty.openpty()
        profile = ["setsid", "--ctty", "warplight", "profile", "-o", name, "sudo", *RUN, *words]
        with docker.start(*profile, stdin=terminal, stderr=subprocess.DEVNULL) as launcher:
            try:
                assert launcher.wait(60) == 0
                os.write(terminal, b"end")
                assert os.read(screen, 4096) == b"end"
            finally:
                os.close(screen)
                os.close(terminal)
    assert_exact(Report(), docker)
