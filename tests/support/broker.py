"""A service broker on loopback that follows OSB strictly, unless a test tells it not to."""

import asyncio
import secrets
import threading
from dataclasses import dataclass, field

from aiohttp import web

from support.ports import free_port

SCHEMA = {"properties": {"size": {"type": "integer"}, "password": {"minLength": 8}}}


def catalog(name):
    """One service, `name`, with the plans `small` and `large`."""
    schemas = {
        "service_instance": {"create": {"parameters": SCHEMA}, "update": {"parameters": SCHEMA}}
    }
    plans = [
        {"id": f"{name}-{plan}", "name": plan, "description": plan, "schemas": schemas}
        for plan in ("small", "large")
    ]
    service = {"id": name, "name": name, "description": "A database", "plans": plans}
    return {"services": [service | {"bindable": True, "plan_updateable": True}]}


@dataclass
class Call:
    # catalog, provision, update, deprovision, bind, unbind, poll or fetch.
    operation: str
    instance: str
    binding: str
    query: dict
    body: dict
    headers: dict = field(repr=False)


class Broker:
    """`fault(call)` may give `hang`, `lose reply`, `(status, body[, "applied"])`."""

    def __init__(self, name, tls=None):
        self.name, self.catalog = name, catalog(name)
        self.instances, self.bindings, self.calls = {}, {}, []
        self.fault = lambda call: None
        # With `polls`, operations are asynchronous, and end in `ending` after that many polls.
        self.polls, self.ending = 0, "succeeded"
        self.reveals_once = False
        self.authorization = None
        self._running, self._tls, self._runner = {}, tls, None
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
        parts = list(request.rel_url.parts[2:])
        polled = parts[-1] == "last_operation" and parts.pop()
        instance, binding = [*parts[1::2], "", ""][:2]
        names = (
            {"PUT": "bind", "DELETE": "unbind"}
            if binding
            else {"PUT": "provision", "DELETE": "deprovision"}
        )
        read = "poll" if polled else "fetch" if instance else "catalog"
        operation = (names | {"PATCH": "update", "GET": read})[request.method]
        body = await request.json() if request.can_read_body else {}
        call = Call(operation, instance, binding, dict(request.query), body, dict(request.headers))
        self.calls.append(call)
        if self.authorization not in (None, request.headers.get("Authorization")):
            return web.json_response({}, status=401)
        fault = self.fault(call)
        if fault is None or fault == "lose reply" or fault[-1] == "applied":
            answer = self._answer(call)
        if fault in ("hang", "lose reply"):
            await asyncio.Future()
        status, content = (fault or answer)[:2]
        if isinstance(content, str):
            return web.Response(
                status=status, text=content, headers={"Location": f"{self.url}/v2/catalog"}
            )
        return web.json_response(content, status=status)

    def _answer(self, call):
        key, store = (
            (call.binding, self.bindings) if call.binding else (call.instance, self.instances)
        )
        if call.operation == "catalog":
            return 200, self.catalog
        if call.operation == "poll":
            return self._poll(key, store)
        if call.operation == "fetch":
            return (
                (200, self._reveal(store[key]))
                if key in store and key not in self._running
                else (404, {})
            )
        if running := self._running.get(key):
            if running["operation"] == call.operation:
                return 202, {"operation": running["token"]}
            return 422, {"error": "ConcurrencyError"}
        asked = {name: call.body[name] for name in ("plan_id", "parameters") if name in call.body}
        if call.operation in ("provision", "bind"):
            if key in store:
                return (
                    (200, self._reveal(store[key])) if store[key]["asked"] == asked else (409, {})
                )
            if call.binding and call.instance not in self.instances:
                return 400, {"description": "no such instance"}
            store[key] = {"asked": asked, "instance": call.instance}
            if call.binding:
                store[key]["credentials"] = {"password": secrets.token_hex(8), "port": 5432}
            return self._start(call, key, lambda: None) or (201, self._reveal(store[key]))
        if key not in store:
            return (400 if call.operation == "update" else 410), {}
        if call.operation == "update":
            return self._start(call, key, lambda: store[key]["asked"].update(asked)) or (200, {})
        if not call.binding and any(each["instance"] == key for each in self.bindings.values()):
            return 400, {"description": "it still has bindings"}
        return self._start(call, key, lambda: store.pop(key)) or (200, {})

    def _start(self, call, key, finish):
        if not self.polls:
            finish()
            return None
        ending = "succeeded" if call.operation in ("deprovision", "unbind") else self.ending
        token = f"op {len(self.calls)}/&"
        self._running[key] = {"operation": call.operation, "token": token, "left": self.polls}
        self._running[key] |= {"finish": finish, "ending": ending}
        return 202, {"operation": token}

    def _poll(self, key, store):
        if running := self._running.get(key):
            running["left"] -= 1
            if running["left"]:
                return 200, {"state": "in progress"}
            store[key]["state"] = self._running.pop(key)["ending"]
            if running["ending"] == "succeeded":
                running["finish"]()
        if key not in store:
            return 410, {}
        return 200, {"state": store[key].get("state", "succeeded"), "description": "out of disks"}

    def _reveal(self, thing):
        hidden = "credentials" not in thing or (self.reveals_once and thing.get("revealed"))
        thing["revealed"] = True
        return {} if hidden else {"credentials": thing["credentials"]}
