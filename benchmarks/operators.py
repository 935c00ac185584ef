"""One operator in Tenure and in kopf, at 1,000 and 10,000 objects."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median

import psutil

from benchmarks.filling import create
from benchmarks.report import duration, median_and_worst, progress, table
from tenure.errors import TenureError
from tenure.kube.resources import Resource
from tenure.sandbox import Sandbox

TRIALS = 1
SIZES = (1000, 10_000)
TAKEOVERS = 5
LIMIT = 300
HERE = Path(__file__).parent
WIDGETS = Resource("example.com", "v1", "widgets", "Widget")
# kopf loads these clients if they are installed, which would count against its memory.
LEAN_KOPF = (
    "import sys; sys.modules['kubernetes'] = sys.modules['kubernetes_asyncio'] = None; "
    "import kopf.cli; kopf.cli.main()"
)
# Each name, and the kind of handlers that kopf is given.
OPERATORS = {"Tenure": "", "kopf, on.create": "change", "kopf, on.event": "event"}


@dataclass
class Run:
    seconds: float
    cpu: float
    mebibytes: float
    writes: int


def until(condition: Callable[[], object], what: str, pause: float = 0.5):
    limit = time.monotonic() + LIMIT
    while not (value := condition()):
        if time.monotonic() > limit:
            raise TenureError(f"waited {LIMIT} s for {what}; try again on an idle machine")
        time.sleep(pause)
    return value


class Operator:
    def __init__(self, process: psutil.Popen, log: Path) -> None:
        self.process, self._log = process, log

    def log(self) -> str:
        if self.process.poll() is not None:
            raise TenureError(f"an operator exited with: {self._log.read_text()[-200:]!r}")
        return self._log.read_text()

    def cpu(self) -> float:
        # Linux's id for a process's CPU clock. It counts nanoseconds, where /proc counts 10 ms.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak_mebibytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    def idle(self) -> bool:
        before = self.cpu()
        time.sleep(0.5)
        return self.cpu() - before < 0.015

    def said(self, what: str) -> float:
        """Wait for the line `WHAT at TIME`, and return that time."""
        pattern = re.compile(rf"{what} at ([\d.]+)\n")
        return float(until(lambda: pattern.search(self.log()), f"the line {what!r}", pause=0.1)[1])


def start(sandbox: Sandbox, namespace: str, handlers: str = "") -> AbstractContextManager[Operator]:
    argv = [HERE / "operator_tenure.py", namespace]
    if handlers:
        argv = ["-c", LEAN_KOPF, "run", "--standalone", "--quiet", "--namespace", namespace]
        argv += [HERE / "operator_kopf.py"]
    return launch(sandbox, [sys.executable, *argv], HANDLERS=handlers)


@contextmanager
def launch(sandbox: Sandbox, argv: list[object], **variables: str) -> Iterator[Operator]:
    env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig)} | variables
    log = sandbox.directory / f"operator-{time.monotonic_ns()}.log"
    with log.open("w") as output:
        process = psutil.Popen(argv, env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        yield Operator(process, log)
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def install_crd(sandbox: Sandbox) -> None:
    sized = {"type": "object", "properties": {"size": {"type": "integer"}}}
    schema = {"type": "object", "properties": {"spec": sized, "status": sized}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    version["schema"] = {"openAPIV3Schema": schema}
    version["selectableFields"] = [{"jsonPath": ".status.size"}]
    spec = {"group": WIDGETS.group, "scope": "Namespaced", "versions": [version]}
    spec["names"] = {"plural": WIDGETS.plural, "kind": WIDGETS.kind}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    crd |= {"metadata": {"name": WIDGETS.name}, "spec": spec}
    sandbox.kubectl("create", "-f", "-", input=json.dumps(crd))
    sandbox.kubectl("wait", "--for=condition=Established", "crd", WIDGETS.name)


def writes(sandbox: Sandbox) -> int:
    """The API server's count of patches to widgets."""
    pattern = r'^apiserver_request_total\{.*resource="widgets".*verb="PATCH".*\} (\d+)$'
    metrics = sandbox.kubectl("get", "--raw", "/metrics")
    return sum(map(int, re.findall(pattern, metrics, re.MULTILINE)))


