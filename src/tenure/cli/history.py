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
from tenure.inspection.analysis.places import Places
from tenure.inspection.evidence import ElectionEvent
from tenure.inspection.times import format_span, format_time
from tenure.text import printable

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
    evidence = gather(args, events=True)
    places = Places(evidence)
    histories = [
        history_of(election, places)
        for election in elections(evidence)
        if args.namespace in (None, election.namespace) and name in ("", election.name)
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
    text = format_time(time)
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
        text = _time(history, time and time // 1)
        return text and text.removeprefix("--").replace("T", " ").removesuffix("Z")

    spans = [(term.first_seen, term.last_seen) for term in history.terms]
    spans += [(error.time or 0, error.until or error.time or 0) for error in history.errors]
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    print(f"{when(first)} to {when(last)} UTC")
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
    labels = {name: printable(name) for name in names}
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
    return term.cause or ("not recorded" if term.end is None else "stopped")
