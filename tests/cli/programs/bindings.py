"""Loads a module through NVIDIA's own bindings, and launches its kernels from four threads."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import nvtx
from cuda.bindings import driver

PTX = b""".version 6.0
.target sm_50
.address_size 64
.visible .entry scale(.param .u64 data) { ret; }
.visible .entry shift(.param .u64 data) { ret; }
"""
THREADS, BYTES = 4, 4096


def checked(result):
    status, *values = result
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


def work(number):
    checked(driver.cuCtxSetCurrent(context))
    stream = checked(driver.cuStreamCreate(0))
    arguments = ((int(memory),), (ctypes.c_void_p,))
    together.wait()
    with nvtx.annotate(f"worker {number}"):
        for kernel in [scale, scale, shift] * 125:
            checked(driver.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, stream, arguments, 0))
        checked(driver.cuStreamSynchronize(stream))


checked(driver.cuInit(0))
device = checked(driver.cuDeviceGet(0))
context = checked(driver.cuDevicePrimaryCtxRetain(device))
checked(driver.cuCtxSetCurrent(context))
module = checked(driver.cuModuleLoadData(PTX))
scale, shift = (checked(driver.cuModuleGetFunction(module, name)) for name in (b"scale", b"shift"))
memory, host = checked(driver.cuMemAlloc(BYTES)), bytearray(BYTES)
checked(driver.cuMemcpyHtoD(memory, host, BYTES))
together = Barrier(THREADS)
with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(work, range(THREADS)))
checked(driver.cuMemcpyDtoH(host, memory, BYTES))
checked(driver.cuMemFree(memory))
checked(driver.cuDevicePrimaryCtxRelease(device))
