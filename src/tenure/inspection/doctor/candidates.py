"""Which pods take part in each election."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tenure.inspection.analysis.summary import Election
from tenure.inspection.doctor.flags import Flags, read_flags
from tenure.inspection.evidence import Pod

DEPLOYED = re.compile(r"(?P<workload>.+)-(?P<template>[a-z0-9]{5,10})-[a-z0-9]{5}")

LockName = tuple[str | None, str]


@dataclass(frozen=True)
class Candidate:
    """A pod that campaigns in an election, with the flags of its campaigning container."""

    pod: Pod
    # None when it is not known which of the pod's containers campaigns.
    container: str | None = None
    flags: Flags = field(default_factory=Flags)

    @property
    def static(self) -> bool:
        return self.pod.name == f"{self.pod.workload}-{self.pod.node}"

    @property
    def user(self) -> str | None:
        """The pod's username at the API server, or None if the pod brings its own credentials."""
        if self.static or self.flags.own_kubeconfig:
            return None
        return f"system:serviceaccount:{self.pod.namespace}:{self.pod.service_account}"

    @property
    def template(self) -> str:
        """The pod template's hash, which tells a Deployment's old pods from its new pods."""
        name = DEPLOYED.fullmatch(self.pod.name)
        return name["template"] if name and name["workload"] == self.pod.workload else ""


@dataclass(frozen=True)
class Contest:
    """An election, together with the pods that campaign in it."""

    election: Election
    candidates: list[Candidate]

    @cached_property
    def leader(self) -> Candidate | None:
        return next((each for each in self.candidates if each.pod is self.election.pod), None)


def contests(elections: list[Election], pods: list[Pod]) -> Iterator[Contest]:
    """Find each election's candidates.

    A candidate may be unable to create its lock, so a lock that only flags name counts too.
    """
    workloads: dict[tuple[str | None, str], list[Pod]] = defaultdict(list)
    for pod in {(pod.namespace, pod.name): pod for pod in pods}.values():
        if not (pod.finished or pod.deleting):
            workloads[_workload(pod)].append(pod)
    known = {(election.namespace, election.name): election for election in elections}
    seeds: dict[LockName, list[Candidate]] = defaultdict(list)
    for lock, election in known.items():
        # A holder that is gone may still have successors in its Deployment.
        name = DEPLOYED.fullmatch((election.holder or "").partition("_")[0])
        heirs = workloads.get((election.namespace, name["workload"]), []) if name else []
        holders = [election.pod] if election.pod else heirs[:1]
        seeds[lock] = [_campaigner(pod, election.name) for pod in holders]
    led = {(_workload(each.pod), name) for (_, name), found in seeds.items() for each in found}
    names = {name for _, name in known}
    for members in workloads.values():
        for candidate in (each for pod in members for each in _containers(pod)):
            named = _named_lock(candidate)
            if not named:
                continue
            sure = candidate.flags.program or candidate.flags.get("namespace")
            if (_workload(candidate.pod), named[1]) in led and not sure:
                continue
            if named in known or sure or (candidate.flags.elects and named[1] not in names):
                seeds[named].append(candidate)
    # The elections of one workload share one list, however many there are.
    teams: dict[object, list[Candidate]] = {}
    for lock, found in seeds.items():
        # The replicas of a candidate are candidates, whatever their own flags say.
        roles = {_workload(seed.pod): seed.container for seed in found}
        if (key := frozenset(roles.items())) not in teams:
            replicas = [
                next((each for each in _containers(pod) if each.container == role), Candidate(pod))
                for workload, role in roles.items()
                for pod in workloads.get(workload, [])
            ]
            teams[key] = sorted(replicas, key=lambda each: (each.pod.namespace, each.pod.name))
        yield Contest(known.get(lock) or Election(*lock), teams[key])


def _workload(pod: Pod) -> tuple[str | None, str]:
    return pod.namespace, pod.workload or pod.name


def _containers(pod: Pod) -> list[Candidate]:
    return [Candidate(pod, container.name, read_flags(container)) for container in pod.containers]


def _campaigner(pod: Pod, lock: str) -> Candidate:
    """Pick the container that holds `lock`, since sidecars often hold other locks."""
    possible = [each for each in _containers(pod) if each.flags.get("name") in (None, lock)]
    for fitting in (
        [each for each in possible if each.flags.get("name")],
        [each for each in possible if each.flags.written and each.flags.elects is not False],
        possible,
    ):
        if len(fitting) == 1:
            return fitting[0]
    return Candidate(pod)


def _named_lock(candidate: Candidate) -> LockName | None:
    flags = candidate.flags
    if flags.own_kubeconfig and not candidate.static:
        # A pod with its own kubeconfig may lock in another cluster, as hosted control planes do.
        return None
    if flags.elects is False and not flags.program:
        # Webhooks often run a controller's command line with the election turned off.
        return None
    name, home = flags.get("name"), candidate.pod.namespace
    if flags.program.startswith("kube-"):
        home = "kube-system"
        if candidate.static and not flags.config_file and "name" not in flags.values:
            name = flags.program
    if "namespace" in flags.values and not flags.get("namespace"):
        # The pod's own namespace is the only variable that can be resolved here.
        return (home, name) if name and "POD_NAMESPACE" in flags.values["namespace"] else None
    return (flags.get("namespace") or home, name) if name else None
