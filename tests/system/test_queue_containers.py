"""The queue and `kernels` across real containers that share nothing but the driver's library."""

import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from counting import GPU, QUICK, line, outcomes, real_cupti
from harness import Report, run, wait_until

BARE = ["--rm", "--pull", "never", "--cap-drop", "ALL", "--read-only", "--network", "none"]
CONTENDERS, ROUNDS = 16, 3
# Each takes its turns one after another, and notes in a shared journal when it enters and leaves.
CONTEND = """for round in 1 2 3; do
    warplight queue --gpu "$1" sh -c 'echo "in $0" >>/journal; sleep 0.02; echo "out $0" >>/journal' "$2" || exit
done"""


@pytest.fixture
def library(root):
    """The host's copy, which the container runtime would mount."""
    path = Path("libnvidia-ml.so.580.1").resolve()
    path.touch(0o644)
    return path


def container(root, library, number, *flags):
    mounts = ["-v", f"{root.bed.warplight}:/bin/warplight:ro"]
    mounts += ["-v", f"{library}:/usr/lib/libnvidia-ml.so.1:ro"] if library else []
    private = ["--user", f"{2000 + number}:{2000 + number}", "--tmpfs", "/own", "-e", "TMPDIR=/own"]
    return ["podman", "run", *BARE, *mounts, *private, *flags, root.image()]


def hold(root, library):
    """A container that has the turn, and the host's pid of its warplight."""
    words = [
        *container(root, library, 99, "--name", "holder"),
        "warplight",
        "queue",
        "--gpu",
        GPU[0],
    ]
    holder = root.start(*words, "sh", "-c", "echo held; sleep 600", stdout=subprocess.PIPE)
    assert holder.stdout.readline() == "held\n"
    return holder, int(root.run("podman", "inspect", "--format", "{{.State.Pid}}", "holder").stdout)


def test_sixteen_containers_take_turns_in_order_and_a_kill_frees_the_gpu_at_once(root, library):
    journal, on_host = Path("journal").resolve(), {"WARPLIGHT_QUEUE_FILE": library}
    journal.touch()
    journal.chmod(0o666)
    (holder, pid), contenders = hold(root, library), []
    for number in range(CONTENDERS):
        words = container(root, library, number, "-v", f"{journal}:/journal")
        contenders.append(
            root.start(*words, "sh", "-c", CONTEND, "sh", GPU[0], number, stderr=subprocess.PIPE)
        )
        wait_until(lambda number=number: line(env=on_host) == (True, number + 1), seconds=120)
    root.run(
        *container(root, library, 50),
        "warplight",
        "queue",
        "--gpu",
        GPU[1],
        "--queue-timeout",
        "0",
        "true",
    )
    assert journal.read_text() == ""

    os.kill(pid, signal.SIGKILL)
    said = [contender.communicate(timeout=120)[1] for contender in contenders]
    assert [contender.returncode for contender in contenders] == [0] * CONTENDERS, said
    holder.wait(60)
    assert "place 17 in the queue" in said[-1] and "covers only" not in "".join(said)
    entries = [entry.split() for entry in journal.read_text().splitlines()]
    turns = [int(number) for _, number in entries[::2]]
    assert entries == [[edge, str(number)] for number in turns for edge in ("in", "out")]
    # Nobody gets a second turn before all who were waiting have had their first.
    assert turns[:CONTENDERS] == list(range(CONTENDERS))
    assert sorted(turns) == sorted(itertools.chain(*[range(CONTENDERS)] * ROUNDS))


def test_the_next_container_is_served_within_100_ms_of_a_holders_kill(root, library):
    def handover():
        holder, pid = hold(root, library)
        words = [
            *container(root, library, 1),
            "warplight",
            "queue",
            "--gpu",
            GPU[0],
            "sh",
            "-c",
            ": >/served",
        ]
        served = Path("served").resolve()
        served.write_text("not yet")
        served.chmod(0o666)
        waiter = root.start(*words[:2], "-v", f"{served}:/served", *words[2:])
        wait_until(lambda: line(env={"WARPLIGHT_QUEUE_FILE": library}) == (True, 1), seconds=120)
        killed = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: served.stat().st_size == 0)
        took = time.monotonic() - killed
        assert waiter.wait(60) == 0 and holder.wait(60) != 0
        return took

    # A busy machine can delay any one attempt, but a queue that polls slowly fails them all.
    assert any(handover() < 0.1 for _ in range(8))


def test_a_container_without_the_hosts_library_says_what_its_queue_covers(root):
    words = [*container(root, None, 1), "warplight", "queue", "--status", "--json"]
    assert json.loads(root.run(*words).stdout)["shared"] is False
    said = root.run(*words[:-2], "--gpu", GPU[0], "true").stderr
    assert "the queue covers only this container:" in said


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_kernels_counts_through_a_container_under_the_hosts_queue(root, library, verb):
    # The stand-in's Host API is the real library, which needs a little more of libc than the image has.
    folder = real_cupti().parent.resolve()
    libc = next(
        Path(word)
        for word in run("ldd", real_cupti()).stdout.split()
        if word.endswith("/libc.so.6")
    )
    needed = [folder, libc.with_name("librt.so.1"), libc.with_name("libutil.so.1")]
    mounts = [word for path in needed for word in ("-v", f"{path}:{path}:ro")]
    inside = ["podman", "run", *BARE, *mounts, "-e", f"STANDIN_REAL_CUPTI={folder}", root.image()]
    if verb == "exec":
        # It takes no new mounts, and has the queue's file as a container with a GPU does.
        inside[2:2] = ["-v", f"{library}:/queue:ro", "-e", "WARPLIGHT_QUEUE_FILE=/queue"]
        box = root.run(
            *inside[:2], "-d", "--stop-timeout=0", *inside[2:], "sleep", 120
        ).stdout.strip()
        inside = ["podman", "exec", box]
    outer = ["warplight", "queue", "--gpu", GPU[0], "warplight", "kernels", "-o", "run", *QUICK]
    done = root.run(
        *outer, *inside, "/bin/workload", "kernel,saxpy,2,10", env={"WARPLIGHT_QUEUE_FILE": library}
    )
    if verb == "exec":
        root.run("podman", "rm", "--force", box)
    assert "left processes running" not in done.stderr
    assert outcomes(Report()) == [("saxpy", "counted")] * 2 and "warning" not in done.stderr, (
        done.stderr
    )


def test_a_queue_inside_a_container_does_not_wait_for_the_queue_that_started_it(root, library):
    inner = [
        *container(root, library, 1),
        "warplight",
        "queue",
        "--gpu",
        GPU[0],
        "--queue-timeout",
        "0",
        "true",
    ]
    root.run("warplight", "queue", "--gpu", GPU[0], *inner, env={"WARPLIGHT_QUEUE_FILE": library})