def converge(sandbox: Sandbox, namespace: str, size: int, handlers: str) -> Run:
    """Start an operator on `size` new objects, and let it finish them all."""
    sandbox.kubectl("create", "namespace", namespace)
    widgets = ({"metadata": {"name": f"w-{n}"}, "spec": {"size": 1}} for n in range(size))
    create(sandbox.kubeconfig, WIDGETS, widgets, namespace)
    pending = f"{WIDGETS.path(namespace)}?limit=1&fieldSelector=status.size!%3D1"
    before, started = writes(sandbox), time.monotonic()
    with start(sandbox, namespace, handlers) as operator:

        def done() -> bool:
            operator.log()
            left = json.loads(sandbox.kubectl("get", "--raw", pending))["items"]
            return not left

        until(lambda: operator.idle() and done(), f"{size:,} objects to converge", pause=0)
        seconds = time.monotonic() - started
        until(operator.idle, "an operator to rest", pause=0)
        run = Run(seconds, operator.cpu(), operator.peak_mebibytes(), writes(sandbox) - before)
        operator.process.terminate()
        operator.process.wait(LIMIT)
    return run


def takeovers(sandbox: Sandbox, namespace: str) -> Iterator[tuple[float, float]]:
    """Yield the times to a standby's first reconcile: from its acquisition, and from SIGTERM."""
    with ExitStack() as stack:
        leader = stack.enter_context(start(sandbox, namespace))
        leader.said("first reconcile")
        for _ in range(TAKEOVERS):
            standby = stack.enter_context(start(sandbox, namespace))
            until(lambda new=standby: "is led by" in new.log(), "a standby")
            until(leader.idle, "the leader to rest", pause=0)
            signalled = time.time()
            leader.process.terminate()
            first = standby.said("first reconcile")
            lease = json.loads(sandbox.kubectl("-n", namespace, "get", "lease/operator", "-ojson"))
            acquired = datetime.fromisoformat(lease["spec"]["acquireTime"]).timestamp()
            yield first - acquired, first - signalled
            leader = standby


def cost_rows(runs: dict[tuple[str, int], list[Run]]) -> Iterator[list[str]]:
    def figure(name: str, size: int, field: str) -> float:
        return median(getattr(run, field) for run in runs[name, size])

    def each(name: str, size: int) -> float:
        return (figure(name, size, "cpu") - figure(name, 1, "cpu")) / (size - 1)

    for size in (1, *SIZES):
        for name in OPERATORS:
            peak, compared = figure(name, size, "mebibytes"), name != "Tenure"
            yield [
                f"{size:,}",
                name,
                duration(figure(name, size, "cpu")),
                f"{each(name, size) * 1000:.2f} ms" if size > 1 else "",
                f"{each('Tenure', size) / each(name, size):.2f}" if size > 1 and compared else "",
                f"{peak:.0f} MiB",
                f"{figure('Tenure', size, 'mebibytes') / peak:.2f}" if compared else "",
                f"{figure(name, size, 'writes') / size:.2f}",
                f"{figure(name, size, 'seconds'):.0f} s",
            ]


def run(trials: int) -> None:
    runs: dict[tuple[str, int], list[Run]] = {}
    gaps: dict[int, list[tuple[float, float]]] = {size: [] for size in SIZES}
    for name, handlers in list(OPERATORS.items()) * trials:
        with Sandbox() as sandbox:
            install_crd(sandbox)
            for size in (1, *SIZES):
                result = converge(sandbox, f"size-{size}", size, handlers)
                progress(f"{name} at {size:,}: {result.cpu:.2f} s, {result.mebibytes:.0f} MiB")
                runs.setdefault((name, size), []).append(result)
                if name == "Tenure" and size in SIZES:
                    gaps[size] += takeovers(sandbox, f"size-{size}")
    header = ["Objects", "Operator", "CPU", "CPU an object", "Tenure's share", "Peak memory"]
    header += ["Tenure's share", "Patches an object", "Time"]
    print(table(header, list(cost_rows(runs))), end="\n\n")
    rows = [
        [f"{size:,}", since, *median_and_worst([gap[column] for gap in gaps[size]])]
        for size in SIZES
        for column, since in enumerate(("the standby's acquisition", "the leader's SIGTERM"))
    ]
    print(table(["Objects", "First reconcile, from", "Median", "Worst"], rows))
