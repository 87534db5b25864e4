"""Headless Chromium, driven through its debugging pipe, and able to reach only the ports given."""

import base64
import contextlib
import functools
import http.server
import itertools
import json
import os
import subprocess
import tempfile
import threading

from harness import wait_until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--remote-debugging-pipe",
]


class Tab:
    def __init__(self, browser):
        self.browser, self.numbers, self.session = browser, itertools.count(1), {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params, **self.session}
        self.browser.stdin.write(json.dumps(request).encode() + b"\0")
        self.browser.stdin.flush()
        while (answer := self.receive()).get("id") != request["id"]:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def receive(self):
        message = bytearray()
        while (byte := self.browser.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            message += byte
        return json.loads(message)

    def open(self, url, width, height):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.call("Page.navigate", url="about:blank")
        self.call("Page.navigate", url=url)
        loaded = "location.href != 'about:blank' && document.readyState == 'complete'"
        wait_until(lambda: self.evaluate(loaded), seconds=120)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def evaluate(self, script):
        answer = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")


@contextlib.contextmanager
def open_tab(ports):
    rules = [f"MAP 127.0.0.1:{port} 127.0.0.1:{port}" for port in ports] + ["MAP * ~NOTFOUND"]
    flags = [*FLAGS, f"--host-resolver-rules={','.join(rules)}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as data:
        # The pipe is descriptors 3 and 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >&2', "sh", f"--user-data-dir={data}"]
        with subprocess.Popen(
            command + flags, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as browser:
            try:
                yield Tab(browser)
            finally:
                browser.terminate()


@contextlib.contextmanager
def serving(folder):
    """Serves a folder on loopback, and gives the port."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
