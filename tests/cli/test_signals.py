"""The program gets each signal as often as it would alone, and only what records is waited for."""

import contextlib
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import PYTHON, WARPLIGHT, Report, built, environment, profile, run, start, wait_until
from living import is_dead, state_of

UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP}
# A launcher keeps SIGCHLD for itself, and the other two stop it at its terminal.
KEPT = {signal.SIGCHLD, signal.SIGTTIN, signal.SIGTTOU}
# A SIGCONT cancels a SIGTSTP that waits, so that one has tests of its own.
EVERY = sorted(signal.valid_signals() - UNCATCHABLE - KEPT - {signal.SIGTSTP})


class Counter:
    """The program that counts signals, under a launcher that leads its process group."""

    def __init__(self, *words, before=(), verb="profile", env=None):
        command = [*before, WARPLIGHT, verb, built("signals.c"), *words]
        self.launcher = subprocess.Popen(
            command, env=environment(env), stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self.pid = int(self.launcher.stdout.readline())

    def to_launcher(self, number):
        os.kill(self.launcher.pid, number)

    def to_group(self, number):
        os.killpg(self.launcher.pid, number)

    def everyone(self):
        pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
        return sorted(pid for pid in pids if state_of(pid)[3:4] == [str(self.launcher.pid)])

    def to_each(self, number):
        for pid in self.everyone():
            os.kill(pid, number)

    def counts(self):
        time.sleep(1.5)
        Path("end").touch()
        lines = self.launcher.communicate(timeout=60)[0].splitlines()
        assert self.launcher.returncode == 0
        return dict(tuple(map(int, line.split())) for line in lines)


@pytest.mark.parametrize("route", ["to_launcher", "to_group", "to_each"])
@pytest.mark.parametrize("own_group", [[], ["own-group"]])
def test_every_signal_arrives_once_by_every_route(route, own_group):
    counter = Counter(*own_group)
    time.sleep(0.5)
    for number in EVERY:
        getattr(counter, route)(number)
    assert counter.counts() == dict.fromkeys(EVERY, 1)


@pytest.mark.parametrize("route", ["to_launcher", "to_group", "to_each"])
def test_a_queued_command_gets_a_signal_once_too(route, cuda):
    Path("queue").touch()
    counter = Counter(
        verb="queue", env=cuda.env() | {"WARPLIGHT_QUEUE_FILE": Path("queue").resolve()}
    )
    time.sleep(0.5)
    getattr(counter, route)(signal.SIGTERM)
    assert counter.counts() == {signal.SIGTERM: 1}


def test_signals_by_different_routes_all_count():
    counter = Counter()
    for send in (counter.to_group, counter.to_launcher, counter.to_each, counter.to_launcher):
        send(signal.SIGTERM)
        for _ in range(3):
            send(signal.SIGRTMIN)
        time.sleep(1)
    assert counter.counts() == {signal.SIGTERM: 4, signal.SIGRTMIN: 12}


def test_a_signal_that_missed_the_launcher_does_not_cancel_a_later_one():
    counter = Counter()
    for pid in set(counter.everyone()) - {counter.launcher.pid}:
        os.kill(pid, signal.SIGTERM)
    time.sleep(1.5)
    counter.to_launcher(signal.SIGTERM)
    assert counter.counts() == {signal.SIGTERM: 2}


def test_a_launcher_that_was_held_up_still_passes_on_no_second_copy():
    counter = Counter()
    time.sleep(0.5)
    counter.to_launcher(signal.SIGSTOP)
    counter.to_group(signal.SIGTERM)
    time.sleep(1.5)
    counter.to_launcher(signal.SIGCONT)
    assert counter.counts()[signal.SIGTERM] == 1


@pytest.mark.parametrize("own_group", [[], ["own-group"]])
def test_timeout_gives_one_sigterm(own_group):
    counter = Counter(*own_group, before=["timeout", "--preserve-status", "600"])
    time.sleep(0.5)
    counter.to_launcher(signal.SIGALRM)
    assert counter.counts()[signal.SIGTERM] == 1


@pytest.mark.parametrize(
    "pattern", [["-x", "warplight"], ["-f", "warplight"], ["-f", "/signals"], ["-nf", "/signals"]]
)
def test_pkill_gives_one_signal_whichever_name_it_goes_by(pattern):
    counter = Counter()
    time.sleep(0.5)
    run("pkill", "--session", counter.launcher.pid, *pattern)
    assert counter.counts() == {signal.SIGTERM: 1}


def test_a_signal_for_each_process_of_warplights_executable_is_passed_on():
    # As any user but the host's root, who sees every process's executable.
    limited = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    counter = Counter(before=limited)
    for pid in counter.everyone():
        if run(*limited, "readlink", f"/proc/{pid}/exe", status=None).stdout == f"{WARPLIGHT}\n":
            os.kill(pid, signal.SIGTERM)
    assert counter.counts() == {signal.SIGTERM: 1}


def test_the_launcher_stops_only_if_the_program_does():
    for command, stops in [("exec sleep 60", True), ("trap '' TSTP; exec sleep 60", False)]:
        # The kernel stops no group that is a whole session.
        own_group = [PYTHON, "-c", "import os, sys; os.setpgrp(); os.execvp('env', sys.argv)"]
        words = [
            *own_group,
            "--default-signal",
            WARPLIGHT,
            "profile",
            "sh",
            "-c",
            f"echo $$; {command}",
        ]
        launcher = subprocess.Popen(words, stdout=subprocess.PIPE)
        pid = int(launcher.stdout.readline())
        wait_until(lambda pid=pid: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        for send in (os.kill, os.killpg):
            send(launcher.pid, signal.SIGTSTP)
            time.sleep(1)
            assert [state_of(it)[0] == "T" for it in (launcher.pid, pid)] == [stops] * 2
            send(launcher.pid, signal.SIGCONT)
            wait_until(lambda pid=pid: state_of(pid)[0] != "T")
        launcher.terminate()
        assert launcher.wait(30) == -signal.SIGTERM


def test_nothing_of_warplights_outlives_a_killed_launcher():
    counter = Counter()
    others = set(counter.everyone()) - {counter.pid}
    counter.to_launcher(signal.SIGKILL)
    wait_until(lambda: all(is_dead(pid) for pid in others))
    Path("end").touch()
    assert counter.launcher.communicate()[0] == ""


@pytest.mark.parametrize("ignored", ["", "trap '' PIPE HUP CHLD;"])
def test_the_program_inherits_the_same_signals_and_descriptors(ignored):
    look = "cat /proc/self/status /proc/self/fdinfo/3 /proc/self/fdinfo/4"

    def seen(prefix):
        lines = run("bash", "-c", f"{ignored} exec {prefix} {look}", status=1).stdout.splitlines()
        return [line for line in lines if line.startswith(("SigBlk", "SigIgn", "ino"))]

    assert seen(f"{WARPLIGHT} profile") == seen("")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2])
