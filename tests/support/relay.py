"""A relay to the sandbox's real API server that can be made to fail."""

import asyncio
import json
import ssl
import threading

import aiohttp
import trustme
import yaml
from aiohttp import web

from support.ports import free_port

FORWARDED = ("Authorization", "Accept", "Content-Type")


def write_kubeconfig(path, sandbox, *, server=None, ca_file=None, token=None, namespace=None):
    """Write the sandbox's kubeconfig again, with some of its values replaced."""
    admin = yaml.safe_load(sandbox.kubeconfig.read_text())["users"][0]["user"]
    cluster = {
        "server": server or sandbox.servers[0],
        "certificate-authority": str(ca_file or sandbox.ca_file),
    }
    context = {"cluster": "c", "user": "u", "namespace": namespace or "default"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "x",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": token} if token else admin}],
        "contexts": [{"name": "x", "context": context}],
    }
    path.write_text(json.dumps(config))
    return path


class Relay:
    """`fault(request)` may name what goes wrong: `hang`, `lose reply`, `cut reply` or a status."""

    def __init__(self, sandbox, folder):
        folder.mkdir()
        self.fault = lambda request: None
        self.watches_stalled = False
        # Whether a stalled watch at least ends when the server ends it.
        self.ends_watches = True
        self.requests = []
        self.faulted = []
        self._upstream = sandbox.servers[0]
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._trust.load_verify_locations(sandbox.ca_file)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").configure_cert(self._tls)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self._port = free_port()
        self.kubeconfig = write_kubeconfig(
            folder / "kubeconfig",
            sandbox,
            server=f"https://127.0.0.1:{self._port}",
            ca_file=folder / "ca.pem",
        )
        self._runner = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.heal()

    def black_hole(self):
        self.fault, self.watches_stalled = lambda request: "hang", True

    def error_page(self, status):
        self.fault, self.watches_stalled = lambda request: status, True

    def fail_next_write(self, fault):
        faults = [fault]
        self.fault = lambda request: faults.pop() if faults and request.method == "PUT" else None

    def refuse(self):
        self._call(self._shut())

    def heal(self):
        self.fault, self.watches_stalled = lambda request: None, False
        self._call(self._open())

    def count(self, method):
        return sum(sent == method for sent, _ in self.requests)

    def close(self):
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, job):
        asyncio.run_coroutine_threadsafe(job, self._loop).result()

    async def _open(self):
        if self._runner:
            return
        connector = aiohttp.TCPConnector(ssl=self._trust, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls).start()

    async def _shut(self):
        if runner := self._runner:
            self._runner = None
            for connection in runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
            await runner.cleanup()
            await self._session.close()

    async def _handle(self, request):
        watch = "watch" in request.query
        body = await request.read()
        self.requests.append(("WATCH" if watch else request.method, request.path))
        if fault := self.fault(request):
            self.faulted.append(fault)
        if isinstance(fault, int):
            return web.Response(status=fault, text="<h1>Oops\x1b[2J</h1>", content_type="text/html")
        if fault == "hang":
            await asyncio.Future()
        headers = {key: request.headers[key] for key in FORWARDED if key in request.headers}
        url = self._upstream + request.path_qs
        async with self._session.request(
            request.method, url, headers=headers, data=body or None
        ) as reply:
            if fault == "lose reply":
                await asyncio.Future()
            response = web.StreamResponse(status=reply.status)
            response.content_type = reply.content_type
            if fault == "cut reply":
                request.transport.abort()
                return response
            await response.prepare(request)
            stalled = False
            async for chunk in reply.content.iter_any():
                # Like a connection that a firewall has forgotten, a stalled watch never recovers.
                stalled = stalled or (watch and self.watches_stalled)
                if not stalled:
                    await response.write(chunk)
            if stalled and not self.ends_watches:
                await asyncio.Future()
            return response
