"""The suite's command line."""

import argparse
import math
import shutil
import sys
import tempfile
from pathlib import Path

from .cases import CASES
from .deadline import Deadline
from .rig import Rig
from .suite import Suite

ROOT = Path(__file__).resolve().parents[3]
DEFAULT_MINUTES = 9.5


def parse_arguments() -> argparse.Namespace:
    built = ROOT / "target/release/warplight"
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description="Check warplight on a GPU.")
    parser.add_argument(
        "--warplight",
        metavar="BINARY",
        default=str(built) if built.exists() else "warplight",
        help="default: target/release/warplight, or else the one on PATH",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=ROOT / "target/gpu-results",
        help="where the results and the archive go; default: target/gpu-results",
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=DEFAULT_MINUTES,
        help="the whole command ends within this time; default: %(default)s",
    )
    parser.add_argument(
        "--only",
        metavar="CASE",
        nargs="+",
        action="extend",
        choices=[case.name for case in CASES],
        help="run only these of: %(choices)s",
    )
    arguments = parser.parse_args()
    if not 0 < arguments.minutes < math.inf:
        parser.error("--minutes must be a number above 0")
    found = shutil.which(arguments.warplight)
    if not found:
        fix = "run `cargo build --release` or pass --warplight"
        parser.error(f"{arguments.warplight} is missing or not executable: {fix}")
    arguments.warplight = Path(found).resolve()
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = Deadline(arguments.minutes * 60)
    cases = [case for case in CASES if not arguments.only or case.name in arguments.only]
    with tempfile.TemporaryDirectory(prefix="warplight-gpu-", ignore_cleanup_errors=True) as folder:
        rig = Rig(arguments.warplight, Path(folder), deadline)
        return 0 if Suite(rig, cases, arguments.out.resolve()).run() else 1


if __name__ == "__main__":
    sys.exit(main())
