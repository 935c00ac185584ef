"""The rule on objects that a Tenure controller has reported to be in trouble."""

from collections.abc import Iterator

from tenure.inspection.analysis.quotes import cite
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.evidence import Trouble
from tenure.kube import troubles
from tenure.kube.objects import join_key

# A retry comes within five minutes, and an event is repeated after five.
RECENT = 660
SUMMARIES = {
    troubles.MISFIT: "It does not fit its controller's type, and is not reconciled.",
    troubles.HELD: "It is being deleted, and has a finalizer that nobody may be left to remove.",
    troubles.PERMANENT: "Its controller has given up until it changes.",
}


def current(reported: list[Trouble]) -> Iterator[Trouble]:
    """Yield each controller's last word on each object, unless that is old or good."""
    ordered = sorted(reported, key=lambda each: (each.time, each.event))
    for each in {(each.uid, each.controller): each for each in ordered}.values():
        # A permanent error is not retried, and so not repeated.
        recent = each.reason == troubles.PERMANENT or each.source.time - each.time <= RECENT
        if recent and each.reason != troubles.RECOVERED:
            yield each


def failing_object(case: Case) -> Iterator[Finding]:
    for each in current(case.evidence.troubles):
        if case.namespace in (None, each.namespace):
            kind = f"{each.kind.lower()}.{each.api_version.rpartition('/')[0]}".rstrip(".")
            yield Finding(
                "failing-object",
                f"{each.kind} {join_key(each.namespace, each.name)}",
                SUMMARIES.get(each.reason, "Its controller keeps failing on it."),
                [cite(f"{each.controller}: {each.reason}: {each.message}", each.source.name)],
                fix(
                    "Read its events, and the log of its operator:",
                    kubectl(each.namespace, "describe", f"{kind}/{each.name}"),
                ),
            )
