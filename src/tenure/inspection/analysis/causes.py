"""Why a replica could not keep or get its lock. A cause is named only with lines that show it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from math import inf

from tenure.inspection.analysis.health import NODE, SLOW, STATES, Episode, Surroundings
from tenure.inspection.analysis.summary import USUAL_LEASE
from tenure.inspection.clues import Hint, RootCause, Symptom
from tenure.inspection.evidence import (
    FORBIDDEN,
    REFUSED,
    Clue,
    ElectionEvent,
    What,
)
from tenure.inspection.times import format_span

Fact = ElectionEvent | Clue

# A slow request is logged when it ends, which may be after the loss.
AFTERWARDS = 30
THROTTLED = 5
# A wrong clock shows in every handshake from then on.
AFTER_A_STEP = 3600
BIG_STEP = 60
# A member that went down this long before the renewals began to fail is not why they did.
JUST_BEFORE = 30
# An API server that is starting answers 403 once or twice.
LASTING = 3
MEMBER = re.compile(r"([\w.-]+|\[[\da-f:.]+\]):2379")
COARSE = {REFUSED: RootCause.API_UNREACHABLE, FORBIDDEN: RootCause.FORBIDDEN}


@dataclass
class Trouble:
    """One replica's unbroken failures on a lock, which may end in a `stop`."""

    # Oldest first.
    errors: list[ElectionEvent]
    stop: ElectionEvent | None = None
    # The replica's last logged success, and its sightings of another holder since.
    success: ElectionEvent | None = None
    sightings: list[ElectionEvent] = field(default_factory=list)
    # Another replica's acquisition before the stop, and whether that replica's clock is wrong.
    successor: ElectionEvent | None = None
    skewed: bool = False
    # The lease duration and the replica's node, where the evidence has them.
    duration: float | None = None
    node: str | None = None
    # Whether the program itself cancelled a request as it stopped, as it does when it shuts down.
    cancelled: bool = False

    @property
    def last(self) -> ElectionEvent:
        return self.stop or self.errors[-1]

    @property
    def span(self) -> tuple[float, float]:
        """The time in which the renewals must have been failing."""
        end = self.last.end
        # An error is logged when its request ends, which is some time after that began.
        began = (error.start - USUAL_LEASE for error in self.errors[:1])
        return max(min([end - (self.duration or USUAL_LEASE), *began]), end - 300), end


@dataclass
class Verdict:
    """A root cause, and the lines that show it. For `unknown`, they are what there is."""

    cause: RootCause
    proof: list[Fact]
    # For `etcd-down`, which member.
    member: str = ""


def symptom_of(event: ElectionEvent) -> Symptom | None:
    return event.symptom or (None if event.quote else COARSE.get(event.cause or ""))


def is_own(clue: Clue, event: ElectionEvent) -> bool:
    """Whether the process that logged `event` logged `clue` too."""
    if clue.pod or event.pod:
        return clue.pod == event.pod
    # In a journal, systemd speaks for the service that it stops.
    same_program = clue.unit in (event.unit, "systemd")
    return clue.source is event.source and clue.host == event.host and same_program


def judge(trouble: Trouble, around: Surroundings) -> Verdict:
    own = [*trouble.errors, *filter(None, [trouble.stop])]
    # Errors from before the last lease began may have been followed by a success.
    last_lease = trouble.last.end - (trouble.duration or USUAL_LEASE)
    if named := _named([event for event in own if event.end >= last_lease]) or _named(own):
        deeper = trouble.last.time and _deeper(named.cause, trouble, around)
        found = replace(deeper, proof=[*deeper.proof, *named.proof]) if deeper else named
    elif trouble.last.time:
        tests = (_stolen, _stalled, _throttled, _overtaken, _hooked, _etcd_down, _etcd, _no_server)
        verdicts = (test(trouble, around) for test in tests)
        found = next(filter(None, verdicts), None) or _unknown(trouble, around)
        found.proof += trouble.errors[-1:]
    else:
        found = Verdict(RootCause.UNKNOWN, [*own])
    proof = {id(fact): fact for fact in (*found.proof, *own[-1:])}
    return replace(found, proof=sorted(proof.values(), key=lambda fact: fact.start))


