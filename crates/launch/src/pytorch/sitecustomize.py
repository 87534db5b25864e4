"""Turns on PyTorch's NVTX range for each operator, for `warplight profile --pytorch`.

Python imports this as it starts, because its folder is first on PYTHONPATH. It takes that folder
off `sys.path` again, and runs the `sitecustomize` that Python would have found. Any Python of the
job may import it, so it has no syntax newer than 3.6.
"""

import os
import sys
from typing import Any

WANTS_SHAPES = os.environ.get("WARPLIGHT_PYTORCH") == "shapes"


class Ranges:
    """PyTorch allows a thread one profiler, so this one steps aside for the program's own."""

    def __init__(self, torch: Any) -> None:
        import threading

        self.torch = torch
        self.profiler = torch.autograd.profiler
        self.enable = self.profiler._enable_profiler
        self.disable = self.profiler._disable_profiler
        self.thread = threading.local()
        self.arguments = self.arguments_of_emit_nvtx()

    def arguments_of_emit_nvtx(self) -> Any:
        """`emit_nvtx` itself would start CUDA, which must not come before the program's forks."""
        seen = []
        synchronize = self.torch.cuda.synchronize
        self.torch.cuda.synchronize = lambda *_: None
        self.profiler._enable_profiler = lambda *arguments: seen.append(arguments)
        try:
            self.profiler.emit_nvtx(record_shapes=WANTS_SHAPES).__enter__()
        finally:
            self.torch.cuda.synchronize = synchronize
            self.profiler._enable_profiler = self.enable
        return seen[0]

    def start(self) -> None:
        if not self.torch.autograd._profiler_enabled():
            self.enable(*self.arguments)
            self.thread.is_on = True

    def stop(self) -> None:
        if getattr(self.thread, "is_on", False):
            self.thread.is_on = False
            self.disable()

    def install(self) -> None:
        import atexit
        import threading

        def enable_theirs(*arguments: Any, **named: Any) -> Any:
            self.stop()
            return self.enable(*arguments, **named)

        def disable_theirs(*arguments: Any, **named: Any) -> Any:
            result = self.disable(*arguments, **named)
            self.start()
            return result

        def start_in_new_thread(*_: Any) -> None:
            sys.setprofile(None)
            self.start()

        self.profiler._enable_profiler = enable_theirs
        self.profiler._disable_profiler = disable_theirs
        if getattr(threading, "_profile_hook", None) is None:
            threading.setprofile(start_in_new_thread)
        atexit.register(self.stop)
        self.start()


def turn_on(torch: Any) -> None:
    try:
        if torch.version.cuda is None:
            raise RuntimeError("it is built without CUDA")
        Ranges(torch).install()
    except Exception as error:  # noqa: BLE001 - no fault of ours may stop the program
        sys.stderr.write(f"warplight: --pytorch has no effect on this PyTorch: {error}\n")


class TorchFinder:
    """Lets the other finders find `torch`, and acts once it has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec: Any = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        if hasattr(getattr(spec, "loader", None), "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_turn_on(module: Any) -> None:
                execute(module)
                if module.__name__ == "torch":
                    turn_on(module)

            spec.loader.exec_module = execute_and_turn_on
        return spec


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    sys.meta_path.insert(0, TorchFinder())
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


main()
