"""Informers against the real API server."""

import asyncio
import json

import pytest
from support.relay import Relay
from support.waiting import eventually

from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.listing import Selection
from tenure.kube.resources import CONFIGMAPS
from tenure.runtime.informer import Informer
from tenure.runtime.tasks import background_tasks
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
    async with Client(load_config(relay.kubeconfig)) as client, background_tasks() as tasks:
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
