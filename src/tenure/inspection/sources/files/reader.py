"""Reading saved evidence: the paths given to `--from`."""

import io
import json
import os
import sys
from math import inf

from tenure.admin.content import some_of
from tenure.errors import TenureError
from tenure.inspection.evidence import Capture, Evidence
from tenure.inspection.sources.files import layouts
from tenure.inspection.sources.files.commands import Command
from tenure.inspection.sources.files.cursor import CHUNK
from tenure.inspection.sources.files.output import Output, PathResult
from tenure.inspection.sources.files.pasted import Paste
from tenure.inspection.sources.files.walking import Stream, Walk
from tenure.inspection.sources.settling import settle
from tenure.inspection.times import parse_time

# Plain files whose newest times are this close were collected in one go.
SIDE_BY_SIDE = 300
A_FEW_FILES = 20
COLLECT = "collect kubectl get leases,configmaps,endpoints,pods -A -o yaml --show-managed-fields"


def read_paths(evidence: Evidence, paths: list[str]) -> None:
    readers = {
        path: _PathReader(PathResult(evidence, name)) for path, name in _names(paths).items()
    }
    for path, reader in readers.items():
        reader.read(path)
    settle(evidence)
    results = [reader.result for reader in readers.values()]
    alone = [r.result.capture for r in readers.values() if r.is_plain_file or r.result.parts]
    _join_captures(evidence, [*alone, *(part for result in results for part in result.parts)])
    for result in results:
        evidence.orphans += result.contents.orphans()
    if not evidence.scope.namespace:
        _name_what_is_missing(evidence, results)
        for reader in readers.values():
            reader.name_unusable_files()


def _names(paths: list[str]) -> dict[str, str]:
    """Map each distinct path to a short name that tells it from the other paths."""
    for path in paths:
        if path == "-" and sys.stdin is None:
            raise TenureError("standard input is closed; pipe the evidence in, or give its path")
        if path != "-":
            try:
                os.stat(path)
            except OSError as error:
                message = f"cannot read {path}: {error.strerror}; check the path given to --from"
                raise TenureError(message) from None
    full = [path if path == "-" else os.path.abspath(path) for path in paths]
    shared = os.path.commonpath([os.path.dirname(path) for path in full if path != "-"] or ["/"])
    return {path: "stdin" if path == "-" else os.path.relpath(path, shared) for path in full}


class _PathReader:
    """Reads every file under one path, choosing how by the file's place and content."""

    def __init__(self, result: PathResult) -> None:
        self.result = result
        self.is_plain_file = False
        # The namespaces whose pods were listed here, by must-gather and by a dump.
        self._gathered: set[str] = set()
        self._dumped: set[str] = set()
        self._files, self._is_bundle = 0, False

    def read(self, path: str) -> None:
        Walk(self.result.name, self._wanted, self._visit, self.result.gap).run(path)
        self.result.evidence.pods_listed |= self._gathered | self._dumped
        self.result.is_dump |= bool(self._dumped)

    def name_unusable_files(self) -> None:
        """In a bundle most files are of no use. In a folder of a few, each was meant to be."""
        few = self._files <= A_FEW_FILES and not (self._is_bundle or self.result.is_dump)
        if self.result.usable and self.result.silent and few:
            message = f"no usable fact is in {some_of(self.result.silent, 5)}"
            self.result.evidence.gap(message, hides_elections=False)

    def _wanted(self, path: str) -> bool:
        # must-gather saves each pod in a list and in a file of its own, so the second is skipped.
        pod = layouts.GATHERED_POD.search(path)
        return (
            pod["ns"] not in self._gathered
            if pod
            else layouts.may_matter(path, self.result.evidence.scope)
        )

    def _visit(self, stream: Stream) -> None:
        path, name = stream.entry.path, layouts.shorten(stream.entry.name)
        self.is_plain_file = stream.entry.name == self.result.name
        self._is_bundle |= layouts.is_in_a_bundle(path)
        encoding = json.detect_encoding(stream.head)
        with io.TextIOWrapper(io.BufferedReader(stream), encoding, errors="replace") as file:
            if os.path.basename(path) == "timestamp":
                self._timestamp(file.readline(200))
            elif pod := layouts.pod_of_log(path, self._dumped):
                output = Output(self.result, name, Command("logs", "Pod", pod))
                output.source.bundled = True
                while piece := file.read(CHUNK):
                    output.text(piece)
                output.close()
            else:
                paste = Paste(self.result, name, file, layouts.kind_at(path))
                gaps = self.result.gaps
                paste.read()
                self._files += 1
                if not paste.usable and gaps == self.result.gaps:
                    self.result.silent += [name] * (self._files <= A_FEW_FILES)
                if paste.output.pod_lists and not stream.damaged():
                    self._listed(path, paste.output.pod_lists[0])

    def _timestamp(self, line: str) -> None:
        """Read must-gather's start, a Go time like `2024-03-01 10:00:00.5 +0100 CET m=+0.2`."""
        capture = self.result.capture
        # ISO 8601 has no space before the offset.
        words = line.split()
        if time := parse_time(" ".join(words[:2]) + "".join(words[2:3])):
            capture.started_at = min(time, capture.started_at or inf)

    def _listed(self, path: str, namespaces: set[str]) -> None:
        if found := layouts.GATHERED_PODS.search(path) or layouts.BUNDLED_LIST.search(path):
            self._gathered.add(found["ns"] or "")
        elif (found := layouts.DUMPED_PODS.search(path)) and namespaces <= {found["ns"]}:
            self._dumped.add(found["ns"])


def _join_captures(evidence: Evidence, captures: list[Capture]) -> None:
    joined: dict[Capture, Capture] = {}
    latest = None
    for capture in sorted(captures, key=lambda capture: capture.newest, reverse=True):
        if latest and latest.newest - capture.newest <= SIDE_BY_SIDE:
            latest.dates |= capture.dates
            ends = filter(None, (latest.logged_until, capture.logged_until))
            latest.logged_until = max(ends, default=None)
            joined[capture] = latest
        else:
            latest = capture
    for facts in (
        evidence.locks,
        evidence.pods,
        evidence.events,
        evidence.gauges,
        evidence.terminating,
    ):
        for fact in facts:
            fact.source.capture = joined.get(fact.source.capture, fact.source.capture)


def _name_what_is_missing(evidence: Evidence, results: list[PathResult]) -> None:
    has_locks = bool(evidence.locks) or any(result.listed_locks for result in results)
    stuck = evidence.terminating or evidence.unevicted or evidence.unmigrated
    for result in results:
        if result.is_dump and not has_locks:
            result.gap(
                f"{result.name}: a cluster-info dump has no Leases or other locks; {COLLECT}"
            )
        elif result.explained:
            continue
        elif not result.usable:
            result.gap(
                f"{result.name} holds no lock, election log line or election metric; "
                f"{COLLECT}, or the replicas' logs"
            )
        elif not (has_locks or evidence.events or evidence.gauges or evidence.unplaced or stuck):
            result.gap(
                f"{result.name} holds no locks; {COLLECT}",
                hides_elections=not evidence.scope.upgrade,
            )
