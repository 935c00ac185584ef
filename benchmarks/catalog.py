"""The service catalog with 100 and 1,000 instances, each with a binding."""

import asyncio
import os
import re
import secrets
import socket
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from statistics import median

import psutil
from aiohttp import web

from benchmarks.filling import create
from benchmarks.operators import LIMIT, Operator
from benchmarks.process import TENURE
from benchmarks.report import progress, table
from tenure.catalog.api.kinds import BINDINGS, CLUSTER, INSTANCES
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.listwatch import Selection, changes
from tenure.kube.resources import Resource
from tenure.sandbox import Sandbox

TRIALS = 1
SIZES = (100, 1000)
REST = 30
KINDS = r"\w*service(?:broker|class|plan|instance|binding)e?s|secrets"
SERVICE = {"id": "db", "name": "db", "description": "A database", "bindable": True}
SERVICE["plans"] = [{"id": "small", "name": "small", "description": "A small one"}]
COLUMNS = {
    "Time": "{:.1f} s",
    "Time a pair": "{:.0f} ms",
    "Manager's CPU a pair": "{:.1f} ms",
    "Provisions each": "{:.3f}",
    "Binds each": "{:.3f}",
    "API writes a pair": "{:.1f}",
    "Events still to send": "{:.0f}",
    "Broker calls at rest": "{:.0f}",
    "API writes at rest": "{:.0f}",
    "Peak memory": "{:.0f} MiB",
}


@asynccontextmanager
async def broker(calls: Counter[str]) -> AsyncIterator[str]:
    """Agrees to everything at once, and counts."""

    async def answer(request: web.BaseRequest) -> web.Response:
        await request.read()
        if request.method != "PUT":
            calls["other"] += 1
            return web.json_response({"services": [SERVICE]})
        binding = "/service_bindings/" in request.path
        calls["bind" if binding else "provision"] += 1
        body = {"credentials": {"password": secrets.token_hex()}} if binding else {}
        return web.json_response(body, status=201)

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()


@contextmanager
def manager(sandbox: Sandbox) -> Iterator[Operator]:
    crds = subprocess.check_output([*TENURE, "manifests", "--crds"], text=True)
    sandbox.kubectl("create", "-f", "-", input=crds)
    sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")
    log = sandbox.directory / "catalog.log"
    with log.open("w") as output:
        argv = [*TENURE, "manager", "--controllers=catalog", f"--kubeconfig={sandbox.kubeconfig}"]
        process = psutil.Popen(argv, stdout=output, stderr=output)
    try:
        yield Operator(process, log)
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def writes(sandbox: Sandbox, resources: str = f"{KINDS}|events") -> int:
    """The API server's count of attempted writes."""
    pattern = (
        rf'^apiserver_request_total\{{.*,resource="(?:{resources})"'
        r'.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\d+)$'
    )
    metrics = sandbox.kubectl("get", "--raw", "/metrics")
    return sum(map(int, re.findall(pattern, metrics, re.MULTILINE)))


async def all_ready(sandbox: Sandbox, resource: Resource, count: int) -> None:
    ready = set()
    try:
        async with Client(load_config(sandbox.kubeconfig)) as client, asyncio.timeout(LIMIT):
            async for kind, obj in changes(client, Selection(resource)):
                status = obj.get("status", {}) if kind in ("listed", "changed") else {}
                if status.get("lastConditionState") == "Ready":
                    ready.add(obj["metadata"]["name"])
                if len(ready) == count:
                    return
    except TimeoutError:
        shortfall = f"only {len(ready)} of {count} {resource.plural} were ready"
        raise TenureError(f"{shortfall} after {LIMIT} s; try again on an idle machine") from None


async def late_events(sandbox: Sandbox) -> int:
    """Events are sent in the background. Count them until they pause, for `REST` at most."""
    counts = [writes(sandbox, "events")]
    while len(counts) < 2 or (counts[-1] > counts[-2] and len(counts) <= REST / 2):
        await asyncio.sleep(2)
        counts.append(writes(sandbox, "events"))
    return counts[-1] - counts[0]


async def measure(sandbox: Sandbox, operator: Operator, size: int) -> list[float]:
    """Return a figure for each of `COLUMNS`."""

    async def fill(resource: Resource, specs: dict[str, dict]) -> None:
        objects = ({"metadata": {"name": name}, "spec": spec} for name, spec in specs.items())
        await asyncio.to_thread(create, sandbox.kubeconfig, resource, objects)

    calls, names = Counter[str](), [f"db-{n}" for n in range(size)]
    async with broker(calls) as url:
        await fill(CLUSTER.brokers, {"bench": {"url": url}})
        await all_ready(sandbox, CLUSTER.brokers, 1)
        before, cpu, started = writes(sandbox), operator.cpu(), time.monotonic()
        plan = {"clusterServiceClassExternalName": "db", "clusterServicePlanExternalName": "small"}
        await fill(INSTANCES, dict.fromkeys(names, plan))
        await fill(BINDINGS, {name: {"instanceRef": {"name": name}} for name in names})
        await all_ready(sandbox, BINDINGS, size)
        seconds = time.monotonic() - started
        called, stored = calls.total(), writes(sandbox, KINDS)
        late = await late_events(sandbox)
        cpu, settled = operator.cpu() - cpu, stored + writes(sandbox, "events")
        progress(f"{size:,} pairs: {seconds:.1f} s, load average {os.getloadavg()[0]:.1f}; resting")
        await asyncio.sleep(REST)
    # A manager that had died would rest perfectly. This raises if it has.
    operator.log()
    return [
        seconds,
        seconds / size * 1000,
        cpu / size * 1000,
        calls["provision"] / size,
        calls["bind"] / size,
        (settled - before) / size - 2,
        late,
        calls.total() - called,
        writes(sandbox) - settled,
        operator.peak_mebibytes(),
    ]


def run(trials: int) -> None:
    columns = []
    for size in SIZES:
        runs = []
        for _ in range(trials):
            with Sandbox() as sandbox, manager(sandbox) as operator:
                runs.append(asyncio.run(measure(sandbox, operator, size)))
        figures = map(median, zip(*runs, strict=True))
        columns.append(map(str.format, COLUMNS.values(), figures))
    header = ["Pairs of an instance and a binding", *(f"{size:,}" for size in SIZES)]
    print(table(header, list(zip(COLUMNS, *columns, strict=True))))
