"""`profile -- docker exec` on Docker's own engine: the recorder is copied in, and the logs out."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from dockerd import FAR, PORT
from harness import Report, wait_until
from testbed import OPS, TESTER, WORK, assert_exact

EXEC = ["docker", "exec", "box"]


def start_box(docker, *flags, image="cuda"):
    start = ["docker", "run", "-d", "--name", "box", "--network", "none", "--cap-drop", "ALL"]
    docker.run(*start, *flags, docker.image(image), "sleep", "600")


def left_in_box(docker):
    listed = docker.run(*EXEC, "ls", "-A", "/tmp", "/var/tmp", "/dev/shm").stdout.split()
    return [name for name in listed if "warplight" in name]


def test_each_run_has_only_its_own_work_and_leaves_nothing_behind(docker):
    """warplight is started through a link, as pipx installs it."""
    start_box(docker)
    Path("warplight").symlink_to(docker.bed.warplight)
    for name in ["first", "second"]:
        done = docker.run("./warplight", "profile", "-o", name, *EXEC, *WORK)
        assert_exact(Report(name, done), docker)
        assert "warning" not in done.stderr and left_in_box(docker) == []


def test_two_runs_at_once_stay_apart(docker):
    start_box(docker)
    launchers = [
        docker.start(
            *["warplight", "profile", "-o", name, *EXEC, "/bin/workload", f"kernel,{name},3,10"],
            *[f"touch,/tmp/{name}", "await,/tmp/a", "await,/tmp/b", "sync"],
            stderr=subprocess.DEVNULL,
        )
        for name in "ab"
    ]
    assert [launcher.wait(120) for launcher in launchers] == [0, 0]
    assert [Report(name).counts("kernels") for name in "ab"] == [{"a": 3}, {"b": 3}]


def test_the_command_keeps_its_input_its_user_and_its_status(docker):
    start_box(docker, "--read-only", "--tmpfs", "/tmp:noexec", "--tmpfs", "/var/tmp:exec,mode=1777")
    Path("input").write_text("typed\n")
    command = ["docker", "exec", "-iu", "4321", "box", "sh", "-c", 'cat; "$@"; exit 7', "sh", *WORK]
    with open("input") as typed:
        report = docker.profile(*command, stdin=typed, status=7)
    assert_exact(report, docker)
    assert report.stdout == "typed\n" and left_in_box(docker) == []


def test_the_hosts_cupti_is_copied_in_even_to_another_machine(docker):
    start_box(docker, image="no-cupti")
    command = ["docker", "-H", f"{FAR}:{PORT}", "exec", "box", *WORK]
    report = docker.profile(*command, env={"LD_LIBRARY_PATH": docker.bed.cupti.parent})
    assert_exact(report, docker)
    assert str(docker.bed.folder) not in report.stderr.splitlines()[0]


def test_a_capture_range_ends_the_command_and_not_its_container(docker):
    start_box(docker)
    ops = ["kernel,before,5,10", "push,all", *OPS, "pop", "sleep,600000"]
    report = docker.profile("-c", "nvtx", "-p", "all", *EXEC, "/bin/workload", *ops, status=143)
    assert report.counts("kernels") == {"saxpy": 30} and left_in_box(docker) == []


def test_a_detached_command_is_waited_for(docker):
    start_box(docker)
    command = ["docker", "exec", "-d", "box", "/bin/workload", "sleep,3000", *OPS]
    assert_exact(docker.profile(*command), docker)


def test_of_what_the_command_leaves_running_only_a_process_that_records_is_waited_for(docker):
    start_box(docker)
    script = '(sleep 600 & "$@" &) >/dev/null 2>&1; until [ -e /tmp/up ]; do sleep 0.1; done'
    ops = ["sync", "touch,/tmp/up", "sleep,4000", *OPS]
    assert_exact(docker.profile(*EXEC, "sh", "-c", script, "sh", "/bin/workload", *ops), docker)


def test_a_process_that_starts_to_record_just_after_a_failed_command_is_waited_for(docker):
    start_box(docker)
    script = '(sleep 1; exec "$@") >/dev/null 2>&1 & exit 3'
    command = [*EXEC, "sh", "-c", script, "sh", "/bin/workload", "sync", "sleep,3000", *OPS]
    assert docker.profile(*command, status=3).counts("kernels") == {"saxpy": 30}


def test_a_process_whose_variables_have_changed_is_known_by_its_recorder(docker):
    start_box(docker)
    script = """WARPLIGHT_REPORT=$WARPLIGHT_REPORT/ "$@" >/dev/null 2>&1 &
        until [ -e /tmp/up ]; do sleep 0.1; done"""
    ops = ["sync", "touch,/tmp/up", "sleep,4000", *OPS]
    assert_exact(docker.profile(*EXEC, "sh", "-c", script, "sh", "/bin/workload", *ops), docker)


def test_a_small_disk_in_the_container_is_not_held_to_the_reserve_of_the_reports(docker):
    start_box(docker, "--tmpfs", "/tmp:exec,size=64m")
    report = docker.profile(*EXEC, "/bin/workload", "kernel,many,20000,10", "sync")
    assert report.counts("kernels") == {"many": 20000}


def test_after_ctrl_c_the_report_has_the_work_so_far_and_the_copies_go_with_the_command(docker):
    start_box(docker)
    ops = [*OPS, "sleep,1500", "touch,/tmp/did", "await,/tmp/go"]
    command = ["warplight", "profile", "-o", "run", *EXEC, "/bin/workload", *ops]
    with docker.start(*command, stderr=subprocess.PIPE) as launcher:
        wait_until(lambda: docker.run(*EXEC, "ls", "/tmp/did", status=None).returncode == 0, 60)
        os.killpg(launcher.pid, signal.SIGINT)
        assert "the command runs on in its container" in launcher.stderr.read()
    assert Report().counts("kernels") == {"saxpy": 30} and left_in_box(docker) != []
    docker.run(*EXEC, "mkdir", "/tmp/go")
    wait_until(lambda: left_in_box(docker) == [])


def test_the_logs_are_saved_from_a_container_that_stops(docker):
    start_box(docker)
    ops = [*OPS, "sleep,1500", "touch,/tmp/did", "sleep,600000"]
    command = ["warplight", "profile", "-o", "run", *EXEC, "/bin/workload", *ops]
    with docker.start(*command, stderr=subprocess.DEVNULL) as launcher:
        wait_until(lambda: docker.run(*EXEC, "ls", "/tmp/did", status=None).returncode == 0, 60)
        docker.run("docker", "kill", "box")
        assert launcher.wait(60) == 137
    assert_exact(Report(), docker)


def test_exec_records_behind_sudo(docker):
    start_box(docker)
    docker.dockerd.allow(f"{TESTER.pw_name} ALL=(ALL) NOPASSWD: ALL")
    assert_exact(docker.profile("sudo", *EXEC, *WORK), docker)


@pytest.mark.parametrize("tool", ["docker compose", "docker-compose -f compose.yaml"])
def test_compose_exec_records(docker, tool):
    Path("compose.yaml").write_text(
        f"name: p\nservices:\n  app:\n    image: {docker.image()}\n    network_mode: none\n"
        "    container_name: box\n    command: [sleep, '600']\n"
    )
    docker.run("docker", "compose", "up", "-d")
    assert_exact(docker.profile(*tool.split(), "exec", "app", *WORK), docker)
    assert left_in_box(docker) == []


@pytest.mark.parametrize(
    ("flags", "image", "reason"),
    [(["--read-only"], "cuda", "allows both writing and execution"), ([], "musl", "uses musl")],
)
def test_a_container_that_cannot_record_runs_the_command_all_the_same(docker, flags, image, reason):
    start_box(docker, *flags, image=image)
    report = docker.profile(*EXEC, "sh", "-c", "echo ran")
    assert report.stdout == "ran\n" and reason in report.stderr and left_in_box(docker) == []


def test_a_container_that_is_not_there_is_named_in_the_engines_words(docker):
    said = docker.profile(*EXEC, "true", status=1).stderr
    assert "No such container" in said.splitlines()[0]
