"""Headless Chromium, controlled through the DevTools protocol on loopback."""

import contextlib
import itertools
import json
import os
import subprocess

from websockets.sync.client import connect

from tests.support.processes import get_process_tree, kill_processes
from tests.support.serving import TIMEOUT_S, wait_until

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --no-proxy-server
    --disable-background-networking --disable-component-update --remote-debugging-port=0"""


class BrowserTab:
    def __init__(self, websocket):
        self._websocket, self._ids, self._session = websocket, itertools.count(1), {}
        self.events = []
        target = self.call_method("Target.createTarget", url="about:blank")
        self._session = self.call_method("Target.attachToTarget", **target, flatten=True)
        self.call_method("Network.enable")

    def call_method(self, method, **parameters):
        request = {"id": next(self._ids), "method": method, "params": parameters}
        self._websocket.send(json.dumps(request | self._session))
        while "id" not in (message := json.loads(self._websocket.recv(TIMEOUT_S))):
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def evaluate_script(self, script):
        options = {"returnByValue": True, "awaitPromise": True, "userGesture": True}
        reply = self.call_method("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def get_requested_urls(self):
        requests = (e["params"] for e in self.events if e["method"] == "Network.requestWillBeSent")
        return [request["request"]["url"] for request in requests]


@contextlib.contextmanager
def open_browser_tab(profile_directory, *flags):
    command = ["chromium", *FLAGS.split(), *flags, f"--user-data-dir={profile_directory}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    port_file = profile_directory / "DevToolsActivePort"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: port_file.exists() and len(port_file.read_text().split()) == 2)
            port, path = port_file.read_text().split()
            with connect(f"ws://127.0.0.1:{port}{path}", proxy=None, max_size=None) as websocket:
                yield BrowserTab(websocket)
        finally:
            kill_processes(get_process_tree(process))
