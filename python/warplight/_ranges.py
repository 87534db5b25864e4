"""Named ranges, which cost one call into the recorder at each end and keep nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _library
from ._messages import Error

Function = TypeVar("Function", bound=Callable[..., Any])


def _nothing(*_: object) -> None:
    pass


def _bind() -> None:
    """Where the library cannot be loaded, nothing can be recording either."""
    global _push, _pop, _start, _end
    try:
        library = _library.load(holds_gil=True)
    except Error:
        _push = _pop = _start = _end = _nothing
        return
    _push, _pop = library.warplight_push, library.warplight_pop
    _start, _end = library.warplight_start, library.warplight_end


def _first_push(name: bytes) -> object:
    _bind()
    return _push(name)


def _first_start(name: bytes) -> object:
    _bind()
    return _start(name)


_push: Callable[[bytes], object] = _first_push
_start: Callable[[bytes], object] = _first_start
_pop: Callable[[], object]
_end: Callable[[object], object]


class Range:
    """A named stretch of this thread's time, as a `with` block or a decorator.

    It owns the GPU work that is launched inside it. Outside a recording it does nothing.
    """

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = str.encode(name, "utf-8", "backslashreplace")

    def __enter__(self) -> None:
        _push(self._name)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _pop()

    def __call__(self, function: Function) -> Function:
        import inspect

        if inspect.isasyncgenfunction(function):
            raise TypeError(
                "warplight.range cannot decorate an async generator; decorate its caller"
            )
        name = self._name

        def pushed(*args: Any, **kwargs: Any) -> Any:
            _push(name)
            try:
                return function(*args, **kwargs)
            finally:
                _pop()

        # These two take turns with others on their thread, so their ranges need not nest.
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            started = _start(name)
            try:
                return await function(*args, **kwargs)
            finally:
                _end(started)

        def iterated(*args: Any, **kwargs: Any) -> Any:
            started = _start(name)
            try:
                return (yield from function(*args, **kwargs))
            finally:
                _end(started)

        wrapper: Callable[..., Any] = pushed
        if inspect.iscoroutinefunction(function):
            wrapper = awaited
        elif inspect.isgeneratorfunction(function):
            wrapper = iterated
        return cast(Function, functools.wraps(function)(wrapper))
