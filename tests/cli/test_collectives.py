"""Collectives: NCCL's payloads, PyTorch's arguments, bandwidth, and matching across ranks."""

import json
from pathlib import Path

import pytest
from harness import PYTHON, TRACES, built, stats, warplight
from jobs import launch, slurm
from living import now
from readers import perfetto
from stacking import profiled, script, with_gpu
from timelines import ALL_REDUCE, Program, findings

HEADINGS = (
    "Time (%),Total Time (ns),Instances,Bytes,Ranks,Alg BW (GB/s),Bus BW (GB/s),"
    "Wait Time (ns),Group,Operation"
)
CALLS = """
    import gpu, nccl, nvtx
    nccl.init(0xA, 4)
    nccl.call("ncclAllReduce", 0xA, 1)
    gpu.wait()
    with nvtx.annotate("hot"):
        nccl.call("ncclAllReduce", 0xA, 2_000_000)
        nccl.call("ncclAllGather", 0xA, 250_000)
        with nccl.group(), nccl.group():
            nccl.call("ncclSend", 0xA, 3000)
            nccl.call("ncclRecv", 0xA, 3000)
            nccl.call("ncclSend", 0xA, 1000)
        gpu.wait()
"""


def with_nccl():
    return {"NCCL_STANDIN": built("nccl.c", "-shared", "-fPIC", name="libnccl-standin.so")}


def figures(*words):
    """By operation and size: the count, the ranks, and both bandwidths."""

    def number(text):
        return float(text) if text else None

    columns = ["Instances", "Ranks", "Alg BW (GB/s)", "Bus BW (GB/s)"]
    return {
        (row["Operation"], number(row["Bytes"])): tuple(number(row[it]) for it in columns)
        for row in stats("collective_sum", *words)
    }


# Each kernel takes 20 µs.
EXPECTED = {
    ("AllReduce", 2_000_000): (1, 4, 100, 150),
    ("AllGather", 1_000_000): (1, 4, 50, 37.5),
    ("SendRecv", 4000): (1, 4, 0.2, 0.2),
}


def test_payloads_give_sizes_and_bandwidth_though_the_communicator_began_before_the_window():
    script(CALLS)
    report = profiled("-c", "nvtx", "-p", "hot", "--capture-range-end", "stop", env=with_nccl())
    assert warplight("stats", "-r", "collective_sum", "-f", "csv", "run").stdout.startswith(
        HEADINGS
    )
    assert figures("run") == EXPECTED
    rows = [(it["function"], it["sequence"], it["reduction"]) for it in report.rows("collectives")]
    assert rows[:2] == [("ncclAllReduce", 2, "max"), ("ncclAllGather", 3, "max")]
    assert report.counts("ranges")["ncclGroupEnd"] == 2


@pytest.mark.parametrize("export", ["run.json", "run.sqlite"])
def test_an_export_keeps_them(export):
    script(CALLS)
    profiled(env=with_nccl())
    warplight("export", "-o", export, "run")
    assert stats("collective_sum", export) == stats("collective_sum", "run")


def test_perfetto_shows_them():
    script(CALLS)
    profiled("--export", "perfetto", env=with_nccl())
    query = "select max(int_value) from args where key like '%In%msg%nelems'"
    assert perfetto("run.pftrace", query) == [[(2_000_000,)]]


def test_a_graph_keeps_the_collectives_of_its_capture():
    script("""
        import gpu, nccl, nvtx
        nccl.init(0xA, 4)
        gpu.begin_capture()
        nccl.call("ncclAllReduce", 0xA, 2_000_000)
        with nccl.group():
            nccl.call("ncclAllGather", 0xA, 250_000)
        graph = gpu.end_capture()
        with nvtx.annotate("hot"):
            for _ in range(3):
                gpu.replay(graph)
            gpu.wait()
    """)
    profiled("-c", "nvtx", "-p", "hot", "--capture-range-end", "stop", env=with_nccl())
    assert figures("run") == {key: (3, *it[1:]) for key, it in list(EXPECTED.items())[:2]}
    assert "NCCL:ncclAllReduce" in [it["Range"] for it in stats("nvtx_gpu_proj_sum", "run")]


SPLIT = """
    import gpu, nccl, os
    nccl.init(0xA, 4)
    own = 0xB0 + int(os.environ.get("SLURM_PROCID", 0)) // 2
    nccl.init(own, 4, parent=0xA)
    nccl.call("ncclAllReduce", own, 2_000_000)
    gpu.wait()
"""


def test_a_split_does_not_take_its_parents_size():
    script(SPLIT)
    profiled(env=with_nccl())
    assert figures("run") == {("AllReduce", 2_000_000): (1, None, 100, None)}


def start_ranks(count):
    env = with_gpu(**with_nccl())
    return [
        launch("-o", "run", PYTHON, "train.py", env=env | slurm(it, count)) for it in range(count)
    ]


def test_its_size_is_counted_where_every_rank_is_recorded():
    script(SPLIT)
    for rank in start_ranks(4):
        rank.communicate(timeout=120)
    rows = stats("collective_sum", "run")
    assert [(it["Ranks"], it["Instances"], it["Wait Time (ns)"]) for it in rows] == [
        ("2", "2", "0")
    ] * 2


