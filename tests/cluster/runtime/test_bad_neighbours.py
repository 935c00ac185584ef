"""One object, namespace or CRD that goes wrong stops no other."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec
import pytest
import trustme
from aiohttp import web
from support.ports import free_port
from support.waiting import eventually

import tenure
from tenure.kube import listwatch
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.config import load_config
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import CONFIGMAPS, CRDS, NAMESPACES, Resource


class Things:
    """A CRD of the test's own, and an administrator's hand on its objects."""

    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace
        self.resource = Resource(f"{namespace}.example.com", "v1", "things", "Thing")
        self.name = self.resource.name

    @staticmethod
    def versions(*served):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        common = {"schema": {"openAPIV3Schema": schema}}
        return [
            common | {"name": name, "served": name in served, "storage": name == "v1"}
            for name in ("v1", "v2")
        ]

    async def install(self, *served, **more):
        spec = {"group": self.resource.group, "scope": "Namespaced", **more}
        spec |= {"names": {"plural": "things", "kind": "Thing"}, "versions": self.versions(*served)}
        body = {"metadata": {"name": self.name}, "spec": spec}
        await self.client.request("POST", CRDS.path(), body=body)
        async with asyncio.timeout(60):
            while not await self._answers():
                await asyncio.sleep(0.05)

    async def _answers(self):
        try:
            return await self.client.request("GET", self.resource.path(self.namespace))
        except ApiError:
            return None

    async def create(self, name, spec, **metadata):
        body = {"apiVersion": self.resource.api_version, "kind": "Thing", "spec": spec}
        body["metadata"] = {"name": name, **metadata}
        return await self.client.request("POST", self.resource.path(self.namespace), body=body)

    async def patch(self, path, body):
        await self.client.request("PATCH", path, body=body, content_type=MERGE_PATCH)

    def path(self, name):
        return self.resource.path(self.namespace, name)


@pytest.fixture
async def things(tenure_sandbox, namespace):
    async with Client(load_config(tenure_sandbox.kubeconfig)) as client:
        yield (things := Things(client, namespace))
        try:
            await client.request("DELETE", CRDS.path(name=things.name))
        except ApiError as error:
            assert error.status == 404


@pytest.fixture
def manager(namespace):
    return tenure.Manager(f"{namespace}/job", namespace=namespace)


@pytest.fixture
def running(manager, tenure_sandbox):
    @asynccontextmanager
    async def run(kubeconfig=tenure_sandbox.kubeconfig, **options):
        task = asyncio.create_task(
            manager.run(kubeconfig=kubeconfig, leader_elect=False, **options)
        )
        try:
            yield
        finally:
            if not task.cancel():
                task.result()
            await asyncio.wait([task])

    return run


def record(manager, cache, **options):
    seen = {}

    @manager.controller(cache, **options)
    async def reconcile(obj, ctx):
        seen[obj["metadata"]["name"]] = obj

    return seen


async def test_a_deeply_nested_object_harms_only_itself(things, manager, running):
    deep = msgspec.Raw(b'{"a":' * 1200 + b"1" + b"}" * 1200)
    cache = manager.cache(things.name, indexes={"all": lambda obj: ["x"]})
    seen = record(manager, cache)
    await things.install("v1")
    answer = await things.create("listed", deep)
    with pytest.raises(KubeError, match="read in part: it is nested"):
        await things.client.request("PUT", things.path("listed"), body=answer)
    await things.create("first", {})
    async with running():
        await eventually(lambda: "first" in seen)
        await things.create("watched", deep)
        await things.client.request("DELETE", things.path("listed"))
        await things.create("second", {})
        await eventually(lambda: "second" in seen)
        names = [each["metadata"]["name"] for each in cache.list("all", "x")]
        assert (names, list(seen)) == (["first", "second", "watched"], ["first", "second"])
        assert not manager.replica.problem()


async def test_a_retired_version_is_left_for_one_that_is_served(things, manager, running):
    seen = record(manager, things.name)
    await things.install("v1", "v2")
    await things.create("old", {})
    async with running():
        await eventually(lambda: seen and seen["old"]["apiVersion"].endswith("v2"))
        retired = {"spec": {"versions": things.versions("v1")}}
        await things.patch(CRDS.path(name=things.name), retired)
        await eventually(lambda: seen["old"]["apiVersion"].endswith("v1"))
        await things.create("new", {})
        await eventually(lambda: "new" in seen)
        assert len(manager.replica.access.informers.running) == 1


async def test_an_optional_cache_follows_its_crd(things, manager, running, namespace):
    cache, counts = manager.cache(things.name, optional=True), []

    @manager.controller(manager.cache("configmaps", fields="metadata.name=a"), owns=[cache])
    async def reconcile(obj, ctx):
        counts.append(len(cache.list()))

    body = {"metadata": {"name": "a"}}
    parent = await things.client.request("POST", CONFIGMAPS.path(namespace), body=body)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": parent["metadata"]["uid"]}
    async with running():
        await eventually(lambda: counts == [0])
        await things.install("v1")
        await things.create("child", {}, ownerReferences=[owner])
        await eventually(lambda: counts[-1] == 1)
        await things.client.request("DELETE", CRDS.path(name=things.name))
        await eventually(lambda: not manager.replica.access.informers.named(things.name))
        await eventually(lambda: counts[-1] == 0 and not manager.replica.problem())


async def test_a_forbidden_namespace_stops_only_its_own_objects(
    things, manager, running, namespace, relay
):
    other, seen = f"{namespace}-other", []
    cache = manager.cache("configmaps", fields="metadata.name!=kube-root-ca.crt")

    @manager.controller(cache)
    async def reconcile(obj, ctx):
        seen.append(tenure.key_of(obj))

    async def create(place, name):
        body = {"metadata": {"name": name}}
        await things.client.request("POST", CONFIGMAPS.path(place), body=body)

    def forbid():
        relay.fault = lambda request: 403 if f"/{other}/" in request.path else None

    await things.client.request("POST", NAMESPACES.path(), body={"metadata": {"name": other}})
    for place in (namespace, other):
        await create(place, "a")
    forbid()
    timings = {"lease_duration": "3s", "renew_deadline": "1s", "retry_period": "200ms"}
    async with running(relay.kubeconfig, watch_namespace=[namespace, other], **timings):
        await eventually(lambda: seen == [f"{namespace}/a"])
        relay.heal()
        await eventually(lambda: f"{other}/a" in seen and not manager.replica.problem())

        forbid()
        manager.replica.access.client.servers.reopen_watches()
        await eventually(lambda: f"in the namespace {other}" in manager.replica.problem())
        seen.clear()
        assert manager.enqueue(f"{other}/a")
        await create(namespace, "b")
        await eventually(lambda: seen)
        assert seen == [f"{namespace}/b"]
        assert len(cache.list(namespace=namespace)) == 2 and cache.get("a", namespace)
        for read in (cache.list, lambda: cache.get("absent", other)):
            with pytest.raises(tenure.TenureError, match=f"in the namespace {other}"):
                read()
        relay.heal()
        await eventually(lambda: f"{other}/a" in seen)


@pytest.fixture
async def conversion():
    """Somebody else's conversion webhook, which fails on any object that says `bad`."""

    async def convert(request):
        review = await request.json()
        asked = review.pop("request")
        objects = [each | {"apiVersion": asked["desiredAPIVersion"]} for each in asked["objects"]]
        bad = any(each["spec"].get("bad") for each in objects)
        result = {"status": "Failure", "message": "no good"} if bad else {"status": "Success"}
        response = {"uid": asked["uid"], "result": result, "convertedObjects": objects}
        return web.json_response(review | {"response": response})

    app, authority, port = web.Application(), trustme.CA(), free_port()
    app.router.add_post("/", convert)
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
    address = {"url": f"https://127.0.0.1:{port}/", "caBundle": bundle}
    webhook = {"clientConfig": address, "conversionReviewVersions": ["v1"]}
    yield {"strategy": "Webhook", "webhook": webhook}
    await runner.cleanup()


