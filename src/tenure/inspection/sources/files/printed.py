"""Rebuilding objects from what kubectl prints for people: tables, descriptions and fragments."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tenure.election.lock.annotation import LEADER
from tenure.inspection.sources.files.commands import Command
from tenure.inspection.sources.shapes import API_SERVER
from tenure.inspection.times import AGE
from tenure.kube.resources import Object

LEASE_ROW = re.compile(rf"(?P<cells>\S+(?:\s+\S+){{0,2}}?)\s+{AGE}(?:\s+(?:<none>|\S+=\S*))?")
POD_ROW = re.compile(
    rf"(?:(?P<ns>\S+)\s+)?(?:pod/)?(?P<name>\S+)\s+\d+/\d+\s+(?P<status>\S+)"
    rf"\s+(?P<restarts>\d+)(?: \(.*?\))?\s+{AGE}(?:\s+(?P<ip>[^\s=]+)\s+(?P<node>\S+))?"
)
TERMINATED = re.compile(
    r"State: +Terminated\n +Reason: +(?P<reason>.*)(?:\n {6}Message: +(?P<message>(?s:.*?)))?"
    r"\n {6}Exit Code:(?s:.{0,200}?)Finished: +(?P<finished>.*)"
)
DESCRIBED_EVENT = re.compile(
    rf"\n +Normal +LeaderElection +({AGE}) .*? (\S+ (?:became leader|stopped leading))"
)
DESCRIBED_CONDITION = re.compile(
    r"\n +(?P<type>Namespace\w+) +(?P<status>True|False) .*?[+-]\d{4} +\w+ +(?P<message>.*)"
)
PHASES = {"Running": "Running", "Completed": "Succeeded", "Evicted": "Failed"}
WHOLE_FIELD = re.compile(r'"\w+":\s*(?:"[^"\\\x00-\x1f]*"|(?:0|[1-9]\d{0,11})(?=[,}]))')
LEASE_FIELDS = {
    "Holder Identity": "holderIdentity",
    "Lease Duration Seconds": "leaseDurationSeconds",
    "Lease Transitions": "leaseTransitions",
    "Acquire Time": "acquireTime",
    "Renew Time": "renewTime",
}


def _object(kind: str, namespace: str | None, name: str, **parts: object) -> Object:
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **parts}


def lease_rows(text: str, command: Command, *, namespaced: bool) -> Iterator[Object]:
    for line in text.splitlines():
        if not (row := LEASE_ROW.fullmatch(line.strip())):
            continue
        cells = row["cells"].split()
        namespace = cells.pop(0) if namespaced and len(cells) > 1 else command.namespace
        name, holder = cells[0].rpartition("/")[2], "".join(cells[1:])
        # A node's heartbeat is held by the node that it is named after.
        if len(cells) <= 2 and name != holder and not API_SERVER.fullmatch(name):
            yield _object("Lease", namespace, name, spec={"holderIdentity": holder})


def pod_rows(text: str, command: Command) -> Iterator[Object]:
    """The rows of `get pods -o wide`. Without `-o wide`, a row tells only of restarts."""
    for line in text.splitlines():
        if (row := POD_ROW.match(line.strip())) and (namespace := row["ns"] or command.namespace):
            phase = PHASES.get(row["status"])
            pod = _pod(namespace, row["name"], row["node"] or "", row["ip"] or "", phase)
            pod["status"]["containerStatuses"] = [{"name": "", "restartCount": row["restarts"]}]
            if row["node"] or row["restarts"] != "0":
                yield pod


def _pod(namespace: str, name: str, node: str, ip: str, phase: str | None) -> Object:
    spec = {"nodeName": node.removeprefix("<none>")}
    status = {"podIP": ip.removeprefix("<none>"), "phase": phase}
    return _object("Pod", namespace, name, spec=spec, status=status)


def described(text: str, command: Command) -> tuple[Object | None, bool]:
    """Return the object in one description, and whether kubectl cut its record short."""

    def field(label: str, indent: str = "") -> str:
        found = re.search(rf"^{indent}{label}:[ \t]*(.*)", text, re.MULTILINE)
        return found[1].strip() if found else ""

    name, namespace = field("Name"), field("Namespace") or command.namespace
    if field("Kind") == "Lease" and "\nSpec:" in text:
        spec = {key: field(label, " *") for label, key in LEASE_FIELDS.items()}
        lease = _object("Lease", namespace, name, spec=spec)
        labels = text.partition("\nLabels:")[2].partition("\nAnnotations:")[0]
        lease["metadata"]["labels"] = dict(label.partition("=")[::2] for label in labels.split())
        return lease, False
    if found := re.search(rf"{re.escape(LEADER)}[:=]\s*(\{{.*)", text):
        kind = "Endpoints" if "\nSubsets:" in text or command.kind == "Endpoints" else "ConfigMap"
        record = found[1].strip()
        cut = not record.endswith("}")
        if cut and "holderIdentity" in (whole := ",".join(WHOLE_FIELD.findall(record))):
            record = f"{{{whole}}}"
        return _annotated(kind, namespace, name, record), cut
    if namespace and field("Node"):
        node = field("Node").partition("/")[0]
        pod = _pod(namespace, name, node, field("IP"), field("Status").partition(" ")[0])
        pod["status"]["containerStatuses"] = list(_containers(text))
        return pod, False
    if field("Status") == "Terminating" and not field("Namespace"):
        conditions = [found.groupdict() for found in DESCRIBED_CONDITION.finditer(text)]
        status = {"phase": "Terminating", "conditions": conditions}
        return _object("Namespace", None, name, status=status), False
    return None, False


def _containers(text: str) -> Iterator[Object]:
    _, *parts = re.split(r"\n  ([a-z0-9-]+):(?=\n {4}[A-Z])", text.partition("\nContainers:")[2])
    for name, part in zip(parts[::2], parts[1::2], strict=True):
        restarts = re.search(r"\n {4}Restart Count: +(\d+)", part)
        status: Object = {"name": name, "restartCount": restarts and restarts[1]}
        if found := TERMINATED.search(part):
            ended = {"reason": found["reason"], "message": found["message"]}
            with suppress(ValueError):
                ended["finishedAt"] = parsedate_to_datetime(found["finished"])
            status["lastState"] = {"terminated": ended}
        yield status


def event_rows(text: str, obj: Object) -> str:
    """Return the events under a lock's description, as `kubectl get events -A` would print them."""
    namespace, name = obj["metadata"]["namespace"] or "", obj["metadata"]["name"]
    rows = DESCRIBED_EVENT.findall(text) if obj["kind"] != "Pod" else []
    about = f"Normal LeaderElection {obj['kind']}/{name}"
    return "".join(f"\n{namespace} {age} {about} {words}\n" for age, words in rows)


def named_by(command: Command, fragment: Object) -> Object | None:
    """Make an object of a bare record or a Lease's bare spec, as jsonpath or grep leave them."""
    if not command.name:
        return None
    if command.kind == "Lease":
        return _object("Lease", command.namespace, command.name, spec=fragment)
    if command.kind in ("ConfigMap", "Endpoints"):
        return _annotated(command.kind, command.namespace, command.name, json.dumps(fragment))
    return None


def _annotated(kind: str, namespace: str | None, name: str, record: str) -> Object:
    obj = _object(kind, namespace, name)
    obj["metadata"]["annotations"] = {LEADER: record}
    return obj
