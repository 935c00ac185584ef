"""Nothing late undoes newer work: neither a write that was held up, nor a watch that trails."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from support import api
from support.things import config
from support.waiting import eventually

import tenure
from tenure.kube import client as kube_client
from tenure.kube import listwatch
from tenure.kube.errors import Unreachable
from tenure.runtime.cache import barrier
from tenure.runtime.client.access import Taps
from tenure.runtime.manager import run_manager
from tenure.runtime.spec.options import Options


class Network(Taps):
    """Can hold back a replica's next write, and all of its watch events."""

    def __init__(self):
        super().__init__()
        self.holding, self.held, self.sent, self.flowing = False, None, [], asyncio.Event()
        self.flowing.set()

    async def request(self, client, method, path, **options):
        self.sent.append(method)
        if self.holding and method != "GET":
            self.holding, self.held = False, lambda: client.request(method, path, **options)
            raise Unreachable("it timed out")
        return await client.request(method, path, **options)

    async def changes(self, *args):
        async with aclosing(super().changes(*args)) as stream:
            async for change in stream:
                if change[0] in ("changed", "deleted", "bookmark"):
                    await self.flowing.wait()
                yield change


@pytest.fixture
def running(tenure_sandbox, namespace):
    @asynccontextmanager
    async def run(manager, network, **options):
        options = {"kubeconfig": tenure_sandbox.kubeconfig, "watch_namespace": namespace} | options
        task = asyncio.create_task(
            run_manager(manager, Options(lock=f"{namespace}/job", **options), network)
        )
        try:
            await eventually(lambda: manager.replica and manager.replica.replica_status().leader)
            yield task
        finally:
            task.cancel()
            await asyncio.wait([task])

    return run


@pytest.fixture
def stored(tenure_sandbox, namespace):
    def request(method="GET", name="", body=None):
        path = "/".join(filter(None, [api.collection(namespace, "configmap"), name]))
        return api.request(tenure_sandbox, method, path, body)

    return request


WRITES = {
    "apply": lambda kube, obj: kube.apply(obj),
    "patch": lambda kube, obj: kube.patch(obj, {"data": obj["data"]}),
    "json patch": lambda kube, obj: kube.patch(obj, [{"op": "add", "path": "/data", "value": {}}]),
    "replace": lambda kube, obj: kube.replace(obj),
    "delete": lambda kube, obj: kube.delete(obj),
}


@pytest.mark.parametrize("cached", [True, False])
async def test_a_late_write_is_refused_and_a_timely_one_meets_no_conflict(
    running, stored, namespace, cached
):
    manager, network, contexts = tenure.Manager("job"), Network(), []
    manager.cache("configmaps" if cached else "secrets")

    @manager.while_leading
    async def work(ctx):
        contexts.append(ctx)
        await asyncio.Future()

    def version(value):
        (obj := config("c", value=value))["metadata"]["namespace"] = namespace
        return obj

    async with running(manager, network, leader_elect=False):
        kube = (await eventually(lambda: contexts))[0].kube
        for name, write in WRITES.items():
            await kube.apply(version("first"))
            network.holding = True
            with pytest.raises(Unreachable):
                await write(kube, version("late"))
            await kube.apply(version("newer"))
            with pytest.raises(tenure.ApiError) as refusal:
                await network.held()
            assert refusal.value.is_conflict() and stored("GET", "c")["data"] == {"value": "newer"}

            network.sent.clear()
            await write(kube, version("alone"))
            assert len(network.sent) == 1, name
            await kube.apply(version("again"))
            network.flowing.clear()
            stored("PUT", "c", version("theirs"))
            await write(kube, version("ours"))
            left = await kube.get("configmaps", "c", namespace)
            assert not left or left.get("data") != {"value": "theirs"}
            network.flowing.set()


