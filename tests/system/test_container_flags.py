"""Every flag in a real tool's help is read as that tool reads it: with a value, or without."""

import re
from pathlib import Path

import pytest

# As Cobra prints them, with the type of the value if there is one.
FLAG = re.compile(r"^ +(?:(-\w), )?(--[\w-]+)( [^ \n]+)?(?:  |$)", re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    [
        "apptainer exec",
        "apptainer run",
        "apptainer shell",
        "docker run",
        "docker compose run",
        "podman run",
    ],
)
def test_the_image_is_found_after_each_flag(root, command):
    program, *verb = command.split()
    flags = FLAG.findall(root.run(program, *verb, "--help").stdout)
    assert len(flags) > 15
    # It prints its arguments, and knows of no container.
    Path(program).write_text(f'#!/bin/sh\n[ "$1" != {verb[0]} ] || echo "$@"\n')
    Path(program).chmod(0o755)
    misread = []
    for short, long, has_value in flags:
        for flag in filter(None, [short, long]):
            said = root.profile("-f", "true", f"./{program}", *verb, flag, "word").stderr
            took_it_for_the_image = "warplight: running " in said
            if took_it_for_the_image == bool(has_value):
                misread.append(flag)
    assert misread == []