@pytest.mark.full
@pytest.mark.parametrize("at_start", [True, False])
async def test_an_object_that_fails_its_conversion_harms_only_itself(
    conversion, things, manager, running, monkeypatch, at_start
):
    monkeypatch.setattr(listwatch, "LIVELY_SECONDS", (1, 1))
    v2, labels = replace(things.resource, version="v2"), {"ours": ""}
    seen = record(manager, cache := manager.cache(f"{things.name}/v2", labels="ours"))
    await things.install("v1", "v2", conversion=conversion)
    await things.create("first", {}, labels=labels)
    if at_start:
        await things.create("bad", {"bad": True}, labels=labels)
    async with running():
        await eventually(lambda: "first" in seen)
        if not at_start:
            # The API server's own cache tries for 30 s before it admits that it has failed.
            await things.create("bad", {"bad": True}, labels=labels)
        await things.create("second", {"size": 2}, labels=labels)
        await eventually(lambda: "second" in seen)
        assert (seen["second"]["apiVersion"], seen["second"]["spec"]) == (
            v2.api_version,
            {"size": 2},
        )
        assert "bad" not in seen
        assert "conversion webhook fails" in cache.get("bad", things.namespace)["spec"]
        await things.patch(things.path("bad"), {"spec": {"bad": False}})
        await eventually(lambda: "bad" in seen)
        watches = manager.replica.access.client._transport.watches
        await eventually(lambda: {each.url.path for each in watches} == {v2.path(things.namespace)})