async def test_a_late_replacement_of_a_missing_object_is_refused(running, namespace):
    manager, network, contexts = tenure.Manager("job"), Network(), []

    @manager.while_leading
    async def work(ctx):
        contexts.append(ctx)
        await asyncio.Future()

    def endpoints(label):
        metadata = {"name": "e", "namespace": namespace, "labels": {"is": label}}
        return {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata}

    async with running(manager, network, leader_elect=False):
        kube, network.holding = (await eventually(lambda: contexts))[0].kube, True
        with pytest.raises(Unreachable):
            await kube.replace(endpoints("late"))
        # Endpoints are among the few kinds that a replacement creates.
        newer = await kube.replace(endpoints("newer"))
        with pytest.raises(tenure.ApiError, match="has been modified"):
            await network.held()
        assert (await kube.fresh(newer))["metadata"]["labels"] == {"is": "newer"}


def ordering(orders, name):
    """An operator that orders a machine once, and notes that on its object."""
    manager = tenure.Manager("job")

    @manager.controller(manager.cache("configmaps", labels="wanted"))
    async def reconcile(obj, ctx):
        orders.append((name, obj["metadata"]["name"], "machine" in obj.get("data", {})))
        if obj["metadata"]["name"] == "brief":
            await ctx.kube.delete(obj)
        elif not orders[-1][-1]:
            await ctx.kube.patch(obj, {"data": {"machine": name}})

    return manager


@pytest.mark.parametrize("watch", ["returns", "stays silent"])
async def test_a_new_leader_whose_watch_trails_sees_all_that_the_last_one_wrote(
    running, stored, watch
):
    orders, trailing = [], Network()
    async with (
        running(ordering(orders, "a"), Network()) as first,
        running(second := ordering(orders, "b"), trailing),
    ):
        stored("POST", body=config("old", {"wanted": ""}, machine="x"))
        await eventually(lambda: second.replica.controllers[0].primary.entries)
        trailing.flowing.clear()
        for name in ("new", "brief"):
            stored("POST", body=config(name, {"wanted": ""}))
        await eventually(lambda: {("a", "new", True), ("a", "brief", False)} <= set(orders))
        first.cancel()
        await eventually(lambda: second.replica.replica_status().token)
        if watch == "returns":
            trailing.flowing.set()
        await eventually(lambda: ("b", "new", True) in orders)
        trailing.flowing.set()
        stored("POST", body=config("last", {"wanted": ""}))
        await eventually(lambda: ("b", "last", True) in orders)
    assert [(who, name) for who, name, done in orders if not done] == [
        ("a", "new"),
        ("a", "brief"),
        ("b", "last"),
    ]


async def test_a_clean_handover_lists_nothing(running, stored, relay, monkeypatch):
    monkeypatch.setattr(barrier, "HEAD_START", 60)
    orders = []
    async with (
        running(ordering(orders, "a"), Network()) as first,
        running(ordering(orders, "b"), Network(), kubeconfig=relay.kubeconfig),
    ):
        for name in ("new", "brief"):
            stored("POST", body=config(name, {"wanted": ""}))
        await eventually(lambda: {("a", "new", True), ("a", "brief", False)} <= set(orders))
        first.cancel()
        await eventually(lambda: ("b", "new", True) in orders)
    lists = [path for method, path in relay.requests if method == "GET" and "configmaps" in path]
    assert len(lists) == 1


async def test_a_watch_behind_a_proxy_that_keeps_it_open_is_replaced(
    running, stored, relay, monkeypatch
):
    assert max(listwatch.LIVELY_SECONDS) + kube_client.WATCH_OVERDUE < 15
    monkeypatch.setattr(listwatch, "LIVELY_SECONDS", (1, 1))
    monkeypatch.setattr(kube_client, "WATCH_OVERDUE", 0.5)
    orders, relay.ends_watches = [], False
    async with running(
        ordering(orders, "a"), Network(), kubeconfig=relay.kubeconfig, leader_elect=False
    ):
        relay.watches_stalled = True
        stored("POST", body=config("new", {"wanted": ""}))
        await eventually(lambda: relay.count("WATCH") > 1)
        relay.watches_stalled = False
        await eventually(lambda: orders)
