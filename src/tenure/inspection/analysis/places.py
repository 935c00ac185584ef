"""Matching a holder's identity to its pod and node. Where several fit, none is chosen."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tenure.inspection.evidence import Evidence, Pod

HOSTNAME_LIMIT = 63
NAMED_IN_A_NOTE = 4


@dataclass(frozen=True)
class Place:
    """Where a holder runs, as far as that is known. `note` says why no pod was chosen."""

    pod: Pod | None = None
    node: str | None = None
    note: str = ""


class Places:
    """An index of pods and nodes by every name that a holder's identity may contain."""

    def __init__(self, evidence: Evidence) -> None:
        self._all_pods_known = evidence.all_pods_known
        self.pods = {(pod.namespace, pod.name): pod for pod in evidence.pods}
        self._by_name: dict[str, list[Pod]] = defaultdict(list)
        self._by_alias: dict[str, list[Pod]] = defaultdict(list)
        self._on_host: dict[str, list[Pod]] = defaultdict(list)
        self._nodes: dict[str, set[str]] = defaultdict(set)
        self._node_aliases: dict[str, set[str]] = defaultdict(set)
        for node in evidence.nodes:
            self._add_node(node.name, node.aliases)
        for pod in self.pods.values():
            self._by_name[pod.name].append(pod)
            if pod.node:
                self._add_node(pod.node, pod.ips if pod.host_network else ())
            if pod.finished:
                continue
            if pod.host_network and pod.node:
                self._on_host[pod.node].append(pod)
            else:
                hostname = pod.hostname or pod.name[:HOSTNAME_LIMIT].rstrip("-.")
                for alias in {hostname, *pod.ips} - {pod.name}:
                    self._by_alias[alias].append(pod)

    def _add_node(self, name: str, aliases: tuple[str, ...]) -> None:
        self._nodes[name].add(name)
        for alias in (name, *aliases):
            # CSI sidecars turn punctuation into dashes, and a host name may lack its domain.
            for form in (alias, re.sub(r"[^a-zA-Z0-9-]", "-", alias), _short(alias)):
                self._node_aliases[form.lower()].add(name)

    def find(self, holder: str, namespace: str | None, lock: str) -> Place:
        names = list(_names_in(holder))
        for name in names:
            pods = self._by_name.get(name)
            # A namesake in another namespace does not outrank a node.
            if pods and (name not in self._nodes or any(p.namespace == namespace for p in pods)):
                return self._named(pods, holder, namespace)
            if name in self._nodes:
                return self._on_node(name, namespace, lock)
        for name in names:
            if pods := self._by_alias.get(name):
                return self._named(pods, holder, namespace)
            nodes = self._node_aliases.get(name.lower()) or self._nodes.get(_short(name)) or set()
            if len(nodes) > 1:
                return Place(note=_ambiguous("nodes", sorted(nodes)))
            if nodes:
                return self._on_node(min(nodes), namespace, lock)
        return Place()

    def _named(self, pods: list[Pod], holder: str, namespace: str | None) -> Place:
        """Choose among matching pods.

        A pod outside the lock's namespace may only share its name with a pod that was not
        collected.
        """
        place = _among(pods, namespace)
        if not place.pod or namespace in (None, "kube-system", place.pod.namespace):
            return place
        if "-external-" in holder or self._all_pods_known(namespace):
            return place
        return Place(
            note=f"its holder fits {place.pod.namespace}/{place.pod.name}, which may be a "
            f"namesake; collect the pods of {namespace}"
        )

    def _on_node(self, node: str, namespace: str | None, lock: str) -> Place:
        """Choose among a node's host-network pods by the lock, since they share a host name."""
        pods = self._on_host.get(node, [])
        local = [pod for pod in pods if pod.namespace == namespace]
        for fitting in (
            [pod for pod in pods if _names_lock(pod, namespace, lock)],
            [pod for pod in pods if lock in (pod.workload, *(c.name for c in pod.containers))],
            [pod for pod in local if lock.startswith(f"{pod.workload}-")],
            # So much runs in kube-system that a lone pod there need not be the holder.
            local if namespace != "kube-system" or len(local) > 1 else [],
        ):
            if fitting:
                place = _among(fitting, namespace)
                return Place(place.pod, node, place.note)
        return Place(node=node)


def names_pod(holder: str, pod: str) -> bool:
    """Whether `holder` names `pod`. A static pod's name ends in its node's name."""
    hostname = pod[:HOSTNAME_LIMIT].rstrip("-.")
    return any(name in (pod, hostname) or pod.endswith(f"-{name}") for name in _names_in(holder))


def _names_in(holder: str) -> Iterator[str]:
    yield holder
    yield holder.rpartition("_")[0] or holder
    name = holder.partition("_")[0]
    yield name
    yield name.rpartition("-external-")[0] or name
    yield name.removeprefix("unknown-")
    # kopf's form is user@host/time/random.
    yield holder.rpartition("@")[2].partition("/")[0]


def _short(host: str) -> str:
    return host if host.replace(".", "").isdecimal() else host.partition(".")[0]


def _names_lock(pod: Pod, namespace: str | None, lock: str) -> bool:
    flag = r"--(leader-elect-resource-name|leader-election-id|lock)"
    pattern = rf"{flag}[= ]({re.escape(namespace or '')}/)?{re.escape(lock)}(\s|$)"
    return any(re.search(pattern, " ".join(container.argv)) for container in pod.containers)


def _among(pods: list[Pod], namespace: str | None) -> Place:
    pods = [pod for pod in pods if pod.namespace == namespace] or pods
    if len(pods) == 1:
        return Place(pods[0], pods[0].node)
    return Place(note=_ambiguous("pods", sorted(f"{pod.namespace}/{pod.name}" for pod in pods)))


def _ambiguous(what: str, names: list[str]) -> str:
    more = ", ..." if len(names) > NAMED_IN_A_NOTE else ""
    named = ", ".join(names[:NAMED_IN_A_NOTE])
    return f"ambiguous: its holder fits {len(names)} {what}: {named}{more}"
