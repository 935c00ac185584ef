"""Laying the elections out on a time axis. Positions are percentages of its width."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tenure.inspection.analysis.health import STATES, Episode
from tenure.inspection.analysis.history import History, PastTerm
from tenure.inspection.analysis.incidents import Incident
from tenure.inspection.analysis.losses import WINDOW, Loss
from tenure.inspection.analysis.quotes import when
from tenure.inspection.clues import RootCause
from tenure.inspection.times import format_span
from tenure.text import clip

COLOURS = 6
LONGEST_NAME = 200
# The most marks of each kind in one lane.
MOST, MOST_PARTS = 200, 16
DOWN = (RootCause.ETCD_DOWN, RootCause.ETCD_FULL, RootCause.API_UNREACHABLE)
STEPS = (1, 5, 15, 60, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 90 * 86400)


@dataclass
class Mark:
    """Something drawn on the axis. `style` is its CSS class, and `link` a finding's number."""

    style: str
    left: float
    width: float
    title: str
    label: str = ""
    link: int | None = None


@dataclass
class Lane:
    """The row of one election, or of one part of the cluster."""

    name: str
    state: str
    link: int | None
    marks: list[Mark] = field(default_factory=list)


class Axis:
    """The last hour of the evidence, or as far back as its findings go."""

    def __init__(self, histories: list[History], troubles: list[float]) -> None:
        spans = [(t.first_seen, t.last_seen) for each in histories for t in each.terms]
        spans += [(error.start, error.end) for each in histories for error in each.errors]
        read = [h.election.record.source.time for h in histories if h.election.record]
        self.end = max([0, *troubles, *(end for _, end in spans), *read])
        first = min([self.end, *troubles, *(start for start, _ in spans)])
        self.start = max(first, min([self.end - WINDOW, *(time - 300 for time in troubles)]))
        margin = max((self.end - self.start) / 50, 1)
        self.start, self.now, self.end = self.start - margin, self.end, self.end + margin
        self.year_known = all(each.year_known for each in histories)

    def around(self, incident: Incident) -> "Axis":
        near = copy(self)
        near.start = min(loss.trouble.span[0] for loss in incident.losses) - 30
        near.end = incident.span[1] + 90
        return near

    def mark(
        self, style: str, start: float, end: float, title: str, label: str = ""
    ) -> Iterator[Mark]:
        """Yield the mark, unless it is off the axis."""
        if end >= self.start and start <= self.end:
            left, right = (self._place(time) for time in (start, end))
            yield Mark(
                style,
                left,
                round(right - left, 2),
                clip(title, 2 * LONGEST_NAME),
                clip(label, LONGEST_NAME),
            )

    def ticks(self) -> list[Mark]:
        span = self.end - self.start
        step = next((each for each in STEPS if span / each <= 9), span / 8)
        form = "%H:%M:%S" if step < 60 else "%H:%M" if span < 86400 else "%m-%d %H:%M"
        first = -(-self.start // step)
        times = ((first + n) * step for n in range(int(self.end // step - first) + 1))
        return [Mark("tick", self._place(t), 0, "", _format(t, form)) for t in times]

    def __str__(self) -> str:
        form = "%Y-%m-%d %H:%M" if self.year_known else "%m-%d %H:%M"
        return f"{_format(self.start, form)} to {_format(min(self.now, self.end), form)} UTC"

    def _place(self, time: float) -> float:
        return round(100 * min(max((time - self.start) / (self.end - self.start), 0), 1), 2)


def _format(time: float, form: str) -> str:
    return datetime.fromtimestamp(max(time, 0), UTC).strftime(form)


def lane(history: History, losses: list[Loss], axis: Axis, link: int | None) -> Lane:
    election, terms = history.election, history.terms[-MOST:]
    made = Lane(clip(election.lock, LONGEST_NAME), str(election.state), link)
    if history.only_ages:
        made.state = f"{len(terms)} terms, with ages but no dates"
        return made
    colours = {name: n % COLOURS for n, name in enumerate(dict.fromkeys(t.replica for t in terms))}
    for term, successor in zip(terms, [*terms[1:], None], strict=False):
        made.marks += _term(
            term, successor, f"c{colours[term.replica]}", axis, election.state == "expired"
        )
    for error in history.errors[-MOST:]:
        made.marks += axis.mark(
            "errors", error.start, error.end, f"{error.count} errors: {error.detail}"
        )
    for loss in losses[-MOST:]:
        cause, time = loss.verdict.cause, loss.event.end
        for mark in axis.mark("loss", time, time, f"lost at {when(loss.event)}: {cause}"):
            mark.link = link
            made.marks.append(mark)
    return made


def health(episodes: list[Episode], axis: Axis) -> list[Lane]:
    """A lane for each member of etcd, API server and node that had any trouble on the axis."""
    lanes: dict[str, Lane] = {}
    for each in episodes:
        state, name = STATES[each.symptom][1], clip(each.subject, LONGEST_NAME)
        style = "down" if each.symptom in DOWN else "unwell"
        for mark in axis.mark(
            style, each.start, each.end, f"{state}: {each.clues[0].quote}", state
        ):
            marks = lanes.setdefault(name, Lane(name, "", None)).marks
            marks += [mark] * (len(marks) < MOST)
    return list(lanes.values())[:MOST_PARTS]


def _term(
    term: PastTerm, successor: PastTerm | None, colour: str, axis: Axis, expired: bool
) -> Iterator[Mark]:
    following = successor.first_seen if successor else axis.now
    seen = axis.now if term.ongoing else term.last_seen
    title = f"{term.holder or term.replica}, for {format_span(seen - term.first_seen)}"
    if term.end is None and following > seen and (successor or not expired):
        yield from axis.mark(
            f"term unsure {colour}", seen, following, f"{title}; its end is not recorded"
        )
    elif following > seen and (successor or expired):
        yield from axis.mark(
            "gap", seen, following, f"no leader is seen for {format_span(following - seen)}"
        )
    yield from axis.mark(f"term {colour}", term.first_seen, seen, title, term.replica)


def bands(incidents: list[Incident], axis: Axis) -> list[Mark]:
    """The incidents are the first findings, in this order."""
    marks = []
    for number, each in enumerate(incidents):
        for mark in axis.mark("band", *each.span, f"incident: {len(each.locks)} locks"):
            mark.link = number
            marks.append(mark)
    return marks
