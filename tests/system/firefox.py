"""Headless Firefox, driven through Marionette, and unable to look up any host."""

import base64
import contextlib
import itertools
import json
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import wait_until

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


class Window:
    def __init__(self, connection, folder):
        self.stream, self.numbers, self.folder = (
            connection.makefile("rwb"),
            itertools.count(1),
            folder,
        )
        self.receive()
        self.call("NewSession")

    def receive(self):
        length = bytearray()
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox has ended"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def call(self, command, **parameters):
        request = json.dumps([0, next(self.numbers), f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(request), request))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result

    def open(self, url, width, height):
        """In a frame, since a window cannot be as narrow as a phone."""
        frame = self.folder / "frame.html"
        frame.write_text(
            f'<body style="margin:0"><iframe src="{url}" width={width} height={height} style="border:0"></iframe>'
        )
        self.call("SetWindowRect", width=1400, height=900)
        self.call("Navigate", url=frame.as_uri())
        self.call("SwitchToFrame", id=0)

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[], sandbox=None)[
            "value"
        ]

    def screenshot(self):
        return base64.b64decode(self.call("TakeScreenshot", full=False)["value"])


@contextlib.contextmanager
def open_window():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        folder = Path(folder)
        lines = [
            f"user_pref({json.dumps(name)}, {json.dumps(value)});"
            for name, value in PREFERENCES.items()
        ]
        (folder / "user.js").write_text("\n".join(lines))
        command = [
            "env",
            f"HOME={folder}",
            "firefox-esr",
            "--headless",
            "--marionette",
            "--no-remote",
            "--profile",
            folder,
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as browser:
            try:
                port = folder / "MarionetteActivePort"
                wait_until(lambda: port.exists() and port.read_text(), seconds=120)
                with socket.create_connection(("127.0.0.1", int(port.read_text()))) as connection:
                    yield Window(connection, folder)
            finally:
                browser.terminate()