def test_a_signal_is_forwarded_and_still_gives_a_report(cuda, number):
    ops = ["push,r", "pop", "touch,ready", "sleep,60000"]
    reset = ["env", "--default-signal"]
    launcher = start("profile", "-o", "run", *reset, cuda.workload, *ops, env=cuda.env())
    wait_until(Path("ready").exists)
    launcher.send_signal(number)
    assert "The report is run.warplight" in launcher.communicate()[1]
    assert (launcher.returncode, Report().counts("ranges")) == (-number, {"r": 1})


def test_the_program_keeps_its_terminal_and_gets_ctrl_c_once():
    program = """import nvtx, signal, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
with nvtx.annotate(input("name? ")):
    print("waiting", flush=True)
    while not seen: time.sleep(0.01)
    time.sleep(0.3)
print("interrupts:", len(seen))"""
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(WARPLIGHT, [WARPLIGHT, "profile", "-o", "run", PYTHON, "-c", program])
    screen = b""
    for awaited, typed in [(b"name? ", b"typed\n"), (b"waiting", b"\x03"), (b"For more", b"")]:
        while awaited not in screen:
            screen += os.read(terminal, 4096)
        os.write(terminal, typed)
    assert os.waitpid(pid, 0)[1] == 0 and b"interrupts: 1" in screen
    assert Report().counts("ranges") == {"typed": 1}


def test_ctrl_c_reaches_a_command_that_has_made_its_own_group():
    pid, terminal = pty.fork()
    if pid == 0:
        command = ["timeout", "60", "sh", "-c", "touch ready; exec sleep 60"]
        os.execvp("env", ["env", "--default-signal", WARPLIGHT, "profile", *command])
    wait_until(Path("ready").exists)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (-signal.SIGINT, 130)


