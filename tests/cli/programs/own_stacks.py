"""Launches from many kinds of frame, and prints Python's own stack at each launch."""

import asyncio
import contextlib
import functools
import json
import sys
import threading

import gpu

stacks = []


def note():
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        frames.append(
            [code.co_filename, frame.f_lineno, getattr(code, "co_qualname", code.co_name)]
        )
        frame = frame.f_back
    stacks.append(frames[::-1])
    return gpu.kernels["scale"]


def launch():
    gpu.driver.cuLaunchKernel(note(), *gpu.SHAPE)


def deep(levels):
    return deep(levels - 1) if levels else launch()


def generator():
    launch()
    yield
    yield from (launch() for _ in range(2))


async def coroutine(levels):
    await asyncio.sleep(0)
    return await coroutine(levels - 1) if levels else launch()


@contextlib.contextmanager
def managed():
    launch()
    yield
    launch()


class Thing:
    def __init__(self):
        launch()

    @property
    def value(self):
        return launch()

    def __getitem__(self, _):
        return launch()

    def forward(self):
        return next(self.value for _ in "a")


def größe_测试():
    launch()


def everything():
    for levels in (0, 1, 30, 400):
        deep(levels)
    list(generator())
    # Python replaces the instructions of a loop that has run for a while.
    for _ in range(100):
        Thing()[0]
    Thing().forward()
    with managed():
        sorted([1], key=functools.partial(lambda _: launch()))
    try:
        raise ValueError
    except ValueError:
        {name: launch() for name in "ab"}
    größe_测试()
    asyncio.run(coroutine(3))
    # Each of these is freed before the next is made, mostly at the same address.
    for number in range(300):
        space = {"launch": launch}
        text = "\n" * (number % 7) + f"def made_{number}():\n    launch()\nmade_{number}()"
        exec(compile(text, f"<made {number % 3}>", "exec"), space)  # noqa: S102
        space.clear()


everything()
thread = threading.Thread(target=lambda: (gpu.attach(), everything()))
thread.start()
thread.join()
gpu.wait()
print(json.dumps(stacks))
