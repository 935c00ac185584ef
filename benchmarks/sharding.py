"""What more replicas gain with `--shards 12`, and what it costs to move a bucket."""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from benchmarks.filling import create
from benchmarks.operators import HERE, WIDGETS, install_crd, until
from benchmarks.report import median_and_worst, progress, table
from tenure.sandbox import Sandbox

TRIALS = 10
OBJECTS, TICKING, ROUNDS, SHARDS = 1000, 36, 2, 12
NUMBERS = count()


class Crew:
    """The replicas of one operator, in a namespace of their own."""

    def __init__(self, sandbox: Sandbox, work: str, objects: int) -> None:
        self.sandbox, self.work, self.namespace = sandbox, work, f"crew-{next(NUMBERS)}"
        self.journal = sandbox.directory / self.namespace
        self.journal.touch()
        sandbox.kubectl("create", "namespace", self.namespace)
        widgets = ({"metadata": {"name": f"w-{n}"}, "spec": {"size": 1}} for n in range(objects))
        create(sandbox.kubeconfig, WIDGETS, widgets, self.namespace)

    @contextmanager
    def replica(self, shards: int = SHARDS) -> Iterator[None]:
        argv = [sys.executable, HERE / "operator_sharded.py", self.namespace, self.journal]
        argv += [self.work, f"--shards={shards}", f"--kubeconfig={self.sandbox.kubeconfig}"]
        with subprocess.Popen([*argv, "--log-level=warning"]) as process:
            try:
                yield
            finally:
                process.terminate()

    def await_spread(self, replicas: int, shards: int = SHARDS) -> None:
        def even() -> bool:
            listed = self.sandbox.kubectl("-n", self.namespace, "get", "leases", "-ojson")
            holders = [each["spec"].get("holderIdentity") for each in json.loads(listed)["items"]]
            shares = Counter(holder for holder in holders if holder and "_" in holder)
            return list(shares.values()) == [shards // replicas] * replicas

        until(even, "an even spread", pause=1)
        time.sleep(1)

    def lines(self) -> list[list[str]]:
        return [line.split() for line in self.journal.read_text().split("\n")[:-1]]

    def round(self, number: int) -> float:
        """Have every widget worked on, and return how long that took."""
        go = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "go"}}
        go["data"], before = {"round": str(number)}, len(self.lines())
        self.sandbox.kubectl("-n", self.namespace, "apply", "-f-", input=json.dumps(go))
        until(lambda: len(self.lines()) >= before + OBJECTS, "a round of work")
        times = [float(line[0]) for line in self.lines()[before:]]
        return max(times) - min(times)

    def moves(self, since: float) -> list[tuple[float, float]]:
        """For each change of an object's replica: its last reconcile before, and first after."""
        last, found = {}, []
        for when, pid, name in self.lines():
            if name in last and last[name][1] != pid and float(when) > since:
                found.append((last[name][0], float(when)))
            last[name] = float(when), pid
        return found


def throughput(sandbox: Sandbox, work: str, replicas: int) -> list[float]:
    progress(f"{work}, on {replicas}")
    crew, shards = Crew(sandbox, work, OBJECTS), SHARDS if replicas > 1 else 1
    with ExitStack() as stack:
        for _ in range(replicas):
            stack.enter_context(crew.replica(shards))
        crew.await_spread(replicas, shards)
        return [crew.round(number) for number in range(ROUNDS)]


def moving(sandbox: Sandbox, trials: int) -> list[list[str]]:
    progress("joining and stopping")
    crew, spreads, at_join, at_stop = Crew(sandbox, "tick", TICKING), [], [], []
    with crew.replica(), crew.replica():
        crew.await_spread(2)
        for _ in range(trials):
            started = time.time()
            with crew.replica():
                crew.await_spread(3)
                joined, stopped = crew.moves(started), time.time()
            crew.await_spread(2)
            spreads.append(max(after for _, after in joined) - started)
            at_join += [after - before for before, after in joined]
            at_stop += [after - before for before, after in crew.moves(stopped)]
    return [
        [name, str(len(seconds)), *median_and_worst(seconds)]
        for name, seconds in {
            "From starting a third replica to an even spread": spreads,
            "An object's pause, as its bucket moves to that replica": at_join,
            "An object's pause, as that replica is stopped": at_stop,
        }.items()
    ]


def run(trials: int) -> None:
    with Sandbox() as sandbox:
        install_crd(sandbox)
        rows = []
        for work, replicas in (("block", 3), ("compute", 2)):
            one, many = (throughput(sandbox, work, each) for each in (1, replicas))
            times = (median_and_worst(each)[0] for each in (one, many))
            rows.append([work, str(replicas), *times, f"{sum(one) / sum(many):.2f}"])
        print(table(["Work", "Replicas", "One replica", "All of them", "Ratio"], rows), end="\n\n")
        print(table(["Measure", "Samples", "Median", "Worst"], moving(sandbox, trials)))