DAEMON = "setsid sleep 60 >/dev/null 2>&1 & echo $!"


@contextlib.contextmanager
def left_alive():
    """Takes the pid of a daemon that must outlive the launcher, and ends it."""
    pids = []
    yield pids
    assert not is_dead(pids[0])
    os.kill(pids[0], signal.SIGKILL)


def test_a_flight_recorder_does_not_wait_for_a_daemon_either():
    with left_alive() as pids:
        pids.append(int(profile("--keep-last", "30s", "sh", "-c", DAEMON).stdout))


def test_a_daemon_that_records_nothing_is_named_and_left_alive(cuda):
    with left_alive() as pids:
        report = profile(
            "sh", "-c", f"{DAEMON}; {cuda.workload} push,r pop; exit 5", env=cuda.env(), status=5
        )
        pids.append(int(report.stdout))
    assert "not waiting for 1 process that it left running, such as sleep" in report.stderr
    assert report.counts("ranges") == {"r": 1} and (report.folder / "COMPLETE").exists()


def test_a_process_that_is_recording_is_waited_for_beside_a_daemon(cuda):
    late = f"{cuda.workload} sleep,500 push,r sleep,3500 pop >/dev/null 2>&1 &"
    with left_alive() as pids:
        report = profile("sh", "-c", f"{DAEMON}; {late}", env=cuda.env())
        pids.append(int(report.stdout))
    assert "waiting for 1 process that it left running, such as workload" in report.stderr
    assert report.sql("select name, unfinished from {ranges}") == [("r", False)]


def test_a_signal_during_the_wait_goes_only_to_what_is_recording(cuda):
    script = f"{DAEMON}; {cuda.workload} push,r sleep,60000 >/dev/null 2>&1 &"
    launcher = start("profile", "-o", "run", "sh", "-c", script, env=cuda.env())
    with left_alive() as pids:
        pids.append(int(launcher.stdout.readline()))
        assert "such as workload" in launcher.stderr.readline()
        launcher.terminate()
        launcher.communicate()
    assert Report().process["exit"] == {"signal": signal.SIGTERM}


@pytest.mark.parametrize("before", [["nohup"], ["env", "--default-signal"]])
def test_a_hang_up_that_the_program_outlives_does_not_end_the_wait(cuda, before):
    late = f"{cuda.workload} push,late sleep,3500 pop &"
    script = f"trap : HUP; kill -HUP 0; sleep {0 if before == ['nohup'] else 3}; {late}"
    run(
        "setsid",
        "-w",
        *before,
        WARPLIGHT,
        "profile",
        "-o",
        "run",
        "sh",
        "-c",
        script,
        env=cuda.env(),
    )
    assert Report().sql("select name, unfinished from {ranges}") == [("late", False)]


def test_wait_all_waits_for_any_daemon_until_a_signal():
    launcher = start("profile", "-o", "run", "--wait", "all", "sh", "-c", f"{DAEMON}; exit 5")
    assert "; waiting for 1 process" in launcher.stderr.readline()
    time.sleep(1)
    assert launcher.poll() is None
    launcher.terminate()
    launcher.communicate()
    assert launcher.returncode == 5


@pytest.mark.parametrize(
    ("flags", "reason"),
    [("-d 0.3", "`--duration` had passed"), ("-c nvtx -p r", "capture range had closed")],
)
def test_the_summary_says_when_warplight_ended_the_program(cuda, flags, reason):
    report = cuda.profile("push,r pop sleep,60000", *flags.split(), status=-signal.SIGTERM)
    assert "workload was ended by warplight after" in report.stderr
    assert f"{reason}; `--kill none` lets the program run on" in report.stderr
    assert "was killed" not in report.stderr


@pytest.mark.parametrize(("command", "status"), [("kill -SEGV $$", -signal.SIGSEGV), ("true", 0)])
def test_a_command_that_had_ended_by_itself_was_not_ended_by_warplight(command, status):
    script = f"sleep 60 >/dev/null 2>&1 & {command}"
    said = profile("-d", "3", "--wait", "all", "sh", "-c", script, status=status).stderr
    assert ("was killed by SIGSEGV" if status else "exited with 0") in said
    assert "by warplight" not in said and "ending 1 process that it left running" in said
