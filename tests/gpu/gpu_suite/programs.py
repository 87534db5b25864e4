"""The test programs. All are built at once, in the background, while the first cases run."""

import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .errors import CaseError, NotPossible
from .process import Command
from .rig import PROGRAMS, Rig
from .toolchain import cupti, nvcc, nvtx_flags


class Build(NamedTuple):
    source: str
    library: bool = False
    with_cupti: bool = False
    with_nvtx: bool = False


BUILDS = {
    "timeline": Build("timeline.cu"),
    "timeline.so": Build("timeline.cu", library=True),
    "threads": Build("threads.cu", with_nvtx=True),
    "on_demand": Build("on_demand.cu"),
    "counted": Build("counted.cu"),
    "callback_price": Build("callback_price.cu", with_cupti=True),
    "range_probe": Build("range_probe.cu", with_cupti=True),
    "shim.so": Build("shim.cpp", library=True, with_cupti=True),
}

# The first import on a cold machine reads gigabytes, and may compile thousands of files. PyTorch
# imports its compiler when an optimiser is made.
IMPORTS = {"torch": "torch._dynamo", "cupy": "cupy", "triton": "triton", "jax": "jax.numpy"}


def _start_build(rig: Rig, name: str) -> None:
    build = BUILDS[name]
    # NVIDIA's wheels keep the runtime in lib, where nvcc does not look.
    flags = ["-std=c++17", "-O2", f"-L{nvcc().parents[1] / 'lib'}"]
    if build.source.endswith(".cu"):
        flags.append(f"-arch={os.environ.get('CUDA_ARCH', 'native')}")
    else:
        flags.append("-cudart=none")
    if build.library:
        # A symbol that is bound late could take the loader's lock inside a callback.
        flags += ["-shared", "-Xcompiler", "-fPIC", "-Xlinker", "-z,now", "-ldl"]
    if build.with_cupti:
        flags += cupti().flags()
    if build.with_nvtx:
        flags += [*nvtx_flags(), "-lpthread"]
    rig.start_in_background(name, [nvcc(), PROGRAMS / build.source, *flags, "-o", name])


def start_preparing(rig: Rig) -> None:
    for name in BUILDS:
        # A case that needs the program tries again, and reports the error.
        with suppress(CaseError):
            _start_build(rig, name)
    for package, module in IMPORTS.items():
        if importlib.util.find_spec(package):
            rig.start_in_background(package, [sys.executable, "-c", f"import {module}"])


def await_quiet_machine(rig: Rig) -> None:
    """Waits for every build and import, which would disturb a timing."""
    for name in [*BUILDS, *IMPORTS]:
        if name in rig.background:
            rig.await_background(name, status=None)


def built(rig: Rig, name: str) -> Path:
    if name not in rig.background:
        _start_build(rig, name)
    rig.await_background(name)
    return rig.builds / name


def timeline(rig: Rig, mode: str) -> Command:
    """A mode of the CUDA C++ program."""
    return [built(rig, "timeline"), mode]


def python_program(rig: Rig, script: str, mode: str, optional: str | None = None) -> Command:
    """A mode of a Python program, which may need an optional package beside PyTorch."""
    if optional:
        if optional not in rig.background:
            raise NotPossible(f"{optional} is not installed for {sys.executable}")
        rig.await_background(optional)
    if "torch" not in rig.background:
        raise CaseError(f"torch is missing: install it for {sys.executable}, or set PYTHON")
    rig.await_background("torch")
    return [sys.executable, PROGRAMS / script, mode]


def timeline_in_python(rig: Rig, mode: str) -> Command:
    """The same CUDA C++ code inside Python, where torch.profiler can see it."""
    return [*python_program(rig, "frameworks.py", mode), "--library", built(rig, "timeline.so")]
