"""A real Firefox, driven over WebDriver on loopback."""

import base64
import contextlib
import json
import os
import subprocess
import urllib.request

from support.ports import free_port
from support.waiting import until
from tenure.sandbox.binaries import install

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"


def install_firefox():
    """Call it from a fixture: a first download could outlast a test's time limit."""
    return install("firefox", "geckodriver", "gtk3", "alsa-lib", "dbus", "libstdcxx")


class Browser:
    def __init__(self, url):
        self._url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, method, path, body=None):
        data = None if method != "POST" else json.dumps(body or {}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        with self._opener.open(request, timeout=120) as answer:
            return json.load(answer)["value"]

    def start(self, options):
        wanted = {"alwaysMatch": {"moz:firefoxOptions": options}}
        self._url += (
            "/session/" + self.call("POST", "/session", {"capabilities": wanted})["sessionId"]
        )

    def open(self, path, width=1280, height=900):
        self.call("POST", "/window/rect", {"width": width, "height": height})
        self.call("POST", "/url", {"url": path.as_uri()})

    def find(self, selector):
        found = self.call("POST", "/elements", {"using": "css selector", "value": selector})
        return [f"/element/{each[ELEMENT]}" for each in found]

    def texts(self, selector):
        """What a reader can see of each element."""
        return [self.call("GET", f"{each}/text") for each in self.find(selector)]

    def boxes(self, selector):
        return [self.call("GET", f"{each}/rect") for each in self.find(selector)]

    def styles(self, selector, name):
        return [self.call("GET", f"{each}/css/{name}") for each in self.find(selector)]

    def click(self, selector):
        self.call("POST", f"{self.find(selector)[0]}/click")

    def picture(self):
        return base64.b64decode(self.call("GET", "/screenshot"))


@contextlib.contextmanager
def browser(folder):
    """Its pages run no scripts, and all its own requests go to a closed port on loopback."""
    programs, port, log = install_firefox(), free_port(), folder / "geckodriver.log"
    env = os.environ | {"HOME": str(folder), "LD_LIBRARY_PATH": str(programs.parent / "lib")}
    env |= {"FONTCONFIG_PATH": str(programs.parent / "etc" / "fonts")}
    prefs = {"network.proxy.type": 1, "network.proxy.socks": "127.0.0.1"}
    prefs |= {"network.proxy.socks_port": free_port(), "network.proxy.socks_remote_dns": True}
    prefs |= {"network.dns.disabled": True, "javascript.enabled": False}
    argv = [programs / "geckodriver", f"--port={port}", f"--websocket-port={free_port()}"]
    with (
        log.open("w") as output,
        subprocess.Popen(argv, env=env, stdout=output, stderr=output) as driver,
    ):
        try:
            until(lambda: "Listening" in log.read_text() or driver.poll() is not None)
            session = Browser(f"http://127.0.0.1:{port}")
            binary = str(programs / "FirefoxApp" / "firefox")
            session.start({"binary": binary, "args": ["-headless"], "prefs": prefs})
            try:
                yield session
            finally:
                session.call("DELETE", "")
        finally:
            driver.terminate()
