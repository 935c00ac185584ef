"""Storage migration: rewriting 2,000 and 20,000 custom resources in another version."""

import json
import os
import sys
import time
from statistics import median

from benchmarks.filling import create
from benchmarks.process import TENURE, measure
from benchmarks.report import progress, table
from tenure.admin.storage.migration import WORKERS
from tenure.errors import TenureError
from tenure.kube.resources import Resource
from tenure.kube.survey import storage_hash
from tenure.sandbox import Sandbox

TRIALS = 1
GROUP = "bench.example.com"
NAME = f"widgets.{GROUP}"
OURS, BARE, KUBECTL = "tenure migrate storage", "bare PATCH loop", "kubectl get, replace"
# kubectl sends one request at a time, and would take many minutes over the larger size.
CLIENTS = {2000: [OURS, BARE, KUBECTL], 20_000: [OURS, BARE]}
# The floor: it knows the names, lists nothing and decodes nothing.
BARE_LOOP = """
import asyncio, ssl, sys, aiohttp
url, ca_file, count, workers = sys.argv[1:]
headers = {
    "Authorization": f"Bearer {input()}",
    "Content-Type": "application/merge-patch+json",
    "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
}
numbers, tls = iter(range(int(count))), ssl.create_default_context(cafile=ca_file)
async def work(session):
    for number in numbers:
        async with session.patch(f"{url}/w-{number}", data=b"{}", ssl=tls) as answer:
            await answer.read()
async def main():
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(work(session) for _ in range(int(workers))))
asyncio.run(main())
"""


def store_in(sandbox: Sandbox, storage: str) -> Resource:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": name, "served": True, "storage": name == storage, "schema": schema}
        for name in ("v1", "v2")
    ]
    names = {"plural": "widgets", "kind": "Widget"}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": versions},
    }
    sandbox.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(crd))
    widgets, deadline = Resource(GROUP, storage, "widgets", "Widget"), time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            discovery = sandbox.kubectl("get", "--raw", f"/apis/{GROUP}/{storage}")
            if storage_hash(GROUP, storage, "Widget") in discovery:
                # The change empties the server's cache. No client should pay for refilling it.
                sandbox.kubectl("get", "--raw", f"{widgets.path('none')}?resourceVersion=0")
                return widgets
        except TenureError:
            pass
        time.sleep(0.2)
    raise TenureError(f"the API server did not start storing {NAME} in {storage}")


def stored_in(sandbox: Sandbox, version: str) -> int:
    values = sandbox.etcdctl("get", "--prefix", "--print-value-only", f"/registry/{GROUP}/")
    start = f'{{"apiVersion":"{GROUP}/{version}"'
    return sum(line.startswith(start) for line in values.splitlines())


def rewrite(sandbox: Sandbox, client: str, widgets: Resource, size: int):
    env = os.environ | {
        "KUBECONFIG": str(sandbox.kubeconfig),
        "KUBECACHEDIR": str(sandbox.directory / "home" / "cache"),
        "XDG_STATE_HOME": str(sandbox.directory / "home"),
        "PATH": f"{sandbox.directory / 'bin'}:{os.environ['PATH']}",
    }
    if client == OURS:
        return measure([*TENURE, "migrate", "storage", "--include", NAME, "--confirm"], env=env)
    if client == KUBECTL:
        name = f"widgets.{widgets.version}.{GROUP}"
        return measure(["sh", "-c", f"kubectl get {name} -o json | kubectl replace -f -"], env=env)
    token = sandbox.kubectl("config", "view", "--raw", "-o", "jsonpath={.users[0].user.token}")
    url = sandbox.servers[0] + widgets.path("default")
    argv = [sys.executable, "-c", BARE_LOOP, url, sandbox.ca_file, size, WORKERS]
    return measure(argv, input=token.encode())


def run(trials: int) -> None:
    rows, filled = [], 0
    with Sandbox() as sandbox:
        widgets = store_in(sandbox, "v1")
        for size, clients in CLIENTS.items():
            progress(f"filling up to {size:,} objects")
            bodies = (
                {"metadata": {"name": f"w-{number}"}, "spec": {"data": "x" * 1024}}
                for number in range(filled, size)
            )
            create(sandbox.kubeconfig, widgets, bodies)
            filled, costs, loads = size, {client: [] for client in clients}, {}
            for client in clients * trials:
                widgets = store_in(sandbox, "v2" if widgets.version == "v1" else "v1")
                assert stored_in(sandbox, widgets.version) == 0
                costs[client].append(cost := rewrite(sandbox, client, widgets, size))
                loads[client] = max(loads.get(client, 0), os.getloadavg()[0])
                assert stored_in(sandbox, widgets.version) == size
                progress(f"{client}: {size / cost.seconds:.0f} a second, {cost.mebibytes:.0f} MiB")
            rows += [
                [
                    f"{size:,}",
                    client,
                    f"{size / median(cost.seconds for cost in runs):.0f}",
                    f"{median(cost.cpu for cost in runs):.1f} s",
                    f"{median(cost.mebibytes for cost in runs):.0f} MiB",
                    f"{loads[client]:.1f}",
                ]
                for client, runs in costs.items()
            ]
    print(table(["Objects", "Client", "A second", "Client CPU", "Peak memory", "Load"], rows))
