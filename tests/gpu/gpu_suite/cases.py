"""Every case, in the order of running: the cheap ones first. A new check is one more row."""

from collections.abc import Callable
from typing import NamedTuple

from . import (
    accuracy,
    advice,
    blocks,
    busy,
    counter_access,
    counters,
    delivery,
    doctor,
    fixtures,
    frameworks,
    live,
    memory,
    operators,
    overhead,
    replay,
    stacks,
    threads,
    training,
)
from .results import Result
from .rig import Rig


class Case(NamedTuple):
    name: str
    run: Callable[[Rig, Result], None]
    # Several times what it should need, and little enough that a hang leaves time for the rest.
    limit_seconds: float
    question: str


# fmt: off
CASES = [
    # These need nothing to be built, and run while the compiler does.
    Case("doctor", doctor.doctor, 60, "Does doctor find that tracing works, on every GPU?"),
    Case("demo", accuracy.demo, 20, "Does the demo record kernels and ranges?"),

    # CUDA C++, traced.
    Case("cuda-cpp", accuracy.cuda_cpp, 20, "Are counts and times right for CUDA C++?"),
    Case("clocks", threads.clocks, 20, "Do the program, NVTX and CUPTI agree on time and thread?"),
    Case("fixtures-cpp", fixtures.of_cuda_cpp, 20, "Do the saved buffers agree with the report?"),
    Case("graph-trace", accuracy.whole_graphs, 20, "Does --cuda-graph-trace choose the records?"),
    Case("capture-range", delivery.capture_range, 20, "Does -c keep only its window?"),
    Case("on-demand", live.window, 25, "Do start and stop keep only what came between them?"),
    Case("peer-copies", accuracy.peer_copies, 20, "Are copies between GPUs recorded once each?"),
    Case("exit-flush", delivery.exit_flush, 30, "Do the flushes at exit and reset deliver all?"),
    Case("kill-idle", delivery.kill_idle, 20, "What does SIGKILL lose on a mostly idle GPU?"),
    Case("kill-loaded", delivery.kill_loaded, 20, "What does SIGKILL lose with a full queue?"),
    Case("busy-stop", busy.window, 25, "Does stop get the records of an always busy GPU?"),
    Case("busy-now", busy.watched_and_killed, 25, "Do an always busy GPU's records come in time?"),
    Case("threads", threads.hundred_threads, 40, "Are 100 threads recorded exactly and cheaply?"),
    Case("overhead-armed", overhead.armed, 25, "What do an armed session and a recorder add?"),
    Case("launch-callback", overhead.launch_callback, 25, "What does a launch callback cost?"),

    # CUDA C++, counted.
    Case("counters-access", counter_access.answers_agree, 40, "Do doctor and kernels know the truth?"),
    Case("counters-fallback", replay.without_a_turn, 20, "Does tracing take over in mid-run?"),
    Case("range-profiler", counter_access.range_profiler_in_callbacks, 20, "Do Start and Stop work in callbacks?"),
    Case("counters-replay", replay.is_harmless, 25, "Are results unchanged, and do graphs run?"),
    Case("counters-known", counters.known_by_arithmetic, 40, "Do counters equal what arithmetic gives?"),
    Case("counters-shared", replay.two_at_once, 30, "Do two runs on one GPU both get counters?"),
    Case("counters-unsafe", replay.shared_memory, 25, "Is shared memory left unreplayed?"),
    Case("counters-gpu-busy", replay.behind_a_waiting_kernel, 35, "Is a launch behind endless work skipped?"),

    # Python, where each process takes seconds to start.
    Case("fixtures-pytorch", fixtures.of_pytorch, 60, "Do the saved buffers agree with the report?"),
    Case("pytorch", accuracy.pytorch, 50, "Are counts and times right for PyTorch?"),
    Case("stacks-pytorch", stacks.pytorch, 40, "Does PyTorch's work have its line and operator?"),
    Case("block-pytorch", blocks.pytorch, 50, "Does a block in running PyTorch hold just its work?"),
    Case("operators", operators.shapes, 40, "Do shapes give a product's FLOPs and rate?"),
    Case("memory-peak", memory.peak, 50, "Is the peak PyTorch's own, with either kind of segment?"),
    Case("memory-full", memory.out_of_memory_in_pytorch, 40, "Does running out get a post-mortem?"),
    Case("memory-full-cupy", memory.out_of_memory_in_cupy, 40, "Does it in CuPy?"),
    Case("health", memory.health, 40, "Is power what nvidia-smi says, and can activity be read?"),
    Case("stacks-graph", stacks.graph, 40, "Do a graph's kernels keep their capture's lines?"),
    Case("stacks-cupy", stacks.cupy, 40, "Does CuPy's work have its line?"),
    Case("block-cupy", blocks.cupy, 50, "Does a block in running CuPy?"),
    Case("dataloader", frameworks.dataloader, 40, "Are forked workers unharmed, and recorded?"),
    Case("beside-torch", delivery.beside_torch_profiler, 40, "What happens beside torch.profiler?"),
    Case("jax", frameworks.jax, 60, "Is every step of a JAX program recorded?"),
    Case("counters-pytorch", counters.pytorch, 60, "Is a bf16 product near its dense roof?"),
    Case("graphs", accuracy.graphs, 45, "Are counts and times right for CUDA graphs?"),
    Case("nccl", frameworks.nccl_one_gpu, 60, "Are NCCL's kernels and ranges recorded?"),
    Case("nccl-two-gpus", frameworks.nccl_two_gpus, 50, "Are both ranks' collectives recorded?"),
    Case("counters-nccl", replay.collectives, 45, "Does a job with collectives survive kernels?"),
    Case("advice-graph", advice.graph, 45, "Does a graph gain what launch-bound allows?"),
    Case("advice-pinned", advice.pinned_memory, 45, "Does pinning gain what pageable-copies allows?"),
    Case("advice-sync", advice.removed_sync, 45, "Does one sync fewer gain what sync-in-loop allows?"),

    # The targets for overhead. They come before the last group, which adds least if time runs out.
    Case("training-gpu-bound", training.gpu_bound, 100, "Does recording add under 1% to a step?"),
    Case("training-launch-bound", training.launch_bound, 120, "Does it add less than torch.profiler?"),

    Case("triton", accuracy.triton, 60, "Are counts and times right for Triton?"),
    Case("cupy", accuracy.cupy, 60, "Are counts and times right for CuPy?"),
    Case("cuda-cpp-torch", accuracy.cuda_cpp_against_torch, 40, "Does torch.profiler see the same in C++?"),
    Case("overhead-cpp", overhead.cuda_cpp, 40, "What does tracing add to a launch from C++?"),
    Case("overhead-pytorch", overhead.pytorch, 60, "What does tracing add to a launch from PyTorch?"),
]
# fmt: on
