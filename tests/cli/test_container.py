"""What can be checked of containers with no engine. tests/system has the real ones."""

import os
import pty
import re
from pathlib import Path

import pytest
from harness import WARPLIGHT, profile, run, warplight

EXEC = ["profile", "./docker", "exec", "box", "python"]


def client(name):
    """A program of that name that prints its arguments."""
    Path(name).write_text('#!/bin/sh\necho "$@"\n')
    Path(name).chmod(0o755)
    return f"./{name}"


def test_the_library_needs_nothing_newer_than_glibc_2_17():
    warplight("env", "-o", "run")
    (library,) = Path("run.warplight").rglob("*.so")
    versions = re.findall(r"Name: GLIBC_(\S+)", run("readelf", "-V", library).stdout)
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 17)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("enroot exec 12 python", "warplight profile -- ./enroot start FLAGS NAME CMD"),
        ("watchdog --restart docker run image", "directly before `docker`"),
        ("bash -c cd;/usr/bin/podman run image", "directly before `podman`"),
        ("submit srun --container-image=a python", "directly before `srun`"),
        ("docker -H far:2375 run image", "its engine is on far"),
        ("podman --url ssh://me@far/run/podman.sock run image", "its engine is on far"),
        ("docker compose up", "warplight profile -- ./docker compose run --rm SERVICE"),
        ("docker -H ssh://me@far run image", "its engine is on far"),
        ("kubectl exec pod -- python", "warplight env --format kubernetes"),
        ("sbatch job.sh", "in its script write"),
        ("ray job submit -- python a.py", "--runtime-env-json"),
        ("apptainer exec instance://a x", "Run warplight inside it"),
    ],
)
def test_a_client_that_is_out_of_reach_runs_unchanged_and_is_told_what_to_type(command, advice):
    name, *words = command.split()
    report = profile(client(name), *words)
    assert report.stdout.split() == words
    assert advice in report.stderr and "--privileged" not in report.stderr


def test_the_advice_for_a_session_behind_exec_copies_the_program_and_not_a_link_to_it():
    Path("link").symlink_to(WARPLIGHT)
    command = ["launch", "--", client("docker"), "exec", "box", "python"]
    done = run("./link", *command, env={"WARPLIGHT_SESSIONS": Path.cwd()})
    assert done.stdout == "exec box python\n"
    assert f"./docker cp {WARPLIGHT} box:/tmp/warplight" in done.stderr


def test_the_notice_comes_before_the_commands_own_output():
    said = profile("sh", "-c", "echo started >&2; true docker run image").stderr.splitlines()
    assert "cannot record through `sh`" in said[0] and said[1] == "started"


def test_a_program_that_only_mentions_an_engine_gets_no_notice():
    assert "cannot record" not in profile("true", "--backend", "docker").stderr


def test_a_missing_engine_is_not_found_and_leaves_no_report():
    assert "command not found" in profile("./apptainer", "exec", "a", "b", status=127).stderr
    assert list(Path().iterdir()) == []


def test_empty_and_odd_arguments_reach_the_program():
    assert profile("printf", "[%s]", "", "=", "A=b", "").stdout == "[][=][A=b][]"


@pytest.mark.parametrize(("value", "is_limited"), [("ALL", False), ("HOME", True)])
def test_sruns_own_list_of_variables_comes_before_that_of_its_batch_job(value, is_limited):
    env = {"SLURM_EXPORT_ENV": "NONE", "SRUN_EXPORT_ENV": value}
    given = profile(client("srun"), "--container-image=a", "python", env=env).stdout
    assert ("--export=HOME," in given, "--export" in given) == (is_limited, is_limited)


def test_a_client_that_would_prompt_does_not_hang_the_launcher():
    Path("docker").write_text('#!/bin/sh\ncase "$*" in *" sh") read -r word </dev/tty;; esac\n')
    Path("docker").chmod(0o755)
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp("timeout", ["timeout", "--foreground", "-sKILL", "60", WARPLIGHT, *EXEC])
    assert os.waitpid(pid, 0)[1] == 0
    assert b"no `sh` could be started" in os.read(terminal, 65536)
