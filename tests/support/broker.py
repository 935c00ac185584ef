"""A service broker on loopback that follows OSB strictly, unless a test tells it not to."""

import asyncio
import threading

from aiohttp import web

from support.broker_state import BrokerState, Call
from support.ports import free_port


class Broker(BrokerState):
    """`fault(call)` may give `hang`, `lose reply`, `(status, body[, "applied"])`.

    With `same_as`, it is that broker at another address: it has the same catalog and contents.
    """

    def __init__(self, name, tls=None, same_as=None):
        super().__init__(name, same_as)
        self.calls = []
        self.fault = lambda call: None
        self.authorization = None
        # If set, any other X-Broker-API-Version gets 412.
        self.version = None
        self._tls, self._runner = tls, None
        self._port = free_port()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._port}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.up()

    def up(self):
        asyncio.run_coroutine_threadsafe(self._open(), self._loop).result()

    def down(self):
        if runner := self._runner:
            self._runner = None
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()

    def close(self):
        self.down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def count(self, operation):
        return sum(call.operation == operation for call in self.calls)

    def last(self, operation):
        return [call for call in self.calls if call.operation == operation][-1]

    def fail(self, operation, *faults):
        """Give the next calls of `operation` these faults, one each."""
        left = list(faults)
        self.fault = lambda call: left.pop(0) if left and call.operation == operation else None

    async def _open(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls).start()

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else {}
        path = request.rel_url.parts[2:]
        call = Call.of(request.method, path, dict(request.query), body, dict(request.headers))
        self.calls.append(call)
        if self.authorization not in (None, request.headers.get("Authorization")):
            return web.json_response({}, status=401)
        if self.version not in (None, request.headers.get("X-Broker-API-Version")):
            return web.json_response({"description": f"use {self.version}"}, status=412)
        fault = self.fault(call)
        if fault is None or fault == "lose reply" or fault[-1] == "applied":
            answer = self.answer(call)
        if fault in ("hang", "lose reply"):
            await asyncio.Future()
        status, content = (fault or answer)[:2]
        if isinstance(content, str):
            return web.Response(
                status=status, text=content, headers={"Location": f"{self.url}/v2/catalog"}
            )
        return web.json_response(content, status=status)
