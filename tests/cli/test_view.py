"""`warplight view`, with a script for a browser. Perfetto's hosted page is named but never fetched."""

import http.client
import re
import shlex
import socket
import urllib.parse
from pathlib import Path

import pytest
from harness import wait_until, warplight
from readers import perfetto, viewing

OWN_PAGE = "http://localhost:10000"


@pytest.fixture(autouse=True)
def recording(cuda, own_folder):
    return cuda.profile("push,step kernel,saxpy,50,1000 sync pop")


def port_of(server):
    return int(re.search(r"on 127\.0\.0\.1:(\d+)", server.stderr.readline())[1])


def path_of(address):
    return urllib.parse.urlsplit(address).path + "run.pftrace"


def fetch(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path)
    response = connection.getresponse()
    return response, response.read()


def browser(status=0):
    Path("browser").write_text(
        f'#!/bin/sh\necho "$@" >asked.tmp\nmv asked.tmp asked\nexit {status}\n'
    )
    Path("browser").chmod(0o755)
    return {"BROWSER": f"{Path('browser').resolve()} --new-tab"}


def test_with_no_browser_it_prints_the_address_and_the_tunnel():
    with viewing("run") as (server, address):
        port = port_of(server)
        assert re.fullmatch(rf"http://127.0.0.1:{port}/[0-9a-f]{{32}}/", address)
        assert "in a browser" in server.stderr.readline()
        tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
        assert server.stderr.readline().strip() == tunnel
        assert "no browser has asked for the trace yet" in server.stderr.readline()


def test_it_serves_the_export_again_and_again_with_its_page_and_nothing_else():
    warplight("export", "-o", "run.pftrace", "run")
    with viewing("run") as (server, address):
        port, path = port_of(server), path_of(address)
        with socket.create_connection(("127.0.0.1", port)):
            for _ in range(2):
                response, body = fetch(port, path)
                assert body == Path("run.pftrace").read_bytes()
                assert "Access-Control-Allow-Origin" not in response.headers
        assert [fetch(port, path, way)[0].status for way in ("HEAD", "PUT")] == [200, 404]
        page = fetch(port, path.removesuffix("run.pftrace"))[1].decode()
        assert 'src="https://ui.perfetto.dev/"' in page and "postMessage" in page
        for other in ("/", "/run.pftrace", f"{path}/../../run.pftrace", "/status"):
            response, body = fetch(port, other)
            assert (response.status, body) == (404, b"")
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        listening = [s[1] for s in sockets if s[3] == "0A" and s[1].endswith(f":{port:04X}")]
        assert listening == [f"0100007F:{port:04X}"]


def test_the_browser_gets_the_address():
    with viewing("--ui", OWN_PAGE, "run", env=browser()) as (server, address):
        wait_until(Path("asked").exists)
        assert Path("asked").read_text() == f"--new-tab {address}\n"
        assert address.startswith(f"http://127.0.0.1:{port_of(server)}/")


@pytest.mark.parametrize("flags, asked", [([], True), (["--no-browser"], False)])
def test_a_browser_that_fails_or_is_not_wanted_leaves_the_tunnel(flags, asked):
    with viewing("--ui", OWN_PAGE, *flags, "run", env=browser(status=3)) as (server, _):
        assert any("ssh -N -L" in line for line in server.stderr)
        assert Path("asked").exists() == asked


def test_a_port_that_is_taken_is_refused_with_a_way_out():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusal = warplight("view", "--port", taken.getsockname()[1], "run", status=1)
    assert "--port 0" in refusal.stderr and refusal.stdout == ""


def test_a_timeline_too_big_is_refused_with_a_window_that_opens():
    flags = ["--port", "0", "--max-events", "60", "--to", "100", "--range", "st*"]
    refusal = warplight("view", *flags, "run", status=1).stderr
    assert "too big for a browser" in refusal
    window = shlex.split(re.search(r"fix +warplight view (.*)", refusal)[1])
    assert window[: len(flags)] == flags
    with viewing(*window) as (server, address):
        Path("window.pftrace").write_bytes(fetch(port_of(server), path_of(address))[1])
    [[(events, kernels)]] = perfetto(
        "window.pftrace", "select count(*), sum(name = 'saxpy') from slice"
    )
    assert 30 <= events <= 60 and kernels > 0
