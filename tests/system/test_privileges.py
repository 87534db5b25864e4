"""Workers that become another user, and so cannot write to the report."""

import sys
from pathlib import Path

import pytest
from harness import PYTHON, profile
from testbed import TESTER

DROP = f"os.setgid({TESTER.pw_gid}); os.setuid({TESTER.pw_uid})"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_forked_worker_that_drops_its_privileges_is_named():
    program = f"""import nvtx, os
nvtx.mark("parent")
if os.fork() == 0:
    {DROP}; nvtx.mark("worker"); os._exit(0)
os.wait()"""
    report = profile("-t", "nvtx", PYTHON, "-c", program)
    assert report.counts("marks") == {"parent": 1}
    assert "[report-unwritable]" in report.stderr and "losses    none" not in report.stderr


def test_a_program_of_a_user_who_cannot_read_the_library_is_named():
    Path("cache").mkdir(mode=0o700)
    program = f"import os; {DROP}; os.execv('/bin/sleep', ['sleep', '3'])"
    report = profile(sys.executable, "-c", program, env={"XDG_CACHE_HOME": Path("cache").resolve()})
    assert "[other-user]" in report.stderr and "losses    none" not in report.stderr
