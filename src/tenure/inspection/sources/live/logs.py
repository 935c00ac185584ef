"""Fetching containers' logs from a cluster, within fixed bounds."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from tenure.admin.content import some_of
from tenure.inspection.evidence import Pod, Source
from tenure.inspection.sources.live.cluster import AT_ONCE, Cluster, describe_failure
from tenure.inspection.sources.logs.reader import LogReader
from tenure.inspection.sources.settling import settle
from tenure.inspection.times import format_time
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import PODS

MOST_LOGS = 100
LINES, BYTES = 5000, 4 << 20
# The seconds that one log may take, and that all of them may take.
EACH, ALL = 10, 30
NAMED = 3


@dataclass(frozen=True)
class Wanted:
    """One container's current or previous log: its last lines, or with `since`, those from then."""

    pod: Pod
    container: str
    previous: bool = False
    since: float | None = None


async def read_logs(cluster: Cluster, wanted: list[Wanted]) -> None:
    """Add the first `MOST_LOGS` to the evidence, and a gap for those that could not be read."""
    failed: dict[str, list[str]] = defaultdict(list)
    slots, loop = asyncio.Semaphore(AT_ONCE), asyncio.get_running_loop()
    deadline, forbidden = loop.time() + ALL, dict[str, str]()

    async def read(each: Wanted) -> None:
        async with slots:
            problem = forbidden.get(each.pod.namespace)
            if loop.time() > deadline:
                problem = f"the limit of {ALL}s for all logs ran out; narrow it with -n"
            try:
                problem = problem or await _read(cluster, each)
            except KubeError as error:
                problem = describe_failure(error, "get pods/log")
                if isinstance(error, ApiError) and error.status == 403:
                    forbidden[each.pod.namespace] = problem
                elif each.previous and isinstance(error, ApiError) and error.status == 400:
                    # The kubelet has removed the previous container.
                    problem = None
            if problem:
                failed[problem].append(each.pod.name)

    await asyncio.gather(*map(read, wanted[:MOST_LOGS]))
    for each in wanted[MOST_LOGS:]:
        failed[f"only {MOST_LOGS} logs are fetched; narrow it with -n"].append(each.pod.name)
    for problem, names in list(failed.items())[:NAMED]:
        pods = some_of(list(dict.fromkeys(names)), NAMED)
        cluster.evidence.gap(f"cannot read the logs of {pods}: {problem}", hides_elections=False)
    settle(cluster.evidence)


async def _read(cluster: Cluster, wanted: Wanted) -> str | None:
    pod, client = wanted.pod, cluster.client
    params: dict[str, str | int] = {"container": wanted.container, "timestamps": "true"}
    params |= {"limitBytes": BYTES, "previous": str(wanted.previous).lower()}
    params |= (
        {"sinceTime": format_time(wanted.since // 1) or ""}
        if wanted.since
        else {"tailLines": LINES}
    )
    content = await client.read_bytes(
        PODS.path(pod.namespace, pod.name, "log"), params, EACH, BYTES
    )
    name = f"{'previous log' if wanted.previous else 'log'} of {pod.name}/{wanted.container}"
    reader = LogReader(cluster.evidence, Source(name, read_at=client.server_time()), pod.name)
    reader.feed(content.decode(errors="replace") + "\n")
    reader.close()
    cut = len(content) >= BYTES and not wanted.since
    return (
        f"their last {LINES} lines are over {BYTES >> 20} MiB, so the end is missing"
        if cut
        else None
    )