def test_a_malformed_payload_is_counted_and_skipped():
    script("import gpu, nccl\nnccl.call('ncclAllReduce', 1, 8, missing_bytes=16)\ngpu.wait()")
    report = profiled(env=with_nccl())
    assert report.process["losses"]["bad_payloads"] == 1 and report.rows("ranges")
    assert figures("run") == {("ncclDevKernel_Generic", None): (1, None, None, None)}


def test_now_names_the_last_collective_and_the_rank_that_has_not_entered_it():
    script("""
        import nccl, os, time
        rank = os.environ["SLURM_PROCID"]
        nccl.init(0xA, 3)
        for _ in range(6 if rank == "1" else 7):
            nccl.call("ncclAllReduce", 0xA, 4_000_000)
        print(flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
    """)
    ranks = start_ranks(3)
    try:
        assert all(rank.stdout.readline() for rank in ranks)
        text, view = warplight("now", "run").stdout, now("run")
    finally:
        Path("go").touch()
        for rank in ranks:
            rank.communicate(timeout=120)
    assert "Rank 1 has not entered AllReduce number 7 (4.00 MB) of communicator 0x" in text
    assert text.count("last entered AllReduce number 7") == 2
    assert [it["collectives"][0]["sequence"] for it in view["processes"]] == [7, 6, 7]
    assert view["awaited_collectives"][0]["missing_ranks"] == [1]


def collective(program, length, size, group="0", sequence=None, ranks=2):
    arguments = {"Collective name": "allreduce", "dtype": "Float", "Group size": ranks}
    arguments |= {"In msg nelems": size // 4, "Out msg nelems": size // 4}
    arguments |= {"Process Group Name": group} | ({"Seq": sequence} if sequence else {})
    program.kernel(ALL_REDUCE, length, **arguments)


def job(body, steps=(range(12), range(12)), clocks=(0, 0)):
    """A folder of two ranks, each with its own stretch of steps."""
    for rank, numbers in enumerate(steps):
        program = Program(rank=rank, clock=clocks[rank])
        program.facts["host_name"] = f"node{rank}"
        for number in numbers:
            program.now = 1000 + 10_000 * number
            with program.range(f"step {number}"):
                body(program, rank, number)
                program.sync()
        program.save(f"job/rank{rank}.json")
    return "job"


def late_rank(program, rank, number):
    with program.range("train.py(7): step", "python_function"):
        program.kernel("compute", 6000 if rank else 3000)
        collective(program, 1000 if rank else 4000, 8_000_000, sequence=number + 1)


def test_ranks_are_matched_by_number_and_the_shortest_gives_the_bandwidth():
    folder = job(late_rank, steps=(range(30), range(20, 50)))
    (row,) = stats("collective_sum", folder)
    assert (row["Alg BW (GB/s)"], row["Bus BW (GB/s)"]) == ("8.000", "8.000")
    assert (row["Instances"], row["Wait Time (ns)"]) == ("60", str(10 * 3_000_000))


def test_the_late_rank_is_named_with_its_line():
    finding = findings(job(late_rank))["straggler"]
    assert finding["title"] == "The others wait for Rank 1"
    assert [(it["file"], it["line"]) for it in finding["source"]] == [("train.py", 7)]


def test_clocks_are_aligned_by_number_where_every_step_looks_alike():
    folder = job(late_rank, steps=(range(30), range(5, 35)), clocks=(0, 23_456))
    offsets = [int(row["Offset (ns)"]) for row in stats("host_clocks", folder)]
    assert offsets == [0, -23_456_000]


def test_one_rank_has_no_wait_time_and_two_jobs_are_not_matched():
    job(late_rank)
    other = json.loads(Path("job/rank0.json").read_text())
    for event in other["traceEvents"]:
        event["ts"] += 7_000_000
    Path("other.json").write_text(json.dumps(other))
    for inputs in (["job/rank0.json"], ["job/rank0.json", "other.json"]):
        assert stats("collective_sum", *inputs)[0]["Wait Time (ns)"] == ""


@pytest.mark.parametrize(("size", "is_found"), [(4000, True), (4_000_000, False)])
def test_many_small_collectives(size, is_found):
    def body(program, *_):
        program.kernel("compute", 5000)
        for _ in range(50):
            collective(program, 40, size)

    assert ("small-collectives" in findings(job(body))) == is_found


@pytest.mark.parametrize(("length", "is_found"), [(4000, True), (900, False)])
def test_a_group_that_is_far_slower_than_another(length, is_found):
    def body(program, *_):
        program.kernel("compute", 4000)
        collective(program, 400, 8_000_000, group="fast")
        collective(program, length, 8_000_000, group="slow")

    found = findings(job(body))
    assert ("slow-collectives" in found) == is_found
    assert not is_found or "`slow`" in found["slow-collectives"]["evidence"][0]


def test_waiting_is_not_taken_for_a_slow_link():
    assert "slow-collectives" not in findings(job(late_rank))


@pytest.mark.real_traces
def test_real_traces_give_their_sizes():
    assert figures(TRACES / "vllm-b200.json.gz")["AllGather", 402_176] == (1, 8, 18.32, 16.03)
    assert figures(TRACES / "nccl-a100.json.gz")["AllReduce", 8_196_000] == (3, 2, 2.08, 2.08)
    assert ("AllReduce", 4 * 19_618_307) in figures(TRACES / "two-ranks")
