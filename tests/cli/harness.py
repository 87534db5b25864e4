"""Running the real binary, and reading its reports with DuckDB, which shares no code with it."""

import contextlib
import csv
import functools
import io
import json
import os
import re
import subprocess
import threading
import time
from pathlib import Path

import duckdb

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "target/test-tools"
PROGRAMS = Path(__file__).parent / "programs"
WARPLIGHT = Path(os.environ.get("WARPLIGHT_BINARY", ROOT / "target/debug/warplight")).resolve()
PYTHON = TOOLS / "venv/bin/python"
# Real traces with their expected.json, for the tests that are marked `real_traces`.
TRACES = ROOT / os.environ["WARPLIGHT_TRACES"] if os.environ.get("WARPLIGHT_TRACES") else None
LOGS = ROOT / os.environ["WARPLIGHT_LOGS"] if os.environ.get("WARPLIGHT_LOGS") else None


# Work that takes over half a second says so, and on a busy machine any work may.
PROGRESS = re.compile(
    r"^warplight: (importing|exporting|converting|reading)[\w ]* \(.*\)\n", re.MULTILINE
)


def environment(extra=None):
    """The test's environment with these changes. None removes a variable."""
    merged = {**os.environ, **(extra or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, env=None, status=0, **options):
    """Runs a command and checks its exit status, which is negative for a signal."""
    done = subprocess.run(
        [word if isinstance(word, bytes) else str(word) for word in command],
        env=environment(env),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        check=False,
        **options,
    )
    assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
    assert "panicked" not in done.stderr and "standin: violation" not in done.stderr, done.stderr
    done.stderr = PROGRESS.sub("", done.stderr)
    return done


def warplight(*words, **options):
    return run(WARPLIGHT, *words, **options)


def start(*words, env=None, **options):
    """Starts warplight in a session of its own."""
    return subprocess.Popen(
        [str(word) for word in (WARPLIGHT, *words)],
        env=environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def stats(summary, *words):
    """The rows of one summary."""
    printed = warplight("stats", "-r", summary, "-f", "csv", *words).stdout
    return list(csv.DictReader(io.StringIO(printed)))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


@contextlib.contextmanager
def announcing(**conditions):
    """While the block runs, makes each named file once its condition holds, for the op `await`."""
    over = threading.Event()

    def watch():
        while conditions and not over.wait(0.005):
            for name in [name for name, condition in conditions.items() if condition()]:
                Path(name).touch()
                del conditions[name]

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _word(pattern, offset):
    """Eight bytes of the file that matches, or 0 while there is none."""
    for path in Path().glob(pattern):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            return int.from_bytes(file.read(8), "little")
    return 0


def log_passes(status, after, by_ns=0):
    """A condition: a time in the header of `run`'s log is later than when the file `after` was seen."""
    offset = 2048 + 8 * {"cuda_up_to": 5, "seen_at": 12}[status]
    seen = []

    def condition():
        if not seen and Path(after).exists():
            seen.append(time.time_ns())
        return bool(seen) and _word("run.warplight/raw/*.log", offset) > seen[0] + by_ns

    return condition


def window_edges(count):
    """A condition: `run`'s capture windows have opened and closed this many times in all."""
    return lambda: _word("run.warplight/runs/*.windows", 0) & 0xFFFFFF >= count


def window_holders():
    return _word("run.warplight/runs/*.windows", 0) >> 24 & 0xFFFFFFFF


class Report:
    def __init__(self, name="run", done=None):
        self.folder = Path(f"{name}.warplight")
        self.stdout, self.stderr = (done.stdout, done.stderr) if done else ("", "")

    def sql(self, query):
        """In the query, `{kernels}` stands for that table's files, and so on."""
        tables = {path.name: f"'{path}/*.parquet'" for path in self.folder.iterdir()}
        return duckdb.connect().sql(query.format(**tables)).fetchall()

    def rows(self, table):
        found = duckdb.connect().sql(f"from '{self.folder}/{table}/*.parquet' order by start_ns")
        return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]

    def counts(self, table):
        return dict(self.sql(f"select name, count(*) from {{{table}}} group by 1"))

    @property
    def processes(self):
        found = [json.loads(path.read_text()) for path in self.folder.glob("processes/*.json")]
        return sorted(found, key=lambda process: process["began_ns"])

    @property
    def process(self):
        (only,) = self.processes
        return only

    @property
    def logs(self):
        return sorted(self.folder.glob("raw/*.log"))


def profile(*words, name="run", **options):
    return Report(name, warplight("profile", "-o", name, *words, **options))


@functools.cache
def built(source, *flags, release="13.0", name=None):
    """Compiles a file of `programs` against a release's real NVTX headers."""
    output = ROOT / "target/test-programs" / (name or Path(source).stem)
    output.parent.mkdir(parents=True, exist_ok=True)
    compiler = ["c++", "-std=c++17"] if source.endswith(".cpp") else ["cc", "-D_GNU_SOURCE"]
    includes = [TOOLS / f"{release}/include", TOOLS / f"cuda-{release}/include"]
    strict = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread"]
    include_flags = [word for folder in includes for word in ("-isystem", folder)]
    # Another test process may be running the last build.
    draft = output.with_name(f"{output.name}.{os.getpid()}")
    run(*compiler, *strict, *include_flags, PROGRAMS / source, "-o", draft, *flags, "-ldl")
    return draft.replace(output)


class Cuda:
    """The stand-ins for one release, and the workload that drives them."""

    def __init__(self, release="13.0"):
        self.folder = _standins(release)
        self.workload = self.folder / "workload"
        self.cupti = max(self.folder.glob("cupti/libcupti.so.*"))

    def env(self, cupti=True, **knobs):
        folders = ["driver", "cupti"] if cupti else ["driver"]
        path = ":".join(str(self.folder / folder) for folder in folders)
        return {"LD_LIBRARY_PATH": path} | {f"STANDIN_{k.upper()}": v for k, v in knobs.items()}

    def profile(self, ops, *flags, env=None, status=0, name="run", **knobs):
        env = self.env(**knobs) | (env or {})
        return profile(*flags, self.workload, *ops.split(), env=env, status=status, name=name)


@functools.cache
def _standins(release):
    folder = ROOT / "target/standin" / release
    run(ROOT / "tests/standin/build", release, folder)
    return folder


def contained(script, *words, **options):
    """Runs a shell script as root of private user and mount namespaces, where it can mount."""
    return run("unshare", "-Urm", "sh", "-ec", script, "sh", *words, **options)
