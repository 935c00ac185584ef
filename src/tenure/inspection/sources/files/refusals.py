"""The errors that a drain and a storage migration print, as people paste them."""

import re

from tenure.inspection.evidence import Evidence, Refusal, Source
from tenure.inspection.sources.files.layouts import NAME
from tenure.inspection.sources.scanning import spans_with

NEEDLES = (
    "disruption budget",
    " evicted",
    " deleted",
    " drained",
    "Evicted pod ",
    '" not found',
    " N/A ",
)
EVICTION = re.compile(
    rf'evicting pods?[/ ]\\?"(?P<name>{NAME})\\?"(?: -n \\?"(?P<ns>{NAME}))?.*disruption budget'
)
EVICTED = re.compile(rf"\bpod/({NAME}) (?:evicted|deleted)|Evicted pod {NAME}/({NAME})")
DRAINED = re.compile(rf"\bnode/{NAME} drained")
# Any other command gets this error for an object that does not exist yet.
ORPHAN = re.compile(
    rf'-n (?P<ns>{NAME}) (?P<name>[\w.-]+/[\w.:-]+): namespaces "(?P=ns)" not found'
)
# A row of `kubectl get poddisruptionbudgets` that allows no disruption.
SPENT_BUDGET = re.compile(rf"[>\s]*(?:({NAME}) +)?({NAME}) +(?:\d+%? +N/A|N/A +\d+%?) +0 +\d")
KEPT = 1000


class RefusalReader:
    """Finds the refusals in one file, or in one command's output. `namespace` is the command's."""

    def __init__(self, evidence: Evidence, source: Source, namespace: str | None) -> None:
        self._evidence, self._source, self._namespace = evidence, source, namespace
        self._found = False

    def feed(self, text: str) -> None:
        evidence = self._evidence
        for start, end in sorted(spans_with(text, NEEDLES).items()):
            line, table = text[start:end], None
            if found := EVICTION.search(line):
                table = evidence.unevicted
            elif found := ORPHAN.search(line):
                table = evidence.unmigrated
            elif found := EVICTED.search(line):
                evidence.unevicted.pop(found[1] or found[2], None)
            elif DRAINED.search(line):
                kept = evidence.unevicted.items()
                evidence.unevicted = {k: v for k, v in kept if v.source is not self._source}
            elif (found := SPENT_BUDGET.match(line)) and len(evidence.spent_budgets) < KEPT:
                evidence.spent_budgets.append(
                    Refusal(self._source, found[1] or self._namespace, found[2])
                )
                self._found = True
            if found and table is not None and len(table) < KEPT:
                table[found["name"]] = Refusal(self._source, found["ns"], found["name"])
                self._found = True

    def close(self) -> bool:
        return self._found