def _named(events: list[ElectionEvent]) -> Verdict | None:
    """The cause that most of the errors themselves name."""
    votes: Counter[RootCause] = Counter()
    lines: dict[RootCause, list[Fact]] = defaultdict(list)
    for event in reversed(events):
        symptom = symptom_of(event)
        cause = RootCause.API_UNREACHABLE if symptom is Hint.STARTING else symptom
        if isinstance(cause, RootCause):
            votes[cause] += event.count
            lines[cause].append(event)
    if RootCause.API_UNREACHABLE in votes and votes[RootCause.FORBIDDEN] < LASTING:
        del votes[RootCause.FORBIDDEN]
    if not votes:
        return None
    ((cause, _),) = votes.most_common(1)
    member = cause is RootCause.ETCD_DOWN and MEMBER.search(lines[cause][0].quote)
    return Verdict(cause, lines[cause][:2], member[1] if member else "")


def _deeper(cause: RootCause, trouble: Trouble, around: Surroundings) -> Verdict | None:
    """A 401 can come from a certificate, either from a clock, and slowness from a dead member."""
    if cause is RootCause.ETCD_SLOW:
        return _etcd_down(trouble, around)
    if cause not in (RootCause.UNAUTHORIZED, RootCause.CERTIFICATE, RootCause.CLOCK_SKEW):
        return None
    start, end = trouble.span
    steps = around.near(Hint.CLOCK_STEP, start - AFTER_A_STEP, end)
    steps = [step for step in steps if abs(step.seconds) >= BIG_STEP and _same_node(step, trouble)]
    timely = cause is not RootCause.CERTIFICATE or any("expired" in e.quote for e in trouble.errors)
    if cause is not RootCause.UNAUTHORIZED:
        return Verdict(RootCause.CLOCK_SKEW, [*steps[-1:]]) if steps and timely else None
    # The API server does not log whose credential it refused, so any second reason spoils it.
    reasons = {
        hint: clues
        for hint in (Hint.EARLY_CREDENTIAL, Hint.BAD_CERTIFICATE, Hint.BAD_TOKEN)
        if (clues := [c for c in around.near(hint, start, end + 1) if _at_an_error(c, trouble)])
    }
    if len(reasons) != 1:
        return None
    ((hint, clues),) = reasons.items()
    if hint is Hint.EARLY_CREDENTIAL or (steps and "expired" in clues[-1].quote):
        return Verdict(RootCause.CLOCK_SKEW, [*steps[-1:], clues[-1]])
    return Verdict(RootCause.CERTIFICATE if hint is Hint.BAD_CERTIFICATE else cause, [clues[-1]])


def _at_an_error(clue: Clue, trouble: Trouble) -> bool:
    moments = (time for error in trouble.errors for time in (error.start, error.end))
    return any(clue.start - 1 <= time <= clue.end + 1 for time in moments)


def _same_node(clue: Clue, trouble: Trouble) -> bool:
    """A node's log that names no node, or a replica on no known node, gets the benefit of doubt."""
    node = trouble.last.host or trouble.node
    return not (node and clue.host) or node.partition(".")[0] == clue.host.partition(".")[0]


def _stolen(trouble: Trouble, around: Surroundings) -> Verdict | None:
    """A stalled leader finds another holder too, so the lease must be shown to have been fresh."""
    success = trouble.success
    if not (trouble.stop and success and trouble.sightings):
        return None
    conflicts = [error for error in trouble.errors if error.symptom is Hint.CONFLICT]
    first = min([trouble.sightings[0], *conflicts], key=lambda event: event.start)
    if first.start - success.end >= (trouble.duration or USUAL_LEASE):
        return None
    return Verdict(RootCause.LOCK_STOLEN, [success, first, trouble.sightings[0]])


