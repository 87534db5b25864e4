"""Jobs of several ranks with no launcher: its variables, and hosts made of namespaces."""

import subprocess
import uuid
from pathlib import Path

from harness import WARPLIGHT, environment, wait_until

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
ON_HOST = 'hostname "$1"; shift; exec "$@"'
ON_OTHER_KERNEL = f'mount --bind "$1.boot" /proc/sys/kernel/random/boot_id; {ON_HOST}'


def slurm(rank, size, job=1):
    step = {"SLURM_JOB_ID": 77001234, "SLURM_STEP_ID": job, "SLURM_STEP_NUM_TASKS": size}
    return step | {"SLURM_PROCID": rank}


def open_mpi(rank, size, job=1):
    world = {"OMPI_COMM_WORLD_SIZE": size, "PMIX_NAMESPACE": f"prterun-head-{job}@1"}
    return world | {"OMPI_COMM_WORLD_RANK": rank, "PMIX_RANK": rank}


def flux(rank, size, job=1):
    """Inside the Slurm step of its brokers."""
    own = {"FLUX_JOB_ID": f"\u0192{job}", "FLUX_TASK_RANK": rank, "FLUX_JOB_SIZE": size}
    return slurm(0, 2) | own


def pals(rank, size, job=1):
    return {"PALS_APID": f"5d3c-{job}", "PALS_RANKID": rank, "PALS_LOCAL_SIZE": 1}


def pmix(rank, size, job=1):
    return {"PMIX_NAMESPACE": f"prterun-head-{job}@1", "PMIX_RANK": rank}


def deepspeed(rank, size, job=1):
    """Under the one task that `srun` starts on each node."""
    store = {"MASTER_ADDR": "n0", "MASTER_PORT": 29500, "CROSS_RANK": rank // 2}
    return slurm(rank // 2, size // 2, job) | store | {"RANK": rank, "WORLD_SIZE": size}


def torchrun(rank, size, job=1):
    """With its defaults on several nodes, where nothing tells one job from the next."""
    store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "TORCHELASTIC_RUN_ID": "none"}
    agent = {
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_ERROR_FILE": f"/tmp/torchelastic_{job}_{rank}/none_x/attempt_0/0/error.json",
    }
    return store | agent | {"RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": 1}


def launch(*words, env, host=None, own_kernel=False):
    """Starts `warplight profile` in a session of its own."""
    prefix = []
    if own_kernel and not Path(f"{host}.boot").exists():
        Path(f"{host}.boot").write_text(f"{uuid.uuid4()}\n")
    if host:
        script = ON_OTHER_KERNEL if own_kernel else ON_HOST
        prefix = ["unshare", "-Urum", "sh", "-ec", script, "sh", host]
    return subprocess.Popen(
        [str(word) for word in (*prefix, WARPLIGHT, "profile", *words)],
        env=environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(launchers, statuses=None):
    """All that the launchers printed, once they have ended with these statuses."""
    printed = [launcher.communicate(timeout=120) for launcher in launchers]
    stdout, stderr = ("".join(stream) for stream in zip(*printed, strict=True))
    found = [launcher.returncode for launcher in launchers]
    assert found == (statuses or [0] * len(launchers)), stderr
    assert "panicked" not in stderr and "standin: violation" not in stderr, stderr
    return stdout, stderr


def work(rank):
    """Tells one rank's rows from another's."""
    return ["push,step", f"kernel,k{rank},{rank + 1},1000", "pop", "sync"]


def kernels(ranks):
    return {f"k{rank}": rank + 1 for rank in ranks}


def start_job(cuda, size, *flags, of=slurm, job=1, ops=work, host=None, ranks=None, **options):
    """Starts the ranks at once. Each program does its work, and then waits for `release`."""

    def one(rank):
        held = [f"touch,up-{job}-{rank}", f"await,go-{job}"]
        words = [*flags, cuda.workload, *ops(rank), *held]
        env = cuda.env() | of(rank, size, job)
        return launch(*words, env=env, host=host and host(rank), **options)

    ranks = range(size) if ranks is None else ranks
    launchers = [one(rank) for rank in ranks]
    for rank, launcher in zip(ranks, launchers, strict=True):
        up = Path(f"up-{job}-{rank}")
        wait_until(lambda up=up, launcher=launcher: up.exists() or launcher.poll() is not None, 120)
        up.unlink(missing_ok=True)
    return launchers


def release(launchers, statuses=None, job=1):
    go = Path(f"go-{job}")
    go.touch()
    printed = finish(launchers, statuses)
    go.unlink()
    return printed


def run_job(cuda, size, *flags, statuses=None, job=1, **options):
    return release(start_job(cuda, size, *flags, job=job, **options), statuses, job)


def training(skew_ns=0, steps=12):
    """Work that queues behind a kernel of a minute, so that its times owe nothing to the machine's
    load. Ranks enter each all-reduce at different times and leave together, `skew_ns` later."""

    def ops(rank):
        words = [f"kernel,hold,1,{60_000_000_000 + skew_ns * rank}"]
        for step in range(steps):
            length, wait = 3_000_000 + step * step * 41_000, (step * 7 + rank * 5) % 4 * 300_000
            words += [f"kernel,compute,1,{length - wait}", f"kernel,{ALL_REDUCE},1,{20_000 + wait}"]
        return words

    return ops
