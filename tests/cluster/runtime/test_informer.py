"""Informers against the real API server."""

import asyncio
import json

import pytest
from support.relay import Relay
from support.waiting import eventually

from tenure.concurrency import Tasks
from tenure.kube import listwatch as listing
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.config import load_config
from tenure.kube.listwatch import Selection
from tenure.kube.resources import CONFIGMAPS
from tenure.runtime.cache.informer import Informer
from tenure.sandbox import Sandbox


@pytest.fixture
def own_sandbox():
    # Without its watch cache, the server knows no more history than etcd does.
    with Sandbox(api_server_flags=["--watch-cache=false"]) as sandbox:
        yield sandbox


async def test_deletions_missed_through_a_compaction_are_delivered(own_sandbox, tmp_path):
    kubectl, relay = own_sandbox.kubectl, Relay(own_sandbox, tmp_path / "relay")
    for name in "abc":
        kubectl("create", "configmap", name, "--from-literal=big=data")
    selection = Selection(
        CONFIGMAPS,
        "default",
        fields="metadata.name!=kube-root-ca.crt",
        metadata_only=True,
        page_size=2,
    )
    seen = []
    async with Client(load_config(relay.kubeconfig)) as client, Tasks() as tasks:
        informer = Informer(client, selection)
        informer.listen(lambda key, old, new: seen.append((key, bool(old), bool(new))))
        tasks.spawn(informer.run())
        await asyncio.wait_for(informer.synced.wait(), 60)
        assert relay.count("GET") == 2
        assert informer.entries["default/a"].decode().keys() == {"apiVersion", "kind", "metadata"}

        relay.refuse()
        seen.clear()
        kubectl("delete", "configmap", "a")
        kubectl("create", "configmap", "d")
        kubectl("label", "configmap", "b", "x=y")
        status = json.loads(own_sandbox.etcdctl("get", "none", "-w", "json"))
        own_sandbox.etcdctl("compact", str(status["header"]["revision"]))
        relay.heal()
        await eventually(lambda: len(seen) == 3)
    relay.close()
    assert seen == [
        ("default/b", True, True),
        ("default/d", False, True),
        ("default/a", True, False),
    ]


@pytest.fixture
async def followed(relay, namespace):
    """A running informer of one ConfigMap, and its client, which goes through the relay."""
    selection = Selection(CONFIGMAPS, namespace, labels="followed")
    body = {"metadata": {"name": "a", "labels": {"followed": ""}}}
    async with Client(load_config(relay.kubeconfig)) as client:
        await client.request("POST", selection.path, body=body)
        informer = Informer(client, selection)
        running = asyncio.create_task(informer.run())
        await eventually(lambda: client._transport.watches)
        yield informer, client
        running.cancel()
        await asyncio.wait([running])


async def write(informer, client, value):
    path = f"{informer.selection.path}/a"
    patch = {"data": {"value": value}}
    return await client.request("PATCH", path, body=patch, content_type=MERGE_PATCH)


def value_in(informer):
    (entry,) = informer.entries.values()
    return entry.decode().get("data", {}).get("value")


async def test_a_doubted_watch_is_not_trusted_until_it_is_open_again(followed, relay):
    informer, client = followed
    await write(informer, client, "seen")
    await eventually(lambda: value_in(informer) == "seen")
    relay.fault = lambda request: 429 if "watch" in request.query else None
    client.servers.reopen_watches()
    await eventually(lambda: relay.faulted)
    assert informer.behind_since and not informer.synced.is_set()
    await write(informer, client, "missed")
    relay.fault = lambda request: None
    await eventually(lambda: value_in(informer) == "missed")
    assert informer.synced.is_set() and relay.count("GET") == 1


async def test_a_watch_that_does_not_deliver_our_own_write_is_reopened(followed, relay):
    informer, client = followed
    relay.watches_stalled = True
    informer.wrote(await write(informer, client, "ours"))
    await eventually(lambda: relay.count("WATCH") == 2)
    assert relay.count("GET") == 1


async def test_large_objects_come_in_shorter_pages(tenure_sandbox, namespace, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_BYTES", 100_000)
    selection = Selection(CONFIGMAPS, namespace, fields="metadata.name!=kube-root-ca.crt")
    sizes = {f"a{n:02}": 1 for n in range(20)} | {f"b{n}": 60_000 for n in range(5)}
    sizes["c"] = 200_000
    async with Client(load_config(tenure_sandbox.kubeconfig)) as client:
        for name, size in sizes.items():
            body = {"metadata": {"name": name}, "data": {"a": "x" * size}}
            await client.request("POST", selection.path, body=body)
        pages = [items async for items, _ in listing.pages(client, selection)]
    assert [item["metadata"]["name"] for page in pages for item in page] == list(sizes)
    assert all(len(page) == 1 or len(json.dumps(page)) < 110_000 for page in pages)
    assert len(pages) < len(sizes) / 2
