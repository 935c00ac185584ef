"""Filling a sandbox with objects."""

import asyncio
from collections.abc import Iterable

from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import Object, Resource

AT_ONCE = 16


def create(kubeconfig, resource: Resource, objects: Iterable[Object], namespace="default") -> None:
    pending = iter(objects)
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}

    async def work(client: Client) -> None:
        for body in pending:
            path = resource.path(body["metadata"].get("namespace", namespace))
            await client.request("POST", path, body=kind | body)

    async def main() -> None:
        async with Client(load_config(kubeconfig)) as client:
            await asyncio.gather(*(work(client) for _ in range(AT_ONCE)))

    asyncio.run(main())
