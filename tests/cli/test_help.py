"""What `--help` shows, and the grammar that flags share."""

import re
import shlex

import pytest
from harness import warplight


def commands():
    listed = warplight("--help").stdout.split("Commands:")[1].split("Options:")[0]
    return [name for name in re.findall(r"^  (\w+)", listed, re.MULTILINE) if name != "help"]


def is_understood(*words):
    """A word after `--help` is never reached, and all before it must parse."""
    return warplight(*words, "--help", status=None).returncode == 0


def test_every_command_has_an_example_whose_flags_it_knows():
    assert len(commands()) > 20
    for name in commands():
        text = warplight(name, "--help").stdout
        words = shlex.split(text.split("Example:\n")[1].splitlines()[0].split("|")[0])
        assert words[:2] == ["warplight", name]
        for flag in (word for word in words if re.fullmatch(r"--?\w[\w-]*", word)):
            assert re.search(rf"^ +(-\w, )?{flag}\b", text, re.MULTILINE), (name, flag)


@pytest.mark.parametrize(
    "words",
    [
        "profile --delay",
        "profile --duration",
        "profile --keep-last",
        "profile --cuda-flush-interval",
        "kernels --queue-timeout",
        "queue --queue-timeout",
        "start --duration",
        "stop --timeout",
        "snapshot --timeout",
        "now --interval",
        "doctor --timeout",
        "stats --from",
        "stats --to",
    ],
)
def test_a_time_may_be_given_with_its_unit_or_without(words):
    assert is_understood(*words.split(), "10") and is_understood(*words.split(), "10s")
    assert not is_understood(*words.split(), "soon")
