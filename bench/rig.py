"""What the benchmarks share: running and timing commands, and building their programs."""

import functools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "target/test-tools"
WARPLIGHT = Path(os.environ.get("WARPLIGHT_BINARY", ROOT / "target/release/warplight")).resolve()

Word = str | int | Path


@dataclass
class Figure:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


@dataclass
class Ran:
    seconds: float
    peak_mb: float
    stdout: str

    def value(self, key: str) -> float:
        """A figure that the program printed as `key=value`."""
        return float(dict(line.split("=") for line in self.stdout.split())[key])


def run(*command: Word, env: Mapping[str, str] | None = None) -> Ran:
    """Runs a command that must succeed. The peak is that of its largest process."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        words, began = [str(word) for word in command], time.perf_counter()
        child = subprocess.Popen(
            words, env={**os.environ, **(env or {})}, stdout=out, stderr=errors
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - began, status
        out.seek(0)
        errors.seek(0)
        if status != 0:
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read()}")
        return Ran(seconds, usage.ru_maxrss / 1000, out.read())


def fastest(*command: Word) -> Ran:
    return min((run(*command) for _ in range(3)), key=lambda ran: ran.seconds)


def profile(*command: Word, env: Mapping[str, str] | None = None) -> Ran:
    """Records into `run.warplight`."""
    shutil.rmtree("run.warplight", ignore_errors=True)
    return run(WARPLIGHT, "profile", "-o", "run", *command, env=env)


def record_only(*command: Word, env: Mapping[str, str] | None = None) -> Ran:
    """Leaves raw logs in `run.warplight`, as a launcher that was killed would."""
    names = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")
    libraries = profile("printenv", *names).stdout.splitlines()
    variables = dict(zip(names, libraries, strict=True))
    variables["WARPLIGHT_REPORT"] = str(Path("run.warplight").resolve())
    return run(*command, env=variables | dict(env or {}))


def table_bytes(table: str) -> int:
    return sum(path.stat().st_size for path in Path("run.warplight", table).glob("*.parquet"))


@functools.cache
def ranges_program(*flags: str) -> Path:
    source, output = ROOT / "bench/programs", Path(f"ranges{len(flags)}").resolve()
    includes: list[Word] = ["-I", source, "-isystem", TOOLS / "cuda-13.0/include"]
    run("cc", "-O2", "-pthread", *includes, source / "ranges.c", "-o", output, "-ldl", *flags)
    return output


@functools.cache
def standin() -> tuple[Path, dict[str, str]]:
    """The stand-ins' workload, and the variables that it needs."""
    folder = ROOT / "target/standin/13.0"
    run(ROOT / "tests/standin/build", "13.0", folder)
    return folder / "workload", {"LD_LIBRARY_PATH": f"{folder}/driver:{folder}/cupti"}
