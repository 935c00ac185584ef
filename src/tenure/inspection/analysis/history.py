"""Who led when: terms pieced together from records, events and logs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from tenure.election.core.record import identity_of
from tenure.inspection.analysis.causes import Verdict
from tenure.inspection.analysis.losses import Loss
from tenure.inspection.analysis.places import Places, names_pod
from tenure.inspection.analysis.summary import Election, State
from tenure.inspection.evidence import CLEAN_STOP, ElectionEvent, Source, What

# Events and annotations have whole seconds, and are written a moment after the fact.
SAME_MOMENT = 2.0
RESTART = "restart"


@dataclass
class PastTerm:
    """One replica's time as leader, rebuilt from records, events and logs."""

    first_seen: float
    last_seen: float
    holder: str | None = None
    pod: str | None = None
    # The acquisition, the stop and its cause. Each is None where the evidence does not show it.
    start: float | None = None
    end: float | None = None
    cause: str | None = None
    # Seconds since the previous term's end, which are negative when the two terms overlap.
    gap: float | None = None
    ongoing: bool = False
    # `zone` or `age`, if its times are a log's with no zone or come from kubectl's ages.
    uncertain: str | None = None
    # Why its lease was lost, if it was.
    verdict: Verdict | None = None
    sources: list[Source] = field(default_factory=list)

    @property
    def replica(self) -> str:
        return self.pod or (identity_of(self.holder) if self.holder else self.sources[0].name)


@dataclass
class History:
    """One election's terms and failed lock requests, oldest first."""

    election: Election
    terms: list[PastTerm]
    errors: list[ElectionEvent]
    year_known: bool

    @property
    def only_ages(self) -> bool:
        """Whether its times only order and space its terms, since nothing dates its ages."""
        events = self.election.events
        return bool(events) and all(e.age is not None and not e.year_known for e in events)


def history_of(election: Election, places: Places, losses: Sequence[Loss] = ()) -> History:
    signs = [s for s in (*election.events, *_signs_in_records(election)) if s.time is not None]
    signs.sort(key=lambda sign: sign.time or 0)

    def pod_of(sign: ElectionEvent) -> str | None:
        place = sign.holder and places.find(sign.holder, election.namespace, election.name)
        if place and place.pod:
            return place.pod.name
        return None if sign.what is What.SEEN_LEADING else sign.pod

    terms: list[PastTerm] = []
    verdicts = {id(loss.event): loss.verdict for loss in losses}
    # Acquisitions go first, so that every other sign finds the term that it belongs to.
    for what in (What.ACQUIRED, What.RENEWED, What.STOPPED, What.SEEN_LEADING):
        for sign in signs:
            if sign.what is what and sign.age is None:
                term = _add(terms, sign, pod_of(sign))
                term.verdict = verdicts.get(id(sign)) or term.verdict
        for sign in signs:
            if sign.what is what and sign.age is not None:
                _add_by_age(terms, sign, pod_of(sign))
    terms.sort(key=lambda term: (term.first_seen, term.end or inf))
    _end_at_restarts(terms, [sign for sign in signs if sign.afresh and sign.pod])
    _close(terms, election)
    for earlier, later in pairwise(terms):
        if later.start is not None:
            later.gap = _gap(earlier, later.start)
    errors = [sign for sign in signs if sign.what is What.ERROR]
    return History(election, terms, errors, all(sign.year_known for sign in signs))


def _signs_in_records(election: Election) -> Iterator[ElectionEvent]:
    for lock in election.locks:
        if lock.holder:
            for what, time in ((What.ACQUIRED, lock.acquire_time), (What.RENEWED, lock.renew_time)):
                yield ElectionEvent(lock.source, lock.namespace, lock.name, what, time, lock.holder)


def _add_by_age(terms: list[PastTerm], sign: ElectionEvent, pod: str | None) -> None:
    """An age is rounded, so a term with exact times that fits it stays as it is."""
    for term in terms:
        time = term.first_seen if sign.what is What.ACQUIRED else term.end
        near = time is not None and abs(time - sign.start) <= sign.slack + SAME_MOMENT
        if (
            near
            and (not term.uncertain or time == sign.start)
            and _is_same_replica(term, sign, pod)
        ):
            term.holder = term.holder or sign.holder
            term.sources += [sign.source] * (sign.source not in term.sources)
            return
    if sign.what is What.ACQUIRED:
        terms.append(PastTerm(sign.start, sign.start, sign.holder, pod, sign.start))
        terms[-1].sources, terms[-1].uncertain = [sign.source], "age"
    else:
        _add(terms, sign, pod).uncertain = "age"


