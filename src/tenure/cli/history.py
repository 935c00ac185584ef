"""Show who led when, the gaps in between, and why each term ended.

A cluster keeps events for about an hour, and causes come from logs: add them
with --from.
"""

import argparse
from collections.abc import Iterator

from tenure.cli.gathering import add_source_flags, gather, report_gaps
from tenure.cli.output import Table, add_output_flag, paint, print_document, warn, width
from tenure.election.settings import check_namespace
from tenure.inspection.analysis.elections import elections
from tenure.inspection.analysis.history import History, PastTerm, history_of
from tenure.inspection.analysis.incidents import incidents, share_causes
from tenure.inspection.analysis.quotes import quotes
from tenure.inspection.clues import RootCause
from tenure.inspection.doctor import Case
from tenure.inspection.doctor.advice import advice_for
from tenure.inspection.evidence import ElectionEvent, Scope
from tenure.inspection.sources.logs.zones import UNDATED
from tenure.inspection.times import format_span, format_time
from tenure.text import clip, printable

LEGEND = "= leading   ? end not recorded   x errors"
LONGEST_LABEL = 36


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  tenure history kube-system/kube-scheduler --from cp-*.log"
    add = parser.add_argument
    add("lock", metavar="NS/NAME", nargs="?", default="", help="default: every election")
    add_output_flag(parser, wide=True)
    add_source_flags(parser)


def execute(args: argparse.Namespace) -> int:
    namespace, _, name = args.lock.rpartition("/")
    args.namespace = check_namespace(namespace) if namespace else args.namespace
    case = Case(evidence := gather(args, scope=Scope(clues=True)), args.namespace)
    found = [each for each in elections(evidence) if args.namespace in (None, each.namespace)]
    losses = {each.lock: case.finder.of(each) for each in found}
    share_causes(incidents([loss for each in losses.values() for loss in each]))
    histories = [
        history_of(election, case.places, losses[election.lock])
        for election in found
        if name in ("", election.name)
    ]
    report_gaps(evidence, found=bool(histories))
    if not histories:
        warn(f"there is no election {args.lock}".strip() + "; tenure leaders lists them")
    if args.output in ("json", "yaml"):
        print_document(list(map(_document, histories)), args.output)
    else:
        for index, history in enumerate(histories):
            print("\n" * bool(index) + paint(printable(history.election.lock), "bold"))
            _print(history, wide=args.output == "wide")
    return 0


def _time(history: History, time: float | None) -> str | None:
    """Format a time. An unknown year gives ISO 8601's yearless form, `--03-01T10:00:00Z`."""
    text = None if history.only_ages else format_time(time)
    return text if history.year_known or not text else f"-{text[4:]}"


def _who(error: ElectionEvent) -> str:
    return error.pod or error.source.name


def _document(history: History) -> dict[str, object]:
    terms = [
        {
            "holder": term.holder,
            "pod": term.pod,
            "start": _time(history, term.start),
            "end": _time(history, term.end),
            "lastSeen": _time(history, term.last_seen),
            "ongoing": term.ongoing,
            "gapSeconds": None if term.gap is None else round(term.gap, 3),
            "cause": term.cause,
            "sources": _sources(term),
            "uncertain": term.uncertain,
            "rootCause": term.verdict and str(term.verdict.cause),
            "evidence": quotes(term.verdict) if term.verdict else [],
            "fix": term.verdict and advice_for(term.verdict.cause),
        }
        for term in history.terms
    ]
    errors = [
        {
            "pod": error.pod,
            "start": _time(history, error.time),
            "end": _time(history, error.until or error.time),
            "count": error.count,
            "cause": error.cause,
            "message": error.detail,
            "source": error.source.name,
        }
        for error in history.errors
    ]
    election = history.election
    return {
        "namespace": election.namespace,
        "name": election.name,
        "terms": terms,
        "errors": errors,
    }


def _sources(term: PastTerm) -> list[str]:
    return list(dict.fromkeys(source.name for source in term.sources))


def _print(history: History, *, wide: bool) -> None:
    if not history.terms and not history.errors:
        print("No term is on record. Add the replicas' logs with --from.")
        return

    def when(time: float | None) -> str | None:
        if time and history.only_ages:
            return f"{format_span(UNDATED - time)} ago"
        text = _time(history, time and time // 1)
        return text and text.removeprefix("--").replace("T", " ").removesuffix("Z")

    spans = [(term.first_seen, term.last_seen) for term in history.terms]
    spans += [(error.time or 0, error.until or error.time or 0) for error in history.errors]
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    doubts = {term.uncertain for term in history.terms}
    zone = " UTC, if the log's clock is" if "zone" in doubts else " UTC" * (not history.only_ages)
    print(f"{when(first)} to {when(last)}{zone}{', roughly' * ('age' in doubts)}")
    print("\n".join(_lanes(history, first, last)))
    print(paint(LEGEND, "dim"))
    if history.terms:
        print()
        header = ["LEADER", "FROM", "GAP", "LED FOR", "ENDED BY"] + ["HOLDER", "SOURCES"] * wide
        rows = [
            [term.replica, when(term.start), _gap(term), _length(term), _ending(term)]
            + [term.holder, ", ".join(_sources(term))] * wide
            for term in history.terms
        ]
        Table(header, 1, {}).print(rows)
    if history.errors:
        print()
        rows = [
            [_who(error), when(error.time), str(error.count), error.cause or error.detail]
            for error in history.errors
        ]
        Table(["ERRORS ON", "FROM", "COUNT", "CAUSE"], 1, {}).print(rows)


def _lanes(history: History, first: float, last: float) -> Iterator[str]:
    names = [term.replica for term in history.terms] + list(map(_who, history.errors))
    labels = {name: clip(name, 253) for name in names}
    indent = min(max(map(len, labels.values())), LONGEST_LABEL)
    cells = max((width() or 80) - indent - 3, 10)
    lanes = {name: ["."] * cells for name in labels}

    def draw(name: str, start: float, end: float, mark: str) -> None:
        left, right = (int((t - first) / (last - first or 1) * (cells - 1)) for t in (start, end))
        lanes[name][left : right + 1] = mark * (right + 1 - left)

    for term, successor in zip(history.terms, [*history.terms[1:], None], strict=False):
        if term.end is None:
            until = max(successor.first_seen, term.last_seen) if successor else last
            draw(term.replica, term.last_seen, until, "=" if term.ongoing else "?")
    for term in history.terms:
        draw(term.replica, term.first_seen, term.last_seen, "=")
    for error in history.errors:
        draw(_who(error), error.time or 0, error.until or error.time or 0, "x")
    for name, label in labels.items():
        if len(label) > indent:
            yield label
        yield f"{label if len(label) <= indent else '':{indent}} |{''.join(lanes[name])}|"


def _gap(term: PastTerm) -> str | None:
    if term.gap is None:
        return None
    span = f"{abs(term.gap):.2f}s" if abs(term.gap) < 10 else format_span(abs(term.gap))
    return f"overlap {span}" if term.gap < 0 else span


def _length(term: PastTerm) -> str:
    exact = term.start is not None and (term.end is not None or term.ongoing)
    return format_span(term.last_seen - term.first_seen) + ("" if exact else "+")


def _ending(term: PastTerm) -> str:
    if term.ongoing:
        return "still leading"
    if term.verdict and term.verdict.cause is not RootCause.UNKNOWN:
        return f"{term.cause or 'loss'} ({term.verdict.cause})"
    return term.cause or ("not recorded" if term.end is None else "stopped")
