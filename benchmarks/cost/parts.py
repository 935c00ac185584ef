"""The cost benchmark's parts. Each yields its figures, as a row's name, a side and a value."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import mean

from benchmarks.cost import samples
from benchmarks.cost.cluster import GO, SITES, TENURE, Cluster
from benchmarks.operators import LIMIT, Operator, until
from benchmarks.report import progress
from tenure.errors import TenureError
from tenure.kube.resources import Resource

Figures = Iterator[tuple[str, str, float]]
SIDES = (TENURE, GO)
PODS = Resource("", "v1", "pods", "Pod")
CHILDREN = [
    Resource("", "v1", "configmaps", "ConfigMap"),
    Resource("apps", "v1", "deployments", "Deployment"),
]
SETTLE, AT_REST = 3, 10


def _stop(operator: Operator) -> None:
    operator.process.terminate()
    operator.process.wait(LIMIT)


def _about_objects(requests: Counter[tuple[str, str]], what: str) -> int:
    """The requests for single sites and children. All others are shown, but not counted."""
    shown = (f"{n} {verb} {resource or 'discovery'}" for (verb, resource), n in requests.items())
    progress(f"{what}: {', '.join(shown) or 'no requests'}")
    kinds = {resource.plural for resource in (SITES, *CHILDREN)}
    return sum(
        count
        for (verb, resource), count in requests.items()
        if resource in kinds and verb not in ("list", "watch")
    )


def _check_deployed(cluster: Cluster, namespace: str, size: int) -> None:
    found = [
        sum(
            bool(site["metadata"].get("finalizers") and site.get("status", {}).get("conditions"))
            for site in cluster.items(SITES.path(namespace))
        )
    ]
    for kind in CHILDREN:
        children = cluster.items(kind.path(namespace))
        found.append(sum("ownerReferences" in child["metadata"] for child in children))
    if found != [size] * 3:
        raise TenureError(
            f"{size} sites were due, but sites, ConfigMaps and Deployments are {found}"
        )


def objects(cluster: Cluster, size: int) -> Figures:
    for side in SIDES:
        yield from _life_of_objects(cluster, side, size)


def _life_of_objects(cluster: Cluster, side: str, size: int) -> Figures:
    (namespace,) = cluster.namespaces()

    def start(*flags: str) -> Operator:
        return stack.enter_context(cluster.start(side, "children", size, [namespace], *flags))

    def requests(operator: Operator, what: str) -> float:
        operator.said("done")
        return _about_objects(cluster.requests(), f"{side}, {what}") / size

    with ExitStack() as stack:
        leader = start()
        leader.said("leading")
        cluster.requests()
        before = leader.cpu()
        cluster.create(SITES, map(samples.site, range(size)), namespace)
        yield "Requests for a new object", side, requests(leader, "creation")
        yield f"CPU for creating {size:,} objects, s", side, leader.cpu() - before
        yield f"Peak memory with {size:,} objects, MiB", side, leader.peak_mebibytes()
        _check_deployed(cluster, namespace, size)

        standby = start()
        until(lambda: "is led by" in standby.log(), "a standby", pause=0.1)
        _stop(leader)
        yield "Requests for an unchanged object at a takeover", side, requests(standby, "takeover")
        _stop(standby)
        leader = start()
        yield "Requests for an unchanged object at a restart", side, requests(leader, "restart")
        _stop(leader)
        if side == TENURE:
            requests(first := start("--shards=4"), "start with shards")
            # Half of the buckets move when the second replica joins, and the rest at the stop.
            second = start("--shards=4")
            second.said("first reconcile")
            _stop(first)
            moved = requests(second, "bucket move")
            yield "Requests for an unchanged object at a bucket move", side, moved


def patch(cluster: Cluster, size: int) -> Figures:
    for side in SIDES:
        (namespace,) = cluster.namespaces()
        with cluster.start(side, "patch", size, [namespace]) as leader:
            leader.said("leading")
            cluster.requests()
            before = leader.cpu()
            cluster.create(SITES, map(samples.small_site, range(size)), namespace)
            leader.said("done")
            _about_objects(cluster.requests(), f"{side}, patches")
            yield "CPU for one patch, ms", side, (leader.cpu() - before) / size * 1000
        if not all("status" in site for site in cluster.items(SITES.path(namespace))):
            raise TenureError(f"the {side} operator left a site without its patch")


def pods(cluster: Cluster, size: int) -> Figures:
    empty, full = cluster.namespaces(2)
    cluster.sandbox.kubectl("create", "serviceaccount", "default", "--namespace", full)
    cluster.create(PODS, map(samples.pod, range(size)), full)
    some = cluster.items(f"{PODS.path(full)}?limit=100")
    weight = mean(len(json.dumps(pod, separators=(",", ":"))) for pod in some)

    def fill(side: str, work: str) -> tuple[float, float]:
        cpu, flags = [], ["--leader-elect=false"] if side == TENURE else []
        for namespace, count in ((empty, 0), (full, size)):
            with cluster.start(side, work, count, [namespace], *flags) as program:
                program.said("done")
                cpu.append(program.cpu())
                peak = program.peak_mebibytes()
        return cpu[1] - cpu[0], peak

    what = f"a cache of {size:,} Pods of {weight / 1000:.1f} kB"
    lean = "The same, if the informer drops `managedFields`"
    for side in SIDES:
        cpu, peak = fill(side, "pods")
        yield f"CPU to fill {what}, s", side, cpu
        yield "Peak memory with that cache, MiB", side, peak
        yield f"{lean}, MiB", side, peak if side == TENURE else fill(GO, "lean-pods")[1]


def idle(cluster: Cluster, seconds: int) -> Figures:
    with ExitStack() as stack:
        leaders = {
            side: stack.enter_context(cluster.start(side, "children", 0, cluster.namespaces()))
            for side in SIDES
        }
        for leader in leaders.values():
            leader.said("leading")
        time.sleep(AT_REST)
        before = {side: leader.cpu() for side, leader in leaders.items()}
        time.sleep(seconds)
        for side, leader in leaders.items():
            used = leader.cpu() - before[side]
            yield "An idle leader's CPU, ms a second", side, used / seconds * 1000
            yield "An idle leader's memory, MiB", side, leader.peak_mebibytes()


def namespaces(cluster: Cluster, size: int) -> Figures:
    for side in SIDES:
        names = cluster.namespaces(size)
        sites = (samples.site(0) | {"metadata": {"name": "site", "namespace": n}} for n in names)
        cluster.create(SITES, sites, "")
        with cluster.start(side, "children", size, names) as leader:
            leader.said("done")
            time.sleep(SETTLE)
            peak = leader.peak_mebibytes()
            yield f"Peak memory with {size:,} watched namespaces, MiB", side, peak


def start(cluster: Cluster, times: int) -> Figures:
    for side in SIDES:
        (namespace,) = cluster.namespaces()
        cluster.create(SITES, [samples.site(0)], namespace)
        # The first start makes the lock and the children, and is not counted.
        for number in range(times + 1):
            started = time.time()
            with cluster.start(side, "children", 1, [namespace]) as leader:
                seconds = leader.said("done") - started
                _stop(leader)
            if number:
                yield "From the process's start to its first reconcile, ms", side, seconds * 1000
