"""Finding and running the `warplight` program that came with this package."""

from __future__ import annotations

import os

from ._messages import Error, error_in, warn_of

SUPPORT = "python-support"


def path() -> str:
    """pip puts it in `bin`, beside `lib` or, with `--target`, beside the package."""
    named = os.environ.get("WARPLIGHT_BINARY")
    if named:
        return named
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folders = [os.path.join(packages, "bin"), os.path.normpath(f"{packages}/../../../bin")]
    for folder in folders + os.get_exec_path():
        if os.path.isfile(os.path.join(folder, "warplight")):
            return os.path.join(folder, "warplight")
    raise Error("the warplight program is missing; reinstall it, or name it in WARPLIGHT_BINARY")


def run(*words: str, said: set[str]) -> str:
    """Gives what it printed. Its notes become warnings, unless they are in `said`."""
    output, told = run_quietly(*words)
    warn_of(told, said)
    return output


def run_quietly(*words: str) -> tuple[str, str]:
    """Gives its standard output and its standard error."""
    import subprocess

    try:
        # In a session of its own, since a notebook interrupts its kernel's whole process group.
        done = subprocess.run(
            [path(), *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            check=False,
        )
    except OSError as error:
        raise Error(f"cannot run the warplight program: {error}") from error
    if done.returncode != 0:
        raise error_in(done.stderr, done.returncode)
    return done.stdout, done.stderr
