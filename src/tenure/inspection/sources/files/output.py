"""Turning the parts of one file, or of one command's output, into evidence."""

from dataclasses import dataclass, field
from typing import Any

from tenure.election.lock.annotation import LEADER
from tenure.inspection.evidence import Capture, Evidence, Source
from tenure.inspection.sources.files.commands import Command
from tenure.inspection.sources.files.orphans import Contents
from tenure.inspection.sources.files.printed import named_by
from tenure.inspection.sources.files.refusals import RefusalReader
from tenure.inspection.sources.logs.reader import LogReader
from tenure.inspection.sources.metrics.reader import MetricsReader
from tenure.inspection.sources.objects import absorb
from tenure.inspection.sources.shapes import LOCK_KINDS
from tenure.kube.resources import Object

MAX_LINE = 1 << 20
MAX_GAPS = 50


@dataclass
class PathResult:
    """What one path given to `--from` has yielded so far."""

    evidence: Evidence
    name: str
    capture: Capture = field(default_factory=Capture)
    # The later parts of a paste, each of which may be from another day.
    parts: list[Capture] = field(default_factory=list)
    contents: Contents = field(default_factory=Contents)
    # Whether the path gave a fact, a list of locks (even empty), or a gap that says why not.
    usable: bool = False
    listed_locks: bool = False
    explained: bool = False
    is_dump: bool = False
    # The files and the pasted commands that gave nothing.
    silent: list[str] = field(default_factory=list)
    gaps: int = 0

    def gap(self, message: str, *, hides_elections: bool = True) -> None:
        self.gaps, self.explained = self.gaps + 1, True
        if self.gaps <= MAX_GAPS:
            self.evidence.gap(message, hides_elections=hides_elections)
        elif self.gaps == MAX_GAPS + 1:
            self.evidence.gap(f"{self.name} has more faults than the {MAX_GAPS} shown")


class Output:
    """Turns the text and documents of one file, or of one pasted command, into evidence."""

    def __init__(
        self, result: PathResult, name: str, command: Command, capture: Capture | None = None
    ) -> None:
        self.command = command
        self.source = Source(name, capture or result.capture)
        # Whether it gave a fact, and whether it has had any text that is not blank.
        self.usable = self.has_text = False
        # The namespaces in each complete PodList. `kubectl get` prints a plain List instead.
        self.pod_lists: list[set[str]] = []
        self._result = result
        self._readers: list[LogReader | MetricsReader | RefusalReader] = []
        self._partial = ""

    def text(self, piece: str) -> None:
        """Take logs, metrics or prose, cut anywhere. The rest of an overlong line is dropped."""
        first, newline, rest = piece.partition("\n")
        self._partial += first[: max(MAX_LINE - len(self._partial), 0)]
        if newline:
            end = rest.rfind("\n") + 1
            lines, self._partial = f"{self._partial}\n{rest[:end]}", rest[end:]
            if not lines.isspace():
                self.has_text = self.has_text or bool(lines.strip("-. \t\r\n"))
                self._feed(lines)

    def _feed(self, lines: str) -> None:
        if not self._readers:
            evidence, command = self._result.evidence, self.command
            pod = command.name if command.kind == "Pod" else None
            scraped = (command.namespace, pod) if command.scrapes_itself else ()
            self._readers = [
                LogReader(
                    evidence,
                    self.source,
                    pod if command.verb == "logs" else None,
                    command.namespace,
                ),
                MetricsReader(evidence, self.source, *scraped),
            ]
            # A bundle's logs have the refusals of drains that ended long ago.
            if evidence.scope.obstacles and not self.source.bundled:
                self._readers.append(RefusalReader(evidence, self.source, command.namespace))
        for reader in self._readers:
            reader.feed(lines)

    def close(self) -> None:
        self.text("\n")
        while self._readers:
            self.usable |= self._readers.pop(0).close()
        self._result.usable |= self.usable

    def document(self, value: Any, *, whole: bool) -> None:
        value = {"items": value} if isinstance(value, list) and value else value
        if not isinstance(value, dict):
            return
        kind = str(value.get("kind") or "")
        if "items" in value and (not kind or kind.endswith("List")):
            self._list(value, kind.removesuffix("List"), whole=whole)
        elif kind or (self.command.kind and not self.command.verb and _metadata(value)):
            self.object(value | {"kind": kind or self.command.kind})
        else:
            self._fragment(value)

    def _list(self, value: Object, kind: str, *, whole: bool) -> None:
        items = value["items"] if isinstance(value["items"], list) else []
        objects = [item for item in items if isinstance(item, dict)]
        for obj in objects:
            obj["kind"] = obj.get("kind") or kind or self.command.kind or ""
            self.object(obj)
        if not whole:
            return
        kinds = {str(obj["kind"]) for obj in objects} or {kind or self.command.kind or "Lease"}
        self._result.listed_locks |= bool(kinds & LOCK_KINDS.keys())
        self.usable |= bool(kinds & LOCK_KINDS.keys()) or not items
        if _metadata(value).get("continue"):
            return
        if kind == "Pod":
            self.pod_lists.append({str(_metadata(obj).get("namespace")) for obj in objects})
        self._result.contents.add_list(self._result.evidence, objects, kinds)

    def object(self, obj: Object) -> None:
        spec, gaps = obj.get("spec"), len(self._result.evidence.gaps)
        # The API prints a spec even when it is empty, and the holder right after acquireTime.
        cut = spec is None or (isinstance(spec, dict) and list(spec) == ["acquireTime"])
        if obj["kind"] == "Lease" and cut:
            self._result.gap(
                f"{self.source.name}: a Lease ends before its holder; collect all of it"
            )
        else:
            self.usable |= absorb(self._result.evidence, obj, self.source)
            self._result.explained |= len(self._result.evidence.gaps) > gaps

    def partial_object(self, obj: Object) -> None:
        """Take an object that was rebuilt from a table or a description.

        The last reading of a pod counts, so a partial pod goes first, where a whole pod outranks
        it.
        """
        pods = self._result.evidence.pods
        count = len(pods)
        self.object(obj)
        if len(pods) > count:
            pods.insert(0, pods.pop())

    def _fragment(self, value: Object) -> None:
        record = value["spec"] if isinstance(value.get("spec"), dict) else value
        if "holderIdentity" not in record:
            if LEADER in str(_metadata(value).get("annotations")):
                self._unnamed(value | {"kind": self.command.kind} if self.command.kind else None)
        elif _metadata(value).get("name") and record is not value:
            self.object(value | {"kind": "Lease"})
        else:
            self._unnamed(named_by(self.command, record))

    def _unnamed(self, obj: Object | None) -> None:
        if obj:
            self.object(obj)
        else:
            self._result.gap(
                f"{self.source.name} has a leader record, but not the object that it is from; "
                "include the command, or collect the whole object with -o yaml"
            )


def _metadata(obj: Object) -> Object:
    return metadata if isinstance(metadata := obj.get("metadata"), dict) else {}
