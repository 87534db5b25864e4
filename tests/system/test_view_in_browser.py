"""`warplight view` from end to end: a real browser, and a copy of Perfetto's page on another origin."""

import re

import pytest
from chromium import open_tab, serving
from firefox import open_window
from harness import Cuda, wait_until
from readers import PERFETTO_UI, viewing

KERNELS_AND_ARROWS = """app.trace.engine
    .query("select (select count(*) from slice where name = 'saxpy') k, count(*) a from flow")
    .then((result) => result.firstRow({}))
    .then((row) => [Number(row.get("k")), Number(row.get("a"))])"""
STATE = "document.getElementById('state').textContent"


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Cuda().profile("push,step kernel,saxpy,9000,5000 sync pop")


def port_of(address):
    return re.search(r"127\.0\.0\.1:(\d+)", address)[1]


def test_perfettos_page_is_handed_the_trace_and_shows_the_timeline():
    with (
        serving(PERFETTO_UI) as page,
        viewing("--ui", f"http://127.0.0.1:{page}", "run") as (_, address),
        open_tab([page, port_of(address)]) as tab,
    ):
        tab.open(address, 1400, 900)
        wait_until(lambda: tab.evaluate(STATE) == "Perfetto has run.pftrace.", seconds=120)
        document = tab.call("Runtime.evaluate", expression="document.querySelector('iframe')")[
            "result"
        ]
        inner = tab.call("DOM.describeNode", objectId=document["objectId"], pierce=True)["node"][
            "contentDocument"
        ]
        inner = tab.call("DOM.resolveNode", backendNodeId=inner["backendNodeId"])["object"][
            "objectId"
        ]

        def in_perfetto(script):
            function = f"function () {{ return {script} }}"
            options = {"objectId": inner, "awaitPromise": True, "returnByValue": True}
            return tab.call("Runtime.callFunctionOn", functionDeclaration=function, **options)[
                "result"
            ].get("value")

        def shows(text):
            return text in (in_perfetto("document.body?.innerText") or "")

        wait_until(lambda: shows("workload"), seconds=120)
        assert in_perfetto(KERNELS_AND_ARROWS) == [9000, 9000]
        in_perfetto("app.commands.runCommand('dev.perfetto.ExpandAllGroups')")
        wait_until(lambda: shows("GPU 0 (Stand-in GPU)") and shows("Stream 7 ranges"))


def test_firefox_hands_it_over_too():
    with (
        serving(PERFETTO_UI) as page,
        viewing("--ui", f"http://127.0.0.1:{page}", "run") as (_, address),
        open_window() as window,
    ):
        window.call("Navigate", url=address)
        wait_until(lambda: window.evaluate(STATE) == "Perfetto has run.pftrace.", seconds=120)
        window.call("SwitchToFrame", id=0)
        wait_until(lambda: "workload" in window.evaluate("document.body.innerText"), seconds=120)


def test_the_page_and_the_terminal_say_what_to_do_if_perfetto_never_answers(tmp_path):
    with (
        serving(tmp_path) as page,
        viewing("--ui", f"http://127.0.0.1:{page}", "run") as (server, address),
        open_tab([page, port_of(address)]) as tab,
    ):
        tab.open(address, 1400, 900)
        wait_until(lambda: "download the trace" in tab.evaluate(STATE))
        assert any("Perfetto has not taken the trace" in line for line in server.stderr)