def _add(terms: list[PastTerm], sign: ElectionEvent, pod: str | None) -> PastTerm:
    time = sign.time or 0
    term = (
        _same_beginning(terms, sign, pod)
        if sign.what is What.ACQUIRED
        else _during(terms, sign, pod)
    )
    if not term:
        terms.append(term := PastTerm(time, time))
        term.uncertain = None if sign.zone_known else "zone"
    elif sign.zone_known and term.uncertain == "zone":
        term.uncertain = None
    term.holder, term.pod = term.holder or sign.holder, term.pod or pod
    if sign.what is What.ACQUIRED:
        term.start = term.first_seen = _finer(term.start, time)
    elif sign.what is What.STOPPED:
        term.end = _finer(term.end, time)
        term.cause = sign.cause if term.cause in (None, CLEAN_STOP) and sign.cause else term.cause
    # A standby goes on naming a dead leader until its lease has run out.
    if sign.what is not What.SEEN_LEADING:
        term.last_seen = max(term.last_seen, sign.until or time)
    if sign.source not in term.sources and (sign.what is not What.SEEN_LEADING or not term.sources):
        term.sources.append(sign.source)
    return term


def _finer(known: float | None, time: float) -> float:
    """Choose between two reports of one moment: `known`, unless only `time` has a fraction."""
    return time if known is None or (not known % 1 and 0 < time - known < 1) else known


def _is_same_replica(term: PastTerm, sign: ElectionEvent, pod: str | None) -> bool | None:
    """Whether `sign` is from the term's replica. None if they have no name to compare."""
    if term.holder and sign.holder:
        return term.holder == sign.holder
    if term.pod and pod:
        return term.pod == pod
    holder, named = term.holder or sign.holder, term.pod or pod
    if holder and named and names_pod(holder, named):
        return True
    own_log = sign.source in term.sources and sign.what is not What.SEEN_LEADING
    return True if own_log else None


def _same_beginning(terms: list[PastTerm], sign: ElectionEvent, pod: str | None) -> PastTerm | None:
    time = sign.time or 0
    near = [term for term in terms[-10:] if time - term.first_seen <= SAME_MOMENT]
    for wanted in (True, None):
        for term in reversed(near):
            if _is_same_replica(term, sign, pod) is wanted:
                return term
    return None


def _during(terms: list[PastTerm], sign: ElectionEvent, pod: str | None) -> PastTerm | None:
    time = sign.time or 0
    own = [term for term in terms if _is_same_replica(term, sign, pod)]
    begun = [term for term in own if term.first_seen <= time]
    begun = begun or [term for term in own if term.first_seen <= time + SAME_MOMENT]
    term = max(begun, key=lambda term: term.first_seen, default=None)
    if term and term.end is not None and sign.what is What.STOPPED and time > term.end + 60:
        return None
    return term


def _end_at_restarts(terms: list[PastTerm], campaigns: list[ElectionEvent]) -> None:
    """End each open term when its pod began a new campaign, unless a successor came first."""
    for term, successor in zip(terms, [*terms[1:], None], strict=False):
        if term.end is not None:
            continue
        times = (sign.time or 0 for sign in campaigns if sign.pod == term.replica)
        # An event or a record may round a term's start down to before its own campaign.
        since = term.last_seen if term.last_seen % 1 else term.last_seen + 1
        if restart := next((time for time in times if time > since), None):
            term.cause = RESTART
            if not successor or restart <= successor.first_seen:
                term.end = term.last_seen = restart


def _close(terms: list[PastTerm], election: Election) -> None:
    """Use the election's present state to mark the last term as ongoing or cleanly stopped."""
    if not terms:
        return
    last, record = terms[-1], election.record
    if election.state is State.RELEASED and record and record.renew_time and not record.note:
        if last.end is not None and abs(record.renew_time - last.end) <= SAME_MOMENT:
            last.cause = last.cause or CLEAN_STOP
        return
    if election.state not in (State.ACTIVE, State.SPLIT):
        return
    latest = {name: term for term in terms for name in (term.holder, term.pod or term.holder)}
    rivals: list[str | None] = [rival for rival, _ in election.rivals]
    for name in rivals or [election.holder or election.pod_name]:
        if term := latest.get(name):
            term.ongoing = term.end is None and term.cause is None


def _gap(earlier: PastTerm, start: float) -> float | None:
    if earlier.end is None:
        overlap = earlier.last_seen - start
        return -overlap if overlap > SAME_MOMENT else None
    # A stop is reported after the release, so it may trail the successor's start by a little.
    gap = start - earlier.end
    return gap if gap < -SAME_MOMENT else max(gap, 0)
