"""What the statuses of pods and nodes say about the time of a lost lease."""

from collections.abc import Iterator
from math import inf

from tenure.inspection.clues import Hint, RootCause, Symptom
from tenure.inspection.evidence import Change, Clue, Evidence, Exit, Pod, Source
from tenure.inspection.times import parse_time
from tenure.kube.resources import Object

# The kubelet keeps no more of a termination message.
LONGEST_MESSAGE = 12 * 1024
# How long a member or a server is taken to be affected after it is told to make way for a new one.
ROLL_OUT = 240
ROLL_OUTS = {
    "etcd": ("a roll-out of etcd", (RootCause.ETCD_DOWN, RootCause.ETCD_SLOW)),
    "kube-apiserver": (
        "a roll-out of the API server",
        (RootCause.API_UNREACHABLE, RootCause.UNKNOWN),
    ),
}
# An etcd or an API server in any other namespace is an application's own.
SYSTEM = ("kube-system", "openshift-")
NODE_EVENTS = ("NodeNotReady", "Rebooted", "SystemOOM")


def exits_of(status: Object) -> Iterator[Exit]:
    for each in status.get("containerStatuses") or []:
        count = str(each.get("restartCount") or 0)
        restarts, name = int(count) if count.isdecimal() else 0, str(each.get("name"))
        states = (each.get(key) or {} for key in ("state", "lastState"))
        ended = next(filter(None, (state.get("terminated") for state in states)), None) or {}
        message = str(ended.get("message") or "")[-LONGEST_MESSAGE:]
        finished = parse_time(ended.get("finishedAt"))
        yield Exit(name, restarts, finished, str(ended.get("reason") or ""), message)


def pod_clues(pod: Pod) -> Iterator[Clue]:
    for each in pod.exits if pod.namespace.startswith(SYSTEM) else ():
        if each.finished and each.container in ROLL_OUTS:
            symptom: Symptom = (
                RootCause.ETCD_DOWN if each.container == "etcd" else Hint.API_SERVER_ENDED
            )
            quote = f"the container {each.container} ended: {each.reason}"
            yield Clue(pod.source, symptom, each.finished, quote, pod.name)


def node_clues(node: Object, source: Source) -> Iterator[Clue]:
    """A node that is not ready may be frozen, off or cut off, so most conditions prove nothing."""
    for each in (node.get("status") or {}).get("conditions") or []:
        kind, value = str(each.get("type")), str(each.get("status")).title()
        cut_off = (kind, value) == ("NetworkUnavailable", "True")
        symptom: Symptom = RootCause.API_UNREACHABLE if cut_off else Hint.CONTEXT
        if kind == "Ready" or value == "True":
            quote = f"{kind} became {value}: {each.get('reason') or 'no reason is given'}"
            if time := parse_time(each.get("lastTransitionTime")):
                yield Clue(source, symptom, time, quote, host=str(node["metadata"]["name"]))


def absorb_clues(evidence: Evidence, event: Object, time: float, source: Source) -> None:
    about = event.get("involvedObject") or event.get("regarding") or {}
    reason, name, clues = event.get("reason"), str(about.get("name")), evidence.clues
    container = str(about.get("fieldPath")).removeprefix("spec.containers{").removesuffix("}")
    # A container that is killed for a failed probe has another message.
    stopping = str(event.get("message") or event.get("note")).startswith("Stopping container")
    if reason in NODE_EVENTS and about.get("kind") == "Node":
        clues.append(Clue(source, Hint.CONTEXT, time, str(reason), host=name))
    elif stopping:
        clues.append(Clue(source, Hint.SIGNAL, time, pod=name))
    if not str(about.get("namespace")).startswith(SYSTEM):
        return
    if container == "kube-apiserver" and (stopping or reason == "Unhealthy"):
        words = "was stopped" if stopping else "failed a probe"
        clues.append(Clue(source, Hint.API_SERVER_UNREADY, time, f"{container} {words}", name))
    elif container == "etcd" and stopping:
        clues.append(Clue(source, RootCause.ETCD_DOWN, time, "etcd was stopped", name))
    if reason == "StaticPodInstallerCompleted":
        container, stopping = str(about.get("namespace")).removeprefix("openshift-"), True
    if stopping and container in ROLL_OUTS:
        what, causes = ROLL_OUTS[container]
        evidence.changes.append(Change(what, time, time + ROLL_OUT, causes))


def changes_of(cluster_version: Object) -> Iterator[Change]:
    """OpenShift lists its installation last, after each upgrade."""
    history = (cluster_version.get("status") or {}).get("history") or []
    for each in history:
        what = (
            "the installation" if each is history[-1] else f"the upgrade to {each.get('version')}"
        )
        if start := parse_time(each.get("startedTime")):
            yield Change(what, start, parse_time(each.get("completionTime")) or inf)
