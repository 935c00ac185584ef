"""A bare client that creates objects and sees when they are reconciled.

It shares no code with Tenure's client, whose behaviour is what is being measured.
"""

import asyncio
import itertools
import ssl
import time
from typing import Self

import aiohttp
import yaml

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.sandbox import Sandbox

# How often a write is sent again while etcd accepts none.
RESEND = 0.1


class Probe:
    """An administrator's connection to one API server."""

    def __init__(self, sandbox: Sandbox, master: int) -> None:
        token = yaml.safe_load(sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]
        tls = ssl.create_default_context(cafile=sandbox.ca_file)
        self._session = aiohttp.ClientSession(
            sandbox.servers[master],
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            headers={"Authorization": f"Bearer {token}"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str) -> Object:
        """Return an object, or an error's Status."""
        async with self._session.get(path) as response:
            return await response.json()

    async def create(self, path: str, body: Object) -> float:
        """Create an object, and return the time of day at which that succeeded.

        A write that etcd passed to its lost leader hangs for 7 s, so no attempt waits for another.
        """
        created = asyncio.get_running_loop().create_future()

        async def attempt() -> None:
            async with self._session.post(path, json=body) as response:
                answer = await response.text()
            if created.done() or response.status >= 500 or response.status == 429:
                return
            if response.status in (201, 409):
                created.set_result(time.time())
            else:
                created.set_exception(TenureError(f"cannot create in {path}: {answer}"))

        attempts = []
        try:
            for count in itertools.count():
                if count * RESEND > 60:
                    raise TenureError("etcd accepted no write for 60 s; use a quieter machine")
                attempts.append(asyncio.create_task(attempt()))
                if (await asyncio.wait([created], timeout=RESEND))[0]:
                    break
        finally:
            for each in attempts:
                each.cancel()
        return created.result()

    async def reconciled(self, path: str, field: str, patience: float) -> float:
        """Return the time of day at which the status has `field`, to 20 ms or 1%, or infinity."""
        began = time.time()
        # From the server's cache: just after an election, etcd can stall every quorum read for 7 s.
        while not _reports(await self.get(f"{path}?resourceVersion=0"), field):
            if (waited := time.time() - began) > patience:
                return float("inf")
            await asyncio.sleep(max(0.02, waited / 100))
        return time.time()


def _reports(found: Object, field: str) -> bool:
    return found["kind"] != "Status" and field in found.get("status", {})