def _stalled(trouble: Trouble, around: Surroundings) -> Verdict | None:
    start, end = trouble.span
    kernel = around.near(RootCause.PROCESS_STALLED, start, end + AFTERWARDS)
    if not (trouble.last.host or trouble.node) and _etcd(trouble, around):
        # The kernel may be any node's, whereas etcd is everyone's.
        kernel = []
    proof: list[Fact] = [*[clue for clue in kernel if _same_node(clue, trouble)][-1:]]
    if (success := trouble.success) and success.what is What.RENEWED and trouble.stop:
        # A running elector gives up before its lease ends, whatever happens to its requests.
        silence = min(event.start for event in (*trouble.errors, trouble.stop)) - success.end
        # But renewals also go silent when the log level is lowered, so no request may have left.
        unsent = {error.symptom for error in trouble.errors} <= {Hint.LIMITER, Hint.CONFLICT}
        if proof or (unsent and trouble.errors and silence > (trouble.duration or inf) + SLOW):
            proof.append(success)
    return Verdict(RootCause.PROCESS_STALLED, proof) if proof else None


def _overtaken(trouble: Trouble, around: Surroundings) -> Verdict | None:
    """A running leader stops before its lease ends, so nobody should lead before it has stopped.

    If it runs, it meets the successor at its next renewal. Much later means that it stood still.
    """
    successor, lease = trouble.successor, trouble.duration or USUAL_LEASE
    if not (successor and trouble.stop):
        return None
    first = min([*trouble.errors, *trouble.sightings, trouble.stop], key=lambda event: event.start)
    delay, met = first.start - successor.end, first.symptom is Hint.CONFLICT or first.holder
    if met and first is not trouble.stop and -1 <= delay <= lease / 5:
        cause = RootCause.LOCK_STOLEN
    elif delay > (lease if first is trouble.stop else lease / 3):
        cause = RootCause.PROCESS_STALLED
    else:
        return None
    return Verdict(RootCause.CLOCK_SKEW if trouble.skewed else cause, [successor, first])


def _hooked(trouble: Trouble, around: Surroundings) -> Verdict | None:
    """A webhook's time counts in the trace of the whole write too, so this outranks a slow etcd."""
    start, end = trouble.span
    slow = around.near(RootCause.WEBHOOK, start, end + 1)
    return Verdict(RootCause.WEBHOOK, [*_worst(slow)]) if slow else None


def _etcd_down(trouble: Trouble, around: Surroundings) -> Verdict | None:
    """A cluster works on without one member, so only a member that has just gone counts."""
    start, end = trouble.span
    failing = next((e.start for e in trouble.errors if e.start >= start), end)
    found = [
        each
        for each in around.during(start, end)
        if each.symptom is RootCause.ETCD_DOWN
        and start - JUST_BEFORE <= each.start <= failing + SLOW
        and not around.is_retry(each)
        and (each.count >= LASTING or not each.clues[0].server)
    ]
    if not found:
        return None
    longest = max(found, key=lambda each: min(each.end, end) - max(each.start, start))
    beside = [each for each in found if abs(each.start - longest.start) <= SLOW]
    return Verdict(RootCause.ETCD_DOWN, [*map(_summed_up, beside)], longest.member)


def _summed_up(episode: Episode) -> Clue:
    """The first clue of an episode, standing for all of them."""
    first, lasted = episode.clues[0], episode.end - episode.start
    words = f"{episode.subject} {STATES[episode.symptom][1]}"
    words += f" for {format_span(lasted)}" if lasted >= 1 else ""
    return replace(first, quote=f"{words}: {first.quote}", until=None, count=episode.count)


