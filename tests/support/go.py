"""Real client-go candidates, and fleets that mix them with `tenure run`."""

import http.client
import itertools
import json
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

from support import api
from support.fleet import LONG, Fleet, Replica
from support.waiting import until
from tenure.sandbox.binaries import kubernetes, parse_version

# A release that serves each kind. Between them, they cover three generations of client-go.
RELEASES = {
    "configmaps": "1.18",
    "endpoints": "1.18",
    "configmapsleases": "1.23",
    "endpointsleases": "1.23",
    "leases": "1.34",
}
# Spelt out here, so that a mistake in Tenure's own tables cannot hide itself.
OBJECTS = {
    "configmaps": ["configmaps"],
    "endpoints": ["endpoints"],
    "configmapsleases": ["configmaps", "leases"],
    "endpointsleases": ["endpoints", "leases"],
    "leases": ["leases"],
}
ANNOTATION = "control-plane.alpha.kubernetes.io/leader"
# With `fleet.SHORT`, the seconds for which a standby bears with a silent leader.
WAIT_FOR_TENURE, WAIT_FOR_GO = 5, 7.5
DAY = 24 * 3600


def install_releases():
    """Call it from a fixture: a first download could outlast a test's time limit."""
    for version in set(RELEASES.values()):
        kubernetes(version)


class GoCandidate(Replica):
    """A kube-controller-manager that campaigns for `NS/NAME`. It never releases the lock.

    `timings` are flags as `fleet.timings` gives them. `log_file` gets the program's own output.
    """

    def __init__(self, kubeconfig, lock, log_file, kind="leases", *, version=None, timings=LONG):
        version = version or RELEASES[kind]
        namespace, name = lock.split("/")
        argv = [
            kubernetes(version) / "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            # It acts on nodes alone, so that candidates can share a cluster.
            "--controllers=ttl",
            "--secure-port=0",
            "--vmodule=leaderelection=4",
            f"--leader-elect-resource-lock={kind}",
            f"--leader-elect-resource-namespace={namespace}",
            f"--leader-elect-resource-name={name}",
            *(flag.replace("--", "--leader-elect-") for flag in timings),
        ]
        if parse_version(version) < (1, 22):
            argv.append("--port=0")
        if parse_version(version) >= (1, 30):
            argv.append("--feature-gates=WatchListClient=false")
        self.log_file = log_file
        self.ended_at = math.inf
        self._started = time.time(), time.monotonic()
        super().__init__(argv, log_file, env={"TZ": "UTC"})

    def wait(self):
        status = super().wait()
        self.ended_at = min(self.ended_at, time.monotonic())
        return status

    @property
    def acquired_at(self):
        """When it began to lead, by `time.monotonic`, or None."""
        pattern = r"(?mi)^I\d{4} (\d\d):(\d\d):([\d.]+) .*successfully acquired lease"
        if not (found := re.search(pattern, self.log)):
            return None
        hours, minutes, seconds = map(float, found.groups())
        wall, monotonic = self._started
        return monotonic + (3600 * hours + 60 * minutes + seconds - wall) % DAY

    def leads(self):
        """Wait until it leads, and return its holder identity."""
        until(lambda: self.acquired_at)
        return until(lambda: re.search(r"([\w.-]+) became leader", self.log))[1]

    def stands_by(self):
        self.logs("lock is held by")
        return self


class Entry(NamedTuple):
    """The election record on one object. `text` is the annotation, or a Lease's spec as JSON."""

    holder: str
    transitions: int
    renewed: float
    text: str

    @classmethod
    def of(cls, body):
        lease = body["kind"] == "Lease"
        text = json.dumps(body["spec"]) if lease else body["metadata"]["annotations"][ANNOTATION]
        fields = json.loads(text)
        count = fields["leaseTransitions" if lease else "leaderTransitions"]
        renewed = datetime.fromisoformat(fields["renewTime"]).timestamp()
        return cls(fields["holderIdentity"], count, renewed, text)


class MixedFleet(Fleet):
    """A fleet that Go candidates can join. Use it in a `with` block."""

    def __init__(self, sandbox, namespace, folder):
        folder.mkdir(exist_ok=True)
        super().__init__(sandbox, namespace, folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        assert not any("Traceback" in replica.log for replica in self.replicas)

    def start_go(self, kind, **options):
        log_file = self.folder / f"go-{len(self.replicas)}.log"
        candidate = GoCandidate(self.sandbox.kubeconfig, self.lock, log_file, kind, **options)
        self.replicas.append(candidate)
        return candidate

    def entries(self, kind):
        """The present record on each object of a lock of this kind."""
        found = []
        for resource in OBJECTS[kind]:
            with closing(self._watch(resource)) as changes:
                found.append(next(changes))
        return found

    def states(self, kind):
        """Each (holder, transitions) on the lock's objects: one, if they agree."""
        return {(entry.holder, entry.transitions) for entry in self.entries(kind)}

    def keeps(self, holder, kind, seconds):
        """Follow the lock until `holder` alone has renewed it for over `seconds`."""
        with closing(self._watch(OBJECTS[kind][-1])) as changes:
            first = next(changes)
            for entry in itertools.chain([first], changes):
                assert (entry.holder, entry.transitions) == (holder, first.transitions)
                # A second more for the record's precision, and one for a standby's next look.
                if entry.renewed >= first.renewed + seconds + 2:
                    return
        raise AssertionError("the watch ended")

    def terms(self):
        """The (start, end) of every term, Go's and ours, in order. Go works until it exits."""
        found = [(stint.first, stint.last) for stint in self.stints()]
        for replica in self.replicas:
            if isinstance(replica, GoCandidate) and replica.acquired_at:
                found.append((replica.acquired_at, replica.ended_at))
        return sorted(found)

    def overlaps(self):
        return [(a, b) for a, b in itertools.combinations(self.terms(), 2) if b[0] <= a[1]]

    def _watch(self, resource):
        # Polling with kubectl would take the processor from the leaders under test.
        tls, headers = api.credentials(self.sandbox)
        address = self.sandbox.servers[0].removeprefix("https://")
        path = api.collection(self.namespace, resource)
        query = "watch=true&fieldSelector=metadata.name%3Djob"
        with closing(http.client.HTTPSConnection(address, timeout=60, context=tls)) as server:
            server.request("GET", f"{path}?{query}", headers=headers)
            for line in server.getresponse():
                yield Entry.of(json.loads(line)["object"])


def side_by_side(sandbox, namespace, folder, scenario, cases):
    """Run `scenario(fleet, *arguments)` for each of `cases`, {name: arguments}, all at once.

    These scenarios do little but wait for leases, so together they take as long as one.
    """

    def run(name):
        api.create_namespace(sandbox, f"{namespace}-{name}")
        with MixedFleet(sandbox, f"{namespace}-{name}", folder / name) as fleet:
            scenario(fleet, *cases[name])

    with ThreadPoolExecutor(len(cases)) as pool:
        runs = {name: pool.submit(run, name) for name in cases}
    if failed := {name: run.exception() for name, run in runs.items() if run.exception()}:
        raise BaseExceptionGroup(f"failed: {', '.join(failed)}", list(failed.values()))
