"""Many ranks in one report, under a real two-node Slurm, Open MPI and MPICH. torchrun is in
test_torchrun.py."""

import contextlib
import os
import pty
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import WARPLIGHT, Cuda, Report, run, stats, wait_until, warplight
from jobs import kernels, training
from slurm import Cluster
from testbed import TESTER

SUMMARY = "The report is"
# Each node has its own boot id, so that neither can prove anything about the other's processes.
BOOT = """cat /proc/sys/kernel/random/uuid >"{folder}/$1.boot"
mount --bind "{folder}/$1.boot" /proc/sys/kernel/random/boot_id"""
# Does one rank's work, and then its arguments. The first of these variables is the innermost.
PROGRAM = """#!/bin/sh
rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${SLURM_PROCID:-${PMIX_RANK:-$PALS_RANKID}}}}
eval "exec workload push,step kernel,k$rank,$((rank + 1)),1000 pop sync $*"
"""
LAUNCHERS = {
    "srun": ["srun", "-N2", "-n4"],
    "open-mpi": [
        "mpirun.openmpi",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
        "4",
    ],
    "mpich": ["mpiexec.hydra", "-launcher", "fork", "-n", "4"],
}
MEET = "touch,up$rank await,up0 await,up1 await,up2 await,up3"


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(prefix="wl-ranks-", dir="/tmp") as name:
        folder = Path(name)
        shutil.copytree(Cuda().folder, folder / "bin")
        shutil.copy(WARPLIGHT, folder / "bin/warplight")
        (folder / "bin/program").write_text(PROGRAM)
        (folder / "bin/program").chmod(0o755)
        run("chmod", "-R", "a+rX", folder)
        settings = ["LaunchParameters=use_interactive_step"]
        with Cluster(settings, boot=BOOT.format(folder=folder)) as started:
            started.env["PATH"] = f"{folder}/bin:{started.env['PATH']}"
            started.env["LD_LIBRARY_PATH"] = f"{folder}/bin/driver:{folder}/bin/cupti"
            yield started, folder


class User:
    def __init__(self, cluster):
        self.cluster, self.options = cluster, {"user": TESTER, "env": {"HOME": Path.cwd()}}

    def run(self, *words, **options):
        for met in Path().glob("up?"):
            met.unlink()
        return self.cluster.run(*words, **self.options, **options)

    def start(self, *words):
        return self.cluster.start(*words, **self.options, stderr=subprocess.PIPE)

    def on_terminal(self, *words, typed=""):
        """All that a command shows on a terminal of its own, at which this has been typed."""
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        words = ["setsid", "--ctty", "--wait", "timeout", "--foreground", "120", *words]
        words = ["env", "SHELL=/bin/sh", *words]
        job = self.cluster.start(*words, **self.options, **streams, start_new_session=False)
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with contextlib.suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
        os.close(ours)
        assert job.wait() == 0, shown
        return shown.decode()

    def batch(self, script, *flags, meanwhile=lambda: None):
        """The output of a batch job, once it has ended."""
        Path("job.sh").write_text(f"#!/bin/bash\nset -e\n{script}\ntouch ended\n")
        self.run("sbatch", "--quiet", "-o", "said", "--open-mode=append", *flags, "job.sh")

        def has_ended():
            time.sleep(0.3)
            meanwhile()
            return not self.cluster.run("squeue", "-h").stdout

        wait_until(has_ended, 240)
        assert Path("ended").exists(), Path("said").read_text()
        return Path("said").read_text()


@pytest.fixture
def me(cluster, monkeypatch):
    home = tempfile.mkdtemp(dir=cluster[1])
    shutil.chown(home, TESTER.pw_uid, TESTER.pw_gid)
    monkeypatch.chdir(home)
    return User(cluster[0])


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_job_has_one_report_and_one_summary_and_the_next_job_replaces_it_only_by_force(me, name):
    profile = [*LAUNCHERS[name], "warplight", "profile", "-o", "run"]
    said = me.run(*profile, "program", MEET).stderr
    assert said.count(SUMMARY) == 1 and "ranks 0-3 exited with 0" in said and "warning" not in said
    assert Report().counts("kernels") == kernels(range(4))
    first = Report().processes
    hosts = {"n1", "n2"} if name == "srun" else {"head"}
    assert {it["host"] for it in first} == hosts and {it["rank"] for it in first} == {0, 1, 2, 3}
    # No other process, and on the other node no other kernel, could have known this.
    assert [it["exit"] for it in first] == [{"code": 0}] * 4

    said = me.run(*profile, "program", MEET).stderr
    assert said.count("warning") == 1 and "-f true" in said and Report().processes == first
    assert Report("run.2").counts("kernels") == kernels(range(4))

    said = me.run(*profile, "-f", "true", "--ranks", "0,2-3", "program", MEET).stderr
    assert said.count(SUMMARY) == 1 and Report().counts("kernels") == kernels([0, 2, 3])


