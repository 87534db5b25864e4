"""`profile` through real Podman, and through Docker's client with Podman as its engine."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import Report, run, wait_until
from testbed import HOT, OPS, TESTER, WINDOW, WORK, assert_exact

BARE = ["--rm", "--pull", "never", "--cap-drop", "ALL", "--read-only", "--network", "none"]
PODMAN = ["podman", "run", *BARE]


def test_a_locked_down_container_records_exact_counts_and_gains_no_capability(user):
    script = 'grep CapBnd /proc/self/status; "$@"; exit 7'
    report = user.profile("--", *PODMAN, user.image(), "sh", "-c", script, "sh", *WORK, status=7)
    assert_exact(report, user)
    assert report.stdout == "CapBnd:\t0000000000000000\n"
    assert report.folder.stat().st_mode & 0o777 == 0o755
    (line,) = [line for line in report.stderr.splitlines() if "warplight: running " in line]
    printed = shlex.split(line)[2:]
    assert printed[:2] == ["podman", "run"] and printed[-len(WORK) - 2 :] == [script, "sh", *WORK]
    assert {word for word in printed[2 : printed.index("--rm")] if word[0] == "-"} == {
        "-v",
        "-e",
        "--label",
    }


@pytest.mark.parametrize("log", ["mapped", "unmapped"])
def test_the_report_is_the_callers_whoever_the_container_runs_as(user, log):
    secretive = ["sh", "-c", 'umask 077; exec "$@"', "sh", *WORK]
    flags = ["-e", f"WARPLIGHT_LOG={log}", "--", *PODMAN, "--user", "4321:4321"]
    report = user.profile(*flags, user.image(), *secretive, umask=0o077)
    assert_exact(report, user)
    assert report.process["mapped_log"] == (log == "mapped")


def test_a_rootless_container_that_keeps_the_callers_id_records(tester):
    assert_exact(tester.profile(*PODMAN, "--userns=keep-id", tester.image(), *WORK), tester)


def test_the_images_cupti_comes_first_and_the_hosts_is_the_last_resort(root):
    host = {"LD_LIBRARY_PATH": root.bed.cupti.parent}
    for image, folder in [("cuda", "/usr/lib/"), ("no-cupti", "/.warplight/cupti/1/")]:
        report = root.profile(*PODMAN, root.image(image), *WORK, name=image, env=host)
        assert_exact(report, root)
        assert report.process["cuda"]["cupti_path"] == folder + root.bed.cupti.name


def test_a_carried_cupti_that_is_too_new_for_the_driver_is_refused(root):
    flags = ["-e", "STANDIN_DRIVER_VERSION=12040", *PODMAN, root.image("no-cupti"), *WORK]
    report = root.profile(*flags, env={"LD_LIBRARY_PATH": root.bed.cupti.parent})
    assert "[tool-driver-incompatible]" in report.stderr and "cupti-cu12" in report.stderr


def test_a_named_cupti_is_carried_in_and_wins(root):
    report = root.profile("--cupti", root.bed.cupti, *PODMAN, root.image(), *WORK)
    assert_exact(report, root)
    assert report.process["cuda"]["cupti_path"].startswith("/.warplight/cupti/0/")


def test_a_path_with_a_colon_a_comma_and_quotes_is_mounted(user):
    report = user.profile(*PODMAN, user.image(), *WORK, name='a:b,c "d"')
    assert_exact(report, user)
    assert list((user.home / "tmp").glob("warplight-*-*")) == []


def test_a_report_and_a_cache_on_a_noexec_mount_still_record(root):
    script = "mount --bind . . && mount -o remount,bind,noexec $PWD && cd $PWD && exec $@"
    command = ["warplight", "profile", "-o", "run", *PODMAN, root.image(), *WORK]
    cache = {"XDG_CACHE_HOME": Path.cwd()}
    done = root.run("unshare", "-m", "sh", "-c", script, "sh", *command, env=cache)
    assert "noexec" in done.stderr
    assert_exact(Report("run", done), root)


def test_a_capture_range_reaches_a_container_of_another_user(tester):
    flags = [*WINDOW, *PODMAN, "--user", "4321"]
    report = tester.profile(*flags, tester.image(), "/bin/workload", *HOT)
    assert report.counts("kernels") == {"inside": 7}


@pytest.mark.parametrize("kill", ["sigterm", "sigkill"])
def test_the_kill_ends_a_first_process_that_has_no_signal_handler(root, kill):
    ops = ["push,all", *OPS, "pop", "sleep,600000"]
    flags = ["-c", "nvtx", "-p", "all", "--kill", kill, *PODMAN, "--stop-timeout", "1"]
    report = root.profile(*flags, root.image(), "/bin/workload", *ops, status=137)
    assert report.counts("kernels") == {"saxpy": 30} and report.logs == []
    assert root.run("podman", "ps", "-q").stdout == ""


def test_a_duration_ends_a_detached_container(root):
    flags = ["-d", "1", "--kill", "sigkill", *PODMAN, "-d"]
    root.profile(*flags, root.image(), "/bin/workload", "push,a", "sleep,600000")
    assert root.run("podman", "ps", "-q").stdout == ""


def test_a_detached_container_is_waited_for(user):
    report = user.profile(*PODMAN, "-d", user.image(), "/bin/workload", "sleep,3000", *OPS)
    assert_exact(report, user)
    assert len(report.stdout.split()) == 1


def test_a_container_that_runs_on_is_closed_to_others_and_finished_later(root):
    flags = ["--wait", "primary", *PODMAN, "-d", "-v", f"{Path.cwd()}:/here"]
    report = root.profile(*flags, root.image(), *WORK, "await,/here/go")
    assert "warplight env --finish -o run.warplight" in report.stderr
    wait_until(lambda: report.logs)
    assert (
        "Permission denied" in run("ls", "run.warplight/raw", user=TESTER.pw_uid, status=2).stderr
    )
    assert "still in use" in root.run("warplight", "env", "--finish", "-o", "run", status=1).stderr
    assert "still being recorded" in root.profile("-f", "true", "true", status=125).stderr
    Path("go").touch()
    wait_until(lambda: not root.run("podman", "ps", "-q").stdout)
    root.run("warplight", "env", "--finish", "-o", "run")
    assert report.counts("kernels") == {"saxpy": 30} and report.logs == []


def test_a_signal_ends_the_wait_and_leaves_the_container_running(root):
    command = ["warplight", "profile", "-o", "run", *PODMAN, "-d", root.image(), "sleep", "600"]
    launcher = root.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert any("waiting for the container" in line for line in launcher.stderr)
    launcher.terminate()
    container, said = launcher.communicate(timeout=60)
    root.run("podman", "kill", container.strip())
    assert "the container runs on" in said


@pytest.mark.parametrize("log", ["mapped", "unmapped"])
def test_the_library_records_under_the_loader_of_glibc_2_17(root, log):
    image = root.image("glibc-2.17")
    script = "/lib64/libc.so.6 | grep -o 'version 2.17' && ranges"
    report = root.profile("-e", f"WARPLIGHT_LOG={log}", *PODMAN, image, "sh", "-c", script)
    assert report.stdout == "version 2.17\n"
    assert report.counts("ranges") == {"main": 100, "thread": 100, "child": 100}


@pytest.mark.parametrize(
    ("image", "reason"), [("musl", "uses musl"), ("no-libgcc", "says: libgcc_s.so.1: cannot open")]
)
def test_an_image_that_cannot_load_the_library_is_named_as_the_cause(tester, image, reason):
    said = tester.profile(*PODMAN, tester.image(image), "true").stderr
    assert "[library-cannot-load]" in said and "needs glibc 2.17" in said and reason in said


def test_a_sound_image_that_ran_no_cuda_is_not_blamed(root):
    said = root.profile(*PODMAN, root.image(), "true").stderr
    assert "no GPU work was recorded" in said
    assert "library-cannot-load" not in said and "outside-process-tree" not in said


def test_an_engine_that_refuses_the_command_is_named_as_the_cause(root):
    assert "[launcher-error]" in root.profile(*PODMAN, "localhost/none:1", status=125).stderr


def test_dockers_client_records_behind_a_wrapper(user):
    user.serve()
    docker = ["env", "docker", "--log-level", "error", "container", "run", *BARE]
    assert_exact(user.profile(*docker, "--user", "4321", user.image(), *WORK), user)


def test_exec_records_in_a_running_container(user):
    user.run(
        "podman", "run", "-d", "--name", "box", "--network", "none", user.image(), "sleep", 600
    )
    try:
        assert_exact(user.profile("podman", "exec", "box", *WORK), user)
        assert_exact(user.profile("podman", "exec", "-l", *WORK, name="latest"), user)
        assert user.run("podman", "exec", "box", "ls", "-A", "/tmp").stdout == ""
    finally:
        user.run("podman", "rm", "--force", "--time", "0", "box")


@pytest.mark.parametrize(
    "start",
    [
        "podman --connection far",
        "podman --remote",
        "podman --url ssh://me@far.invalid/run/podman.sock",
        "env CONTAINER_CONNECTION=far podman",
    ],
)
def test_a_connection_to_another_machine_is_recognised(tester, start):
    """Only Podman's own settings are read: in place of `run`, the client prints its arguments."""
    settings = Path("containers.conf").resolve()
    settings.write_text(
        (tester.home / "containers.conf").read_text() + 'active_service = "far"\n'
        '[engine.service_destinations.far]\nuri = "ssh://me@far.invalid/run/podman.sock"\n'
    )
    Path("podman").write_text(
        '#!/bin/sh\ncase " $* " in *" run "*) exec echo "$@";; esac\nexec /usr/bin/podman "$@"\n'
    )
    Path("podman").chmod(0o755)
    env = {"CONTAINERS_CONF": settings, "PATH": f"{Path.cwd()}:{tester.env['PATH']}"}
    report = tester.profile(*start.split(), "run", "image", env=env)
    assert "its engine is on far.invalid" in report.stderr and "warplight" not in report.stdout
    assert "/.warplight" in tester.profile("podman", "run", "image", name="near", env=env).stdout


def test_variables_from_env_record_in_a_container_that_sees_only_the_report(tester):
    flags = ["-o", "run", "--seen-as", "/out", "--any-user", "--format", "dotenv"]
    Path("vars").write_text(tester.run("warplight", "env", *flags).stdout)
    mount = ["-v", f"{os.getcwd()}/run.warplight:/out", "--env-file", "vars", "--user", "4321"]
    tester.run(*PODMAN, *mount, tester.image(), *WORK)
    tester.run("warplight", "env", "--finish", "-o", "run")
    assert Report().counts("kernels") == {"saxpy": 30}
