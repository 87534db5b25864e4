"""Running scripts that `import warplight`, with the package where pip would put it."""

import json
import shutil
from pathlib import Path

from harness import PROGRAMS, PYTHON, ROOT, WARPLIGHT, run
from stacking import script, with_gpu


def with_package(**more):
    installed = Path("site-packages").resolve()
    shutil.copytree(ROOT / "python", installed, dirs_exist_ok=True)
    variables = {
        "PYTHONPATH": f"{installed}:{PROGRAMS / 'site-packages'}",
        "WARPLIGHT_BINARY": WARPLIGHT,
    }
    return with_gpu(**variables, WARPLIGHT_SESSIONS=Path("sessions").resolve()) | more


def python(text, *launcher, env=None, status=0, interpreter=PYTHON):
    """Runs a script. Its last line of output, if any, is JSON and becomes `answer`."""
    lines = script(text)
    done = run(*launcher, interpreter, "train.py", env=with_package(**(env or {})), status=status)
    done.lines = lines
    done.answer = json.loads(done.stdout.splitlines()[-1]) if done.stdout else None
    return done