def test_the_steps_of_one_batch_job_get_a_report_each(me):
    step = f"srun -n4 warplight profile program '{MEET}'; rm up?"
    Path("job.sh").write_text(f"#!/bin/sh\nset -e\n{step}\n{step}\nwarplight profile program\n")
    me.run("sbatch", "--quiet", "-N2", "-n4", "-o", "said", "job.sh")
    wait_until(lambda: Path("said").exists() and Path("said").read_text().count(SUMMARY) == 3, 120)
    found = [Report(f"report{number}").counts("kernels") for number in (1, 2, 3)]
    assert found == [kernels(range(4)), kernels(range(4)), kernels([0])]
    assert "warning" not in Path("said").read_text()


def test_a_slurm_rank_killed_with_its_launcher_is_reported_by_the_other_node(me):
    script = f"""[ $SLURM_PROCID = 1 ] || exec program '{MEET}' await,killed
        program '{MEET}' await,never & until [ -e up1 ] && [ -e up0 ] && [ -e up2 ] && [ -e up3 ]
        do sleep 0.05; done; touch killed; kill -9 $PPID $!"""
    job = me.start("srun", "-N2", "-n4", "warplight", "profile", "-o", "run", "sh", "-c", script)
    said = job.communicate(timeout=120)[1]
    assert said.count(SUMMARY) == 1 and "ranks 0,2-3 exited with 0" in said, said
    assert "of the 4 ranks of a Slurm step, rank 1 joined and did not finish" in said
    assert stats("nvtx_sum", "run")[0]["Instances"] == "4"


def test_when_open_mpi_ends_a_job_for_one_killed_rank_every_rank_s_ranges_are_kept(me):
    script = f"""[ $OMPI_COMM_WORLD_RANK = 2 ] && last=die,kill || last=await,never
        exec program '{MEET}' $last"""
    words = [*LAUNCHERS["open-mpi"], "warplight", "profile", "-o", "run", "sh", "-c", script]
    done = me.run(*words, status=128 + 9)
    assert done.stderr.count(SUMMARY) <= 1
    warplight("env", "--finish", "-o", "run")
    assert Report().counts("ranges") == {"step": 4}
    assert {it["rank"]: it["exit"] for it in Report().processes}[2] == {"signal": 9}
    assert {row["Complete"] for row in stats("rank_sum", "run")} == {"no"}


def test_skew_between_the_nodes_is_recovered(me):
    for rank in (0, 1):
        Path(f"ops{rank}").write_text(" ".join(training(skew_ns=4 * 10**9)(rank)))
    script = "exec workload $(cat ops$SLURM_PROCID) touch,up$SLURM_PROCID await,up0 await,up1"
    said = me.run("srun", "-N2", "warplight", "profile", "-o", "run", "sh", "-c", script).stderr
    query = "select max(start_ns + duration_ns) from {kernels} group by process order by process"
    (first,), (second,) = Report().sql(query)
    assert stats("host_clocks", "run")[1]["Offset (ns)"] == str(first - second)
    assert "n2 aligned to n1 by matching NCCL collectives" in said


def test_one_launcher_around_mpirun_records_the_chosen_ranks(me):
    profile = ["warplight", "profile", "-o", "run", "--ranks", "1-2"]
    assert "warning" not in me.run(*profile, *LAUNCHERS["open-mpi"], "program").stderr
    assert Report().counts("kernels") == kernels([1, 2])


RUN = f"warplight profile -o run program '{MEET}'"


def assert_one_report(said, name="run"):
    assert Report(name).counts("kernels") == kernels(range(4)), said
    assert sorted(it["rank"] for it in Report(name).processes) == [0, 1, 2, 3]
    assert "ranks 0-3 exited with 0" in said and "warning" not in said, said


