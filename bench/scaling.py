"""`stats` over a job of 1,024 ranks, and over one of 128, beside DuckDB on the same files."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from .rig import WARPLIGHT, Figure, Word, fastest, run, standin

EVENTS = 100_000
COLLECTIVES = 100
RANKS_A_HOST = 8
FEW_FILES: list[Word] = ["prlimit", "--nofile=1024"]
QUERY = """import duckdb, sys
for table in ("kernels", "api_calls"):
    duckdb.sql(f'''select name, sum(duration_ns), count(*), avg(duration_ns), median(duration_ns),
        min(duration_ns), max(duration_ns), stddev_samp(duration_ns)
        from '{sys.argv[1]}.warplight/{table}/*.parquet' group by 1 order by 2 desc''').fetchall()"""


def record_one_host() -> None:
    """Eight ranks, each under its own launcher, with the variables of a Slurm step."""
    workload, env = standin()
    # The collectives queue behind a long kernel, so they keep the same step on every rank.
    ops = ["kernel,hold,1,1000000000"]
    for step in range(COLLECTIVES):
        ops += [f"kernel,compute,1,{3_000_000 + step * step * 97}"]
        ops += ["kernel,ncclDevKernel_AllReduce_Sum_f32_RING_LL,1,20000"]
    ops.append(f"bench,{EVENTS - 3 * len(ops) + 1}")
    for rank in range(RANKS_A_HOST):
        job = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_PROCID": str(rank)}
        run(WARPLIGHT, "profile", "-o", "host", workload, *ops, env=env | job)


def simulate(size: int) -> str:
    """A job in which each host has a copy of the recorded ranks, under names and ranks of its own."""
    source, job = Path("host.warplight"), Path(f"job{size}.warplight")
    shutil.copytree(source, job, ignore=shutil.ignore_patterns("*.parquet", "*-*.json"))
    (seats,) = (job / "ranks").iterdir()
    for first in range(0, size, RANKS_A_HOST):
        host = f"n{first // RANKS_A_HOST}"
        for path in source.glob("*/*.parquet"):
            shutil.copy(path, job / path.parent.name / f"{host}-{path.name}")
        for path in source.glob("*/*.json"):
            facts = json.loads(path.read_text())
            facts |= {"id": f"{host}-{facts['id']}", "host": host, "rank": first + facts["rank"]}
            (job / path.parent.name / f"{host}-{path.name}").write_text(json.dumps(facts))
            (seats / str(facts["rank"])).mkdir(exist_ok=True)
            (seats / f"{facts['rank']}.done").touch()
    return job.stem


def measure() -> Iterator[Figure]:
    record_one_host()
    small, large = simulate(128), simulate(1024)
    few, many = (fastest(*FEW_FILES, WARPLIGHT, "stats", job) for job in (small, large))
    aligned = run(WARPLIGHT, "stats", "-r", "host_clocks", "-f", "csv", large).stdout
    peer = fastest(sys.executable, "-c", QUERY, large)
    yield Figure(
        f"`stats` over 1,024 ranks of {EVENTS:,} events, with 1,024 open files allowed",
        f"{many.seconds:.1f} s, {many.peak_mb:.0f} MB; {aligned.count(',nccl,')} hosts aligned",
        f"15 s, 1 GB (DuckDB: {peer.seconds:.1f} s, {peer.peak_mb:.0f} MB)",
        many.seconds < 15 and many.peak_mb < 1000 and aligned.count(",nccl,") == 127,
    )
    growth = many.seconds / few.seconds
    yield Figure(
        "The same, against 128 ranks",
        f"{growth:.1f} times {few.seconds:.2f} s, and {few.peak_mb:.0f} MB",
        "8 times, and a quarter for noise",
        growth <= 10,
    )
