"""What the statuses of pods and nodes say about the time of a lost lease."""

from collections.abc import Iterator

from tenure.inspection.clues import Hint, RootCause, Symptom
from tenure.inspection.evidence import Clue, Exit, Pod, Source
from tenure.inspection.times import parse_time
from tenure.kube.resources import Object

# The kubelet keeps no more of a termination message.
LONGEST_MESSAGE = 12 * 1024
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
    for each in pod.exits:
        if each.finished and each.container in ("kube-apiserver", "etcd"):
            symptom = Hint.CONTEXT if each.container == "etcd" else Hint.API_SERVER_ENDED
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


def event_clues(event: Object, time: float | None, source: Source) -> Iterator[Clue]:
    about = event.get("involvedObject") or event.get("regarding") or {}
    if time and event.get("reason") in NODE_EVENTS and about.get("kind") == "Node":
        yield Clue(source, Hint.CONTEXT, time, event["reason"], host=str(about.get("name")))
    # A container that is killed for a failed probe has another message.
    elif time and str(event.get("message") or event.get("note")).startswith("Stopping container"):
        yield Clue(source, Hint.SIGNAL, time, pod=str(about.get("name")))
