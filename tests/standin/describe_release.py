"""Prints a C++ header of facts about one CUDA release, read from its own files.

The real libcupti is asked here, at build time, because loading it into a test
process would put a second library with the same soname in front of the profiler.
"""

import ctypes
import re
import sys
from pathlib import Path

RECORDS = [
    "Kernel",
    "Memcpy",
    "MemcpyPtoP",
    "Memset",
    "Device",
    "Context",
    "Synchronization",
    "GraphTrace",
    "Overhead",
    "Memory",
    "GreenContext",
]

FEATURES = {
    "HAS_STATE_DOMAIN": "CUPTI_CB_DOMAIN_STATE",
    "HAS_API_FILTERS": "cuptiActivityEnableRuntimeApi",
    "HAS_BATCHED_COPIES": "copyCount",
    "HAS_GREEN_CONTEXTS": "isGreenContext",
    "HAS_GREEN_CONTEXT_RECORDS": "CUPTI_ACTIVITY_KIND_GREEN_CONTEXT",
    "HAS_PER_THREAD_BUFFERS": "CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER",
}

# macro: (header, an enumerator, whose group is the name that the library reports)
NAMES = {
    "DRIVER_CALLBACKS": ("cupti_driver_cbid.h", r"CUPTI_DRIVER_TRACE_CBID_(\w+)"),
    "RUNTIME_CALLBACKS": ("cupti_runtime_cbid.h", r"CUPTI_RUNTIME_TRACE_CBID_(\w+)"),
    "CUPTI_RESULTS": ("cupti_result.h", r"(CUPTI_(?:SUCCESS|ERROR_\w+))"),
    "DRIVER_RESULTS": ("cuda.h", r"(CUDA_(?:SUCCESS|ERROR_\w+))"),
}

# Later libraries answer nothing without a driver.
LAST_STANDALONE = (13, 1)


def version(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def code_of(header: Path) -> str:
    text = header.read_text(errors="replace")
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def capabilities(tools: Path, release: str) -> list[tuple[int, int]]:
    """Asks the newest installed libcupti that is no newer than the release."""
    libraries = {
        version(path.parents[1].name.removeprefix("cuda-")): path
        for path in tools.glob("cuda-*/lib/libcupti.so.*")
    }
    limit = min(version(release), LAST_STANDALONE)
    cupti = ctypes.CDLL(str(libraries[max(v for v in libraries if v <= limit)]))

    def supported(major: int, minor: int) -> bool:
        answer = ctypes.c_int()
        cupti.cuptiComputeCapabilitySupported(major, minor, ctypes.byref(answer))
        return bool(answer.value)

    return [(a, b) for a in range(20) for b in range(10) if supported(a, b)]


def main(tools: Path, release: str) -> None:
    include = tools / f"cuda-{release}" / "include"
    code = code_of(include / "cupti_activity.h") + code_of(include / "cupti_callbacks.h")
    print("#pragma once\n#include <cupti.h>")
    for record in RECORDS:
        numbers = re.findall(rf"\}}\s*CUpti_Activity{record}(\d*)\s*;", code)
        if numbers:
            newest = max(numbers, key=lambda number: int(number or 0))
            print(f"using {record}Record = CUpti_Activity{record}{newest};")
    for macro, symbol in FEATURES.items():
        print(f"#define {macro} {int(symbol in code)}")
    for macro, (header, pattern) in NAMES.items():
        matches = re.finditer(rf"^\s*({pattern})\s*=", code_of(include / header), re.MULTILINE)
        pairs = (
            f'{{{match[1]}, "{match[2]}"}}'
            for match in matches
            if match[2] not in ("INVALID", "SIZE") and not match[2].endswith("FORCE_INT")
        )
        print(f"#define {macro} {', '.join(pairs)}")
    known = ", ".join(f"{{{a}, {b}}}" for a, b in capabilities(tools, release))
    print(f"#define SUPPORTED_CAPABILITIES {known}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
