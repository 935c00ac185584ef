"""Freezing each of many objects at a step of its own, so that one kill is a crash at every step."""

import asyncio
import json
from collections import defaultdict
from typing import NamedTuple

from support.relay import FORWARDED, Relay

SIDES = ("before", "after")


class Point(NamedTuple):
    index: int
    side: str
    step: str


def points_of(steps):
    return [Point(index, side, step) for index, step in enumerate(steps) for side in SIDES]


class Freezer:
    """Follows the API writes and broker calls made for each name, and stops it at its point.

    An instance, its binding and that binding's Secret share one name.
    """

    def __init__(self):
        self._names = {}
        self.arm({})

    def arm(self, points):
        self.points, self.reached, self.steps = points, {}, defaultdict(list)
        self._frozen = set()

    def meet(self, name, step):
        """Say on which side of this step to stop, if at all."""
        if name in self._frozen:
            # Its frozen request has timed out. A dead leader would not have tried again.
            return "before"
        self.steps[name].append(step)
        point = self.points.get(name)
        if not point or point.index != len(self.steps[name]) - 1:
            return None
        self._frozen.add(name)
        return point.side

    def stopped(self, name, side):
        steps = self.steps[name]
        self.reached.setdefault(name, Point(len(steps) - 1, side, steps[-1]))

    def broker_fault(self, call):
        if call.operation == "catalog":
            return None
        if call.operation == "provision":
            self._names[call.instance] = call.body["context"]["instance_name"]
        # An intent that was stored and never sent is followed by a DELETE of an unknown id.
        name = self._names.get(call.instance)
        if side := self.meet(name, call.operation):
            self.stopped(name, side)
        return {"before": "hang", "after": "lose reply"}.get(side)


class FreezingRelay(Relay):
    """Unlike `lose reply`, it tells when a write has been applied, so a kill cannot overtake it."""

    def __init__(self, sandbox, folder, freezer, namespace):
        self._freezer, self._home, self._written = freezer, f"/namespaces/{namespace}/", set()
        super().__init__(sandbox, folder)

    def kubeconfig_like(self, original):
        """The credentials of `original`, sent through this relay."""
        clusters = json.loads(self.kubeconfig.read_text())["clusters"]
        path = self.kubeconfig.with_name("borrowed")
        path.write_text(json.dumps(json.loads(original.read_text()) | {"clusters": clusters}))
        return path

    async def _handle(self, request):
        body = await request.read()
        kind, *rest = request.path.partition(self._home)[2].split("/")
        # Events are sent in the background, and nothing depends on them.
        if request.method == "GET" or kind in ("", "events"):
            return await super()._handle(request)
        # A cache that lags may have a finalizer removed twice. That is one step.
        if request.method == "PATCH" and (request.path, body) in self._written:
            return await super()._handle(request)
        name = rest[0] if rest else json.loads(body)["metadata"]["name"]
        side = self._freezer.meet(name, f"{request.method} {'/'.join([kind, *rest[1:]])}")
        if not side:
            self._written.add((request.path, body))
            return await super()._handle(request)
        if side == "after":
            headers = {key: request.headers[key] for key in FORWARDED if key in request.headers}
            url = self._upstream + request.path_qs
            async with self._session.request(
                request.method, url, headers=headers, data=body, raise_for_status=True
            ):
                pass
        self._freezer.stopped(name, side)
        return await asyncio.Future()
