"""Finds nvcc, NVIDIA's headers and CUPTI."""

import importlib.util
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from .errors import CaseError


def _wheel_folders() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    roots = list(spec.submodule_search_locations or []) if spec else []
    return [folder for root in roots for folder in sorted(Path(root).iterdir())]


def _find_nvcc() -> Path | None:
    homes = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), *map(str, _wheel_folders())]
    search = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes)]
    found = shutil.which("nvcc", path=os.pathsep.join(search))
    return Path(found).resolve() if found else None


def nvcc() -> Path:
    found = _find_nvcc()
    if not found:
        raise CaseError("nvcc is missing: put it on PATH or set CUDA_HOME")
    return found


def _toolkit_folders() -> list[Path]:
    # The nvcc on PATH may be a script that runs the one in CUDA_HOME.
    toolkits = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    if found := _find_nvcc():
        toolkits.insert(0, found.parents[1])
    folders = []
    for toolkit in toolkits:
        folders += [toolkit, toolkit / "extras/CUPTI", *sorted(toolkit.glob("targets/*"))]
    return folders


def _toolkit_major_version() -> int | None:
    for folder in _toolkit_folders():
        header = folder / "include/cuda.h"
        if header.exists():
            match = re.search(rb"#define CUDA_VERSION (\d+)", header.read_bytes())
            return int(match[1]) // 1000 if match else None
    return None


def _include_last(folder: Path) -> list[str]:
    # A wheel's folder holds the runtime's headers too, and must not hide those of nvcc's release.
    return ["-Xcompiler", f"-idirafter,{folder}"]


def nvtx_flags() -> list[str]:
    for folder in [*_toolkit_folders(), *_wheel_folders()]:
        if (folder / "include/nvtx3/nvToolsExt.h").exists():
            return [*_include_last(folder / "include"), "-ldl"]
    raise CaseError("NVTX's headers were found neither beside nvcc nor in Python's wheels")


@dataclass
class Cupti:
    include: Path
    library: Path

    def flags(self) -> list[str]:
        link = f"--no-as-needed,{self.library},-rpath,{self.library.parent}"
        return [*_include_last(self.include), "-Xlinker", link]

    def has_range_profiler(self) -> bool:
        return (self.include / "cupti_range_profiler.h").exists()

    def env(self) -> dict[str, str]:
        """For a program that links to it, since it opens libnvperf_host.so by its bare name."""
        folders = [str(self.library.parent)]
        if inherited := os.environ.get("LD_LIBRARY_PATH"):
            folders.append(inherited)
        return {"LD_LIBRARY_PATH": os.pathsep.join(folders)}


def cupti() -> Cupti:
    """A copy with headers, of nvcc's major release if there is one."""
    copies = []
    # The toolkit's headers would hide a wheel's, so its library must come first too.
    for folder in [*_toolkit_folders(), *_wheel_folders()]:
        if (folder / "include/cupti.h").exists():
            for pattern in ("lib*/libcupti.so.*", "lib/*/libcupti.so.*"):
                copies += [Cupti(folder / "include", it) for it in sorted(folder.glob(pattern))]
    if not copies:
        raise CaseError("CUPTI's headers were found neither beside nvcc nor in Python's wheels")
    wanted = f"libcupti.so.{_toolkit_major_version()}"
    matching = [copy for copy in copies if copy.library.name.startswith(wanted)]
    return (matching or copies)[0]
