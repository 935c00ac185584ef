"""Caches whose changes a test writes itself, for the parts of the runtime that send nothing."""

import asyncio
from collections import Counter, defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

from tenure.runtime.client.access import Taps

KINDS = {"configmaps": "ConfigMap", "secrets": "Secret", "pods": "Pod"}


class ScriptedClient(nullcontext):
    """Knows the names of three resources, and nothing else."""

    config = SimpleNamespace(in_cluster=False)

    def __init__(self):
        super().__init__(self)
        self.unserved = Counter()
        self.check_backends = asyncio.Event().wait

    async def request(self, method, path, **options):
        assert method == "GET" and path in ("/version", "/api/v1")
        return {
            "resources": [{"name": n, "kind": k, "namespaced": False} for n, k in KINDS.items()]
        }

    async def read_page(self, *args):
        """A list of no version, which every cache is ahead of."""
        return {}, 1


class ScriptedWatches(Taps):
    """Gives each cache the changes that the test sends. `names` are the first ConfigMaps."""

    def __init__(self, *names):
        super().__init__()
        self.streams, self.events, self.version = defaultdict(asyncio.Queue), [], 1
        for name in names:
            self.store(name)
        self.send(("synced", None))

    def send(self, change, plural="configmaps"):
        self.streams[plural].put_nowait(change)

    def store(self, name, plural="configmaps", change="changed", spec=None, **metadata):
        self.version += 1
        metadata = {"name": name, "uid": name, "resourceVersion": str(self.version)} | metadata
        obj = {"apiVersion": "v1", "kind": KINDS[plural], "metadata": metadata}
        self.send((change, obj | (spec or {})), plural)

    async def changes(self, client, selection, on_watching):
        while True:
            yield await self.streams[selection.resource.plural].get()

    def admits(self, event):
        self.events.append(event)