@pytest.mark.parametrize(
    ("shell", "step"),
    [(["salloc", "-N2", "-n4"], "srun"), (["srun", "-N2", "-n4", "--pty", "sh"], "srun --overlap")],
)
def test_a_shell_of_slurm_s_records_alone_and_a_step_typed_there_is_one_job(me, shell, step):
    typed = f"warplight profile -o alone program; {step} {RUN}; exit\n"
    assert_one_report(me.on_terminal(*shell, typed=typed))
    assert Report("alone").counts("kernels") == kernels([0])
    assert not (Report("alone").folder / "ranks").exists()


def test_the_task_that_srun_gives_the_terminal_is_a_rank_like_the_others(me):
    me.on_terminal("srun", "-N2", "-n4", "--pty", "sh", "-c", RUN)
    assert Report().counts("kernels") == kernels(range(4))
    assert len(list(Path().glob("*.warplight"))) == 1


@pytest.mark.parametrize(
    ("size", "launcher"),
    [
        (4, "srun"),
        (32, "srun"),
        (4, "srun sh -c 'export RANK=$SLURM_PROCID; \"$@\"; exit' sh"),
        (32, " ".join(LAUNCHERS["open-mpi"]) + " --mca ras ^slurm --mca plm ^slurm"),
    ],
)
def test_a_rank_that_the_batch_script_exported_gives_way_to_each_task_s_own(me, size, launcher):
    exports = f"export RANK=$SLURM_PROCID WORLD_SIZE={size} MASTER_ADDR=n1 MASTER_PORT=29500"
    assert_one_report(me.batch(f"{exports}\n{launcher} {RUN}", "-N2", "-n4"))


def test_one_launcher_around_srun_is_no_rank_for_what_the_batch_script_exported(me):
    exports = "export RANK=$SLURM_PROCID WORLD_SIZE=4 MASTER_ADDR=n1"
    said = me.batch(f"{exports}\nwarplight profile -o run srun -w n1 program", "-N1", "-n4")
    assert sorted(it["rank"] for it in Report().processes) == [0, 1, 2, 3]
    assert "warning" not in said and "waiting" not in said, said


def test_workers_that_each_task_starts_by_hand_keep_the_ranks_that_it_gives_them(me):
    Path("node.sh").write_text(
        "for i in 0 1; do r=$((2 * SLURM_PROCID + i))\n"
        "RANK=$r WORLD_SIZE=4 MASTER_ADDR=n1 warplight profile -o run workload kernel,k$r,$((r + 1)),9"
        " sync touch,up$r await,up0 await,up1 await,up2 await,up3 & done; wait"
    )
    assert_one_report(me.run("srun", "-N2", "sh", "node.sh").stderr)


@pytest.mark.parametrize("plugin", ["pmix", "pmi2", "cray_shasta"])
def test_a_step_is_one_job_whichever_mpi_plugin_adds_its_variables(me, plugin):
    assert_one_report(me.run("srun", "-N2", "-n4", f"--mpi={plugin}", "sh", "-c", RUN).stderr)
    assert '"size": 4' in next(Report().folder.glob("ranks/*/job.json")).read_text()


@pytest.mark.parametrize(("plugin", "name"), [("pmix", "PMIx"), ("cray_shasta", "PALS")])
def test_the_variables_of_pmix_or_of_pals_are_enough(me, plugin, name):
    """Slurm's plugins set them, and the task drops all the rest."""
    script = f"unset ${{!SLURM_@}} ${{!PMI_@}}; {RUN}"
    assert_one_report(me.run("srun", "-N2", "-n4", f"--mpi={plugin}", "bash", "-c", script).stderr)
    assert f"a {name} job" in next(Report().folder.glob("ranks/*/job.json")).read_text()


def test_a_requeued_job_keeps_the_reports_of_its_first_attempt(me):
    script = f"""rm -f up?; srun {RUN}; warplight profile -o alone -f true program
        [ -n "$SLURM_RESTART_COUNT" ] || {{ scontrol requeue $SLURM_JOB_ID; sleep 600; }}"""

    def hurry():
        """Slurm makes a requeued job wait for two minutes. Its old credential takes seconds to go."""
        listed = me.cluster.run("squeue", "-h", "-t", "PD", "-o", "%A %r").stdout.split()
        if listed[1:] == ["BeginTime"] and not Path("hurried").exists():
            Path("hurried").touch()
            me.cluster.run("scontrol", "update", f"JobId={listed[0]}", "StartTime=now+3")

    said = me.batch(script, "-N2", "-n4", "--requeue", meanwhile=hurry)
    for attempt in ("", ".restart1"):
        assert_one_report(said, f"run{attempt}")
        assert Report(f"alone{attempt}").counts("kernels") == kernels([0])