def _throttled(trouble: Trouble, around: Surroundings) -> Verdict | None:
    """The limiter also gives up on a deadline that a slow request has used up."""
    waits = [
        c for c in around.near(RootCause.CLIENT_THROTTLED, *trouble.span) if is_own(c, trouble.last)
    ]
    never_sent = {error.symptom for error in trouble.errors} == {Hint.LIMITER}
    long = [
        c
        for c in waits
        if (never_sent and c.seconds >= THROTTLED) or (c.about_a_lock and c.seconds >= SLOW)
    ]
    return Verdict(RootCause.CLIENT_THROTTLED, [*_worst(long)]) if long else None


def _etcd(trouble: Trouble, around: Surroundings) -> Verdict | None:
    start, end = trouble.span
    if full := around.near(RootCause.ETCD_FULL, start, end + 1):
        return Verdict(RootCause.ETCD_FULL, [full[-1]])
    clues = around.near(RootCause.ETCD_SLOW, start, end + AFTERWARDS)
    # What began after the loss did not cause it.
    clues = [clue for clue in clues if clue.start - clue.seconds <= end + 1]
    slow = [clue for clue in clues if clue.seconds >= SLOW]
    # A busy etcd logs a stray timeout or a slow second now and then, but not over and over.
    if slow or sum(clue.count for clue in clues if not clue.seconds) >= SLOW:
        return Verdict(RootCause.ETCD_SLOW, [*_worst(slow or clues)])
    return None


def _no_server(trouble: Trouble, around: Surroundings) -> Verdict | None:
    """The replica's other requests, or the API server's own fate, show what its timeouts hide."""
    start, end = trouble.span

    def same_server(clue: Clue) -> bool:
        urls = [error.quote for error in trouble.errors if "://" in error.quote]
        return not urls or any(f"://{clue.server}" in quote for quote in urls)

    if any(error.symptom is Hint.ANSWERED for error in trouble.errors):
        return None
    for cause in (RootCause.CLOCK_SKEW, RootCause.CERTIFICATE, RootCause.API_UNREACHABLE):
        failed = [c for c in around.near(cause, start, end + 1) if c.server]
        if failed := [c for c in failed if is_own(c, trouble.last) and same_server(c)]:
            return Verdict(cause, [failed[-1]])
    # A process that wakes from a stall finds its watches broken too, but only as it stops.
    if cut := [
        c for c in around.near(Hint.WATCH_CUT, start, end - SLOW) if is_own(c, trouble.last)
    ]:
        return Verdict(RootCause.API_UNREACHABLE, [cut[-1]])
    cut = around.near(RootCause.API_UNREACHABLE, start, end + AFTERWARDS)
    if cut := [clue for clue in cut if not clue.server and clue.host == trouble.node]:
        return Verdict(RootCause.API_UNREACHABLE, [cut[-1]])
    if ended := around.near(Hint.API_SERVER_ENDED, start, end):
        return Verdict(RootCause.API_UNREACHABLE, [ended[-1]])
    refused = around.near(RootCause.API_OVERLOADED, start, end)
    namespace, name = (
        re.escape(each or "") for each in (trouble.last.namespace, trouble.last.name)
    )
    path = re.compile(rf"/{namespace}/\w+/{name}(?![\w.-])")
    if refused := [clue for clue in refused if path.search(clue.quote)]:
        return Verdict(RootCause.API_OVERLOADED, [refused[-1]])
    return None


def _unknown(trouble: Trouble, around: Surroundings) -> Verdict:
    """Show what else happened in that minute, on the loser's node or in the control plane."""
    (start, end), node = trouble.span, trouble.last.host or trouble.node
    context = [
        each
        for each in around.during(start - 60, end + 60)
        if STATES[each.symptom][0] != NODE or each.place in ("", node)
    ]
    nearest = sorted(context, key=lambda each: abs(each.start - start))[:4]
    return Verdict(RootCause.UNKNOWN, [*map(_summed_up, nearest), *trouble.errors[:1]])


def _worst(clues: list[Clue]) -> list[Clue]:
    return sorted(clues, key=lambda clue: clue.seconds)[-2:]
