"""Containers under a real Slurm and Open MPI. Pyxis and Enroot are stand-ins; the others are real."""

import shutil
from pathlib import Path

import pytest
from harness import Report, run
from jobs import kernels
from slurm import Cluster
from testbed import TESTER, WORK, assert_exact

HERE = Path(__file__).parent
PROFILE = ["warplight", "profile", "-o", "run"]
PYXIS = ["srun", "-N2", "--ntasks-per-node=2", "--container-image=cuda"]
PER_RANK = [
    "/bin/sh",
    "-c",
    "exec /bin/workload kernel,k$SLURM_PROCID,$((SLURM_PROCID + 1)),9 sync",
]
# Neither node can prove anything about the other's processes, and only n1 has the folder `local`.
BOOT = """cat /proc/sys/kernel/random/uuid >"{folder}/$1.boot"
mount --bind "{folder}/$1.boot" /proc/sys/kernel/random/boot_id
[ "$1" = n1 ] || mount -t tmpfs tmpfs "{folder}/local"
"""


@pytest.fixture(scope="module")
def enroot(bed):
    """The folder of its containers."""
    folder = bed.folder / "enroot"
    shutil.copy(HERE / "enroot", bed.bin)
    for name in ["cuda", "no-cupti"]:
        shutil.copytree(bed.images[name], folder / name, symlinks=True)
    (folder / "local").mkdir()
    run("chown", "-R", TESTER.pw_uid, folder)
    return folder


@pytest.fixture(scope="module")
def cluster(bed, enroot):
    plugin = enroot / "pyxis.so"
    run("cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", HERE / "pyxis.c", "-o", plugin)
    (enroot / "plugins").write_text(f"required {plugin} {bed.bin}/enroot {enroot}\n")
    settings = [f"PlugStackConfig={enroot}/plugins"]
    with Cluster(settings, boot=BOOT.format(folder=enroot)) as started:
        yield started


def on_login_node(cluster, user, *words, env=None, **options):
    own = {name: value for name, value in user.env.items() if value is not None}
    return cluster.run(*words, user=TESTER, env=own | (env or {}), **options)


@pytest.mark.parametrize("flags", [[], ["--export=NONE"], ["--export", "HOME"]])
def test_every_rank_of_a_pyxis_step_records_into_one_report(cluster, tester, flags):
    said = on_login_node(cluster, tester, *PROFILE, *PYXIS, *flags, *PER_RANK).stderr
    report = Report()
    assert report.counts("kernels") == kernels(range(4)) and report.logs == []
    assert {(it["rank"], it["host"]) for it in report.processes} == {
        (rank, f"n{rank // 2 + 1}") for rank in range(4)
    }
    assert "warning" not in said and list(report.folder.rglob("*.so*")) == []


def test_a_pyxis_step_in_a_batch_script_records_with_the_hosts_cupti(cluster, tester):
    step = " ".join(
        [*PROFILE, "srun --container-image no-cupti", *PER_RANK[:2], f"'{PER_RANK[2]}'"]
    )
    Path("job.sh").write_text(f"#!/bin/sh\n{step}\n")
    env = {"LD_LIBRARY_PATH": tester.bed.cupti.parent}
    on_login_node(cluster, tester, "sbatch", "-W", "-N2", "-n4", "-o", "said", "job.sh", env=env)
    assert Report().counts("kernels") == kernels(range(4)), Path("said").read_text()
    assert sorted(it["rank"] for it in Report().processes) == [0, 1, 2, 3]


def test_a_capture_range_reaches_a_pyxis_step(cluster, tester):
    window = ["-c", "nvtx", "-p", "hot", "--capture-range-end", "stop"]
    ops = ["kernel,before,5,10", "push,hot", "kernel,inside,7,10", "sync", "pop"]
    step = ["srun", "--container-image=cuda", "/bin/workload", *ops]
    on_login_node(cluster, tester, *PROFILE, *window, *step)
    assert Report().counts("kernels") == {"inside": 7}


@pytest.mark.parametrize("by", ["flag", "variable"])
def test_the_users_own_mounts_stay_and_any_name_will_do(cluster, tester, by):
    before = set(tester.home.glob("warplight-*"))
    Path("data").write_text("mine\n")
    mounts = f"{Path.cwd()}/data:/data:ro"
    flags = ["--container-mounts", mounts] if by == "flag" else []
    env = {"PYXIS_CONTAINER_MOUNTS": mounts, "PYXIS_CONTAINER_IMAGE": "cuda"}
    command = ["srun", *flags, "/bin/sh", "-c", 'cat /data; exec "$@"', "sh", *WORK]
    if flags:
        command.insert(1, "--container-image=cuda")
    words = ["warplight", "profile", "-o", "a:b, c", *command]
    report = Report("a:b, c", on_login_node(cluster, tester, *words, env=None if flags else env))
    assert_exact(report, tester)
    assert report.stdout == "mine\n" and set(tester.home.glob("warplight-*")) == before


def test_a_node_that_cannot_see_the_report_runs_its_ranks_and_is_missed(cluster, tester, enroot):
    name = enroot / "local/run"
    done = on_login_node(cluster, tester, "warplight", "profile", "-o", name, *PYXIS, *PER_RANK)
    assert Report(name).counts("kernels") == kernels([0, 1])
    assert "of 2 nodes, only n1 left logs" in done.stderr


@pytest.mark.parametrize("command", [PYXIS, ["srun", "-N2"]])
def test_the_login_nodes_missing_driver_is_not_the_cause(cluster, tester, command):
    said = on_login_node(cluster, tester, *PROFILE, *command, "/bin/true").stderr
    assert "[cuda-not-started]" in said and "no-driver" not in said


def test_enroot_start_records(tester, enroot):
    env = {"ENROOT_DATA_PATH": enroot}
    start = ["enroot", "start", "--root", "-e", "A=b", "cuda", *WORK]
    assert_exact(tester.profile(*start, name="a:b c", env=env), tester)


@pytest.mark.parametrize(
    ("launcher", "tool"),
    [
        ("srun -N2 -n2", "enroot"),
        ("srun -N2 -n2", "docker"),
        ("srun -N2 -n2", "apptainer"),
        ("mpirun.openmpi --oversubscribe --mca oob_tcp_if_include lo -n 2", "docker"),
    ],
)
def test_each_rank_records_in_the_container_that_it_starts(cluster, docker, enroot, launcher, tool):
    start = {
        "enroot": ["enroot", "start", "cuda"],
        "docker": ["docker", "run", "--rm", "--network", "none", docker.image()],
        "apptainer": ["apptainer", "exec", docker.bed.images["cuda"]],
    }[tool]
    words = [*PROFILE, *launcher.split(), *start, *WORK]
    said = on_login_node(cluster, docker, *words, env={"ENROOT_DATA_PATH": enroot}).stderr
    assert Report().counts("kernels") == {"saxpy": 60} and Report().logs == []
    assert sorted(it["rank"] for it in Report().processes) == [0, 1]
    assert said.count("The report is") == 1 and "ranks 0-1 exited with 0" in said
