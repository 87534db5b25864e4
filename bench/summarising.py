"""A summary with exact medians, beside DuckDB on the same files."""

import sys
from collections.abc import Iterator

from .rig import WARPLIGHT, Figure, fastest, profile, ranges_program, standin

KERNELS = 100_000_000
RANGES = 30_000_000
QUERY = """import duckdb
duckdb.sql('''select name, sum(duration_ns), count(*), avg(duration_ns), median(duration_ns),
    min(duration_ns), max(duration_ns), stddev_samp(duration_ns)
    from 'run.warplight/%s/*.parquet' group by 1 order by 2 desc''').fetchall()"""


def beside_duckdb(summary: str, table: str, count: int, most: float) -> Figure:
    words = ["stats", "-r", summary, "-f", "csv", "run"]
    ours = fastest(WARPLIGHT, *words)
    peer = fastest(sys.executable, "-c", QUERY % table)
    return Figure(
        f"A summary of {count // 10**6} million {table}, with exact medians",
        f"{ours.seconds:.2f} s, {ours.peak_mb:.0f} MB",
        f"{most} × DuckDB's time ({peer.seconds:.2f} s, in {peer.peak_mb:.0f} MB); 512 MB",
        ours.seconds <= most * peer.seconds and ours.peak_mb < 512,
    )


def measure() -> Iterator[Figure]:
    workload, env = standin()
    profile(workload, f"bench,{2 * KERNELS}", env=env)
    yield beside_duckdb("cuda_gpu_kern_sum", "kernels", KERNELS, 1)
    profile(ranges_program(), "varied", RANGES)
    yield beside_duckdb("nvtx_sum", "ranges", RANGES, 0.4)
