"""Prints the visible GPUs as one JSON object, and then waits for the end of its input.

It makes no context. But while it has the driver open, a machine without persistence mode does not
start its GPUs again for each program, which would take seconds.
"""

import ctypes
import json
import sys

COMPUTE_CAPABILITY_MAJOR = 75
COMPUTE_CAPABILITY_MINOR = 76

driver = ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    error = driver[function](*arguments)
    if error:
        sys.exit(f"{function} failed with error {error}")


def number(function: str, *arguments: int) -> int:
    answer = ctypes.c_int()
    call(function, ctypes.byref(answer), *arguments)
    return answer.value


def describe(ordinal: int) -> dict[str, object]:
    device = number("cuDeviceGet", ordinal)
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    memory = ctypes.c_size_t()
    call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
    return {
        "name": name.value.decode(),
        "major": number("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MAJOR, device),
        "minor": number("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MINOR, device),
        "memory_bytes": memory.value,
    }


call("cuInit", 0)
gpus = [describe(ordinal) for ordinal in range(number("cuDeviceGetCount"))]
print(json.dumps({"gpus": gpus}), flush=True)
sys.stdin.read()
