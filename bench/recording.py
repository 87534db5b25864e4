"""What recording costs a program: time for each event, start-up and memory."""

import contextlib
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .rig import ROOT, TOOLS, Figure, Ran, profile, ranges_program, run, standin

RANGES = 5_000_000
REPEATS = 5


def median_of(attempt: Callable[[], Ran], key: str) -> float:
    return statistics.median(attempt().value(key) for _ in range(REPEATS))


@contextlib.contextmanager
def lttng_session() -> Iterator[Mapping[str, str]]:
    """A session of our own daemon that writes to this folder, and blocks rather than drops."""
    if not shutil.which("lttng-sessiond"):
        raise SystemExit("the peer is missing: apt-get install lttng-tools liblttng-ust-dev")
    env = {"LTTNG_HOME": os.getcwd(), "LTTNG_UST_ALLOW_BLOCKING": "1"}
    command = ["lttng-sessiond", "--no-kernel", "--quiet"]
    with subprocess.Popen(command, env=os.environ | env) as daemon:
        try:
            time.sleep(1)
            run("lttng", "--no-sessiond", "create", "bench", f"--output={os.getcwd()}/ctf", env=env)
            channel = ["--subbuf-size=4M", "--num-subbuf=4", "--blocking-timeout=inf", "channel"]
            run("lttng", "enable-channel", "--userspace", *channel, env=env)
            run("lttng", "enable-event", "--userspace", "--channel=channel", "bench:*", env=env)
            run("lttng", "start", env=env)
            yield env
            run("lttng", "destroy", "bench", env=env)
        finally:
            daemon.terminate()
    shutil.rmtree("ctf")


def range_cost(threads: int) -> Iterator[Figure]:
    def cost(attempt: Callable[[], Ran]) -> float:
        return median_of(attempt, "ns_per_turn")

    program, label = ranges_program(), f"{threads} thread{'s' * (threads > 1)}"
    clock = cost(lambda: run(program, "clock", RANGES, threads))
    ours = cost(lambda: profile(program, "plain", RANGES, threads))
    unmapped = cost(
        lambda: profile(program, "plain", RANGES, threads, env={"WARPLIGHT_LOG": "unmapped"})
    )
    with lttng_session() as env:
        traced = ranges_program("-DWITH_LTTNG", "-llttng-ust")
        peer = cost(lambda: run(traced, "lttng", RANGES, threads, env=env))
    target = f"2 × two `clock_gettime` calls ({clock:.0f} ns)"
    measured = f"{ours:.0f} ns, {ours / clock:.2f} ×"
    yield Figure(f"An NVTX range, {label}", measured, target, ours <= 2 * clock)
    yield Figure("The same, with an unmapped log", f"{unmapped:.0f} ns, {unmapped / clock:.2f} ×")
    yield Figure("The same, as two LTTng-UST events", f"{peer:.0f} ns, {peer / clock:.2f} ×")


def fork_race() -> Figure:
    """Forks at each 5 µs of the first millisecond of another thread's first NVTX call."""
    program, source = Path("first_call").resolve(), ROOT / "tests/cli/programs/first_call.c"
    run(
        "cc",
        "-O2",
        "-pthread",
        "-D_GNU_SOURCE",
        "-isystem",
        TOOLS / "cuda-13.0/include",
        source,
        "-o",
        program,
        "-ldl",
    )
    trials = ("sh", "-c", f'echo hung=$(seq 0 5 995 | xargs -n 1 "{program}" | grep -c hung)')
    ours, alone = profile(*trials).value("hung"), run(*trials).value("hung")
    return Figure(
        "Aimed forks that hang in NVTX's start", f"{ours:.0f} of 200, and {alone:.0f} alone"
    )


def measure() -> Iterator[Figure]:
    yield from range_cost(1)
    yield from range_cost(2)

    start = 1000 * statistics.median(profile("true").seconds for _ in range(21))
    yield Figure("`warplight profile true`", f"{start:.1f} ms", "under 50 ms", start < 50)

    yield fork_race()

    workload, env = standin()
    record = median_of(lambda: profile(workload, "bench,2000000", env=env), "ns_per_record")
    yield Figure(
        "A CUPTI record, on the stand-in", f"{record:.0f} ns", "under 100 ns", record < 100
    )

    threads = ["init", "threads,100", "kernel,k,20000,10", "join", "buffer-use"]
    lent = profile(workload, *threads, env=env).value("most_bytes_out") / 1e6
    yield Figure("Buffers lent to CUPTI, 100 threads", f"{lent:.1f} MB", "under 32 MB", lent < 32)

    for mode, what in [("distinct", "distinct names"), ("registered", "registered strings")]:
        words = (ranges_program(), mode, 1_000_000)
        added = (profile(*words).value("peak_kb") - run(*words).value("peak_kb")) / 1000
        yield Figure(
            f"Memory added, a million {what}", f"{added:.1f} MB", "under 32 MB", added < 32
        )
