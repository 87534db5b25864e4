"""Ranks under the real launchers of PyTorch and DeepSpeed, on a network of their own."""

import shlex
from pathlib import Path

import pytest
from harness import ROOT, WARPLIGHT, Cuda, Report, run
from jobs import kernels

PYTHON = ROOT / "target/system-tools/torch/bin/python"
# The C library resolves no name unless there is an address besides 127.0.0.1.
NETWORK = "hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo"
# In the first attempt, the second node's workers fail once all four have recorded. The others wait,
# as they would in a collective, until their agent ends them.
WORKER = """
[ -e failed ] && attempt=1 || attempt=0
$WORKLOAD kernel,k$RANK,$((RANK + 1)),1000 sync touch,$attempt-$RANK \\
    await,$attempt-0 await,$attempt-1 await,$attempt-2 await,$attempt-3
echo "$TORCHELASTIC_RESTART_COUNT" >>counts$attempt
[ $attempt = 1 ] && exit 0
[ $NODE = 0 ] && exec sleep 600
until [ "$(wc -l <counts0)" = 4 ]; do sleep 0.1; done
touch failed
exit 1
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def isolated(script):
    cuda = Cuda()
    env = cuda.env() | {"WORKLOAD": cuda.workload, "HOME": Path.cwd(), "TMPDIR": Path.cwd()}
    private = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return run("unshare", *private, "sh", "-ec", f"{NETWORK}\n{script}", env=env).stderr


def line(*words):
    return shlex.join(str(word) for word in words)


@pytest.mark.parametrize("flags", [[], ["-f", "true"]])
def test_two_nodes_recover_from_a_failure_and_each_attempt_has_its_report(flags):
    Path("worker.sh").write_text(WORKER)
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nnodes", 2, "--nproc-per-node", 2]
    torchrun += ["--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:29400"]
    node = line(
        *torchrun, "--no-python", WARPLIGHT, "profile", "-o", "run", *flags, "sh", "worker.sh"
    )
    said = isolated(f"NODE=0 {node} & NODE=1 {node}; wait $!")
    assert sorted(Path("counts1").read_text().split()) == ["0", "0", "1", "1"], said
    assert sorted(it.stem for it in Path().glob("*.warplight")) == ["run", "run.restart1"], said
    for name in ("run", "run.restart1"):
        assert Report(name).counts("kernels") == kernels(range(4))
    assert said.count("this attempt records to run.restart1.warplight") == 1


def test_deepspeed_s_ranks_share_a_report_and_its_local_rank_reaches_the_script():
    Path("train.py").write_text(
        "import os, sys\nopen('words' + os.environ['RANK'], 'w').write(' '.join(sys.argv[1:]))\n"
    )
    Path("hosts").write_text("localhost slots=2\n")
    flags = ["--hostfile", "hosts", "--no_ssh_check", "--master_addr", "localhost", "--no_python"]
    deepspeed = [PYTHON, "-m", "deepspeed.launcher.runner", *flags]
    profile = [WARPLIGHT, "profile", "-o", "run", PYTHON, "train.py", "fit", "--fast"]
    assert "ranks 0-1 exited with 0" in isolated(line(*deepspeed, *profile))
    for rank in (0, 1):
        assert Path(f"words{rank}").read_text() == f"--local_rank={rank} fit --fast"
