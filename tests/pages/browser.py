"""Headless Chromium, driven through its DevTools pipe.

As a script it takes a screenshot: browser.py PAGE.html SHOT.png [WIDTH [HEIGHT [light|dark]]].
A height of 0 takes it all.
"""

from __future__ import annotations

import base64
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which("chromium")
# CI runs as root, where the sandbox cannot. No name resolves, so nothing that a page or the browser asks for leaves.
FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
COMPLAINTS = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded", "Page.javascriptDialogOpening")


class Browser:
    def __init__(self) -> None:
        self.profile = tempfile.mkdtemp()
        # It reads descriptor 3 and writes descriptor 4.
        shell = ["sh", "-c", 'exec timeout 300 "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
        self.process = subprocess.Popen(
            [*shell, str(CHROMIUM), *FLAGS, f"--user-data-dir={self.profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.unread = b""
        self.events: list[Any] = []
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self) -> None:
        self.session = {}
        self.send("Browser.close")
        self.process.communicate()
        shutil.rmtree(self.profile, ignore_errors=True)

    def send(self, method: str, **params: object) -> None:
        assert self.process.stdin
        self.process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0"
        )

    def receive(self) -> Any:
        assert self.process.stdout
        while b"\0" not in self.unread:
            if not (more := self.process.stdout.read(1 << 20)):
                raise RuntimeError("Chromium has ended")
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **params: object) -> Any:
        self.send(method, **params)
        while "id" not in (message := self.receive()):
            pass
        return message["result"]

    def open(self, page: Path, width: int = 1200, scheme: str = "light") -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.call("Page.navigate", url=page.resolve().as_uri())
        while not any(event["method"] == "Page.loadEventFired" for event in self.events):
            self.receive()

    def evaluate(self, expression: str) -> Any:
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def complaints(self) -> list[Any]:
        return [event for event in self.events if event["method"] in COMPLAINTS]

    def requests(self) -> list[str]:
        return [
            event["params"]["request"]["url"] for event in self.events if event["method"] == "Network.requestWillBeSent"
        ]

    def screenshot(self, path: Path, height: int = 0) -> None:
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = {**size, "height": height or size["height"], "scale": 1}
        path.write_bytes(
            base64.b64decode(self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])
        )


def main(page: str, shot: str, width: str = "1200", height: str = "0", scheme: str = "light") -> None:
    browser = Browser()
    try:
        browser.open(Path(page), int(width), scheme)
        browser.screenshot(Path(shot), int(height))
        for complaint in browser.complaints():
            print(complaint, file=sys.stderr)
    finally:
        browser.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
