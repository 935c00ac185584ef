"""A schedule's last claim, and what to do next about it. No I/O and no clock."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from tenure.runtime.spec.timetable import Timetable

# In place of the times, while there are none or they cannot be read.
OFF = "off"


class State(StrEnum):
    """What has become of the last slot."""

    # No slot has come yet, and `slot` is the moment after which they begin.
    DECLARED = "declared"
    STARTED = "started"
    FINISHED = "finished"
    FAILED = "failed"
    # It has failed, and is to run again.
    RETRYING = "retrying"
    INTERRUPTED = "interrupted"


class Claim(msgspec.Struct, frozen=True, omit_defaults=True):
    """The last slot of a schedule, or of one of its objects."""

    slot: datetime
    # A `State`, or one that a later release has added.
    state: str
    # The cron expression and zone that the slot belongs to. Empty stands for any.
    times: str = ""
    # Tells a term that a claim is its own, after the write's answer was lost.
    nonce: str = ""
    # The object's uid. Empty stands for whichever object has the name.
    uid: str = ""


@dataclass(frozen=True)
class Situation:
    """All that the next step depends on, apart from the last claim."""

    now: datetime
    # None while there are no times.
    timetable: Timetable | None
    catch_up: float
    # This term's own.
    nonce: str
    retry: bool = False
    # When a failed slot has waited for long enough.
    retry_at: datetime | None = None
    # Whether a test has brought the next slot forward.
    forced: bool = False


@dataclass(frozen=True)
class Step:
    """Store `claim`, and then `run` its slot, or else look again at `until`, if ever."""

    claim: Claim
    run: bool = False
    until: datetime | None = None
    # The reason and the message of an event.
    warning: tuple[str, str] | None = None


def latest(stored: Claim | None, known: Claim | None) -> Claim | None:
    """What this term knows outranks a record that has been deleted or put back since."""
    ahead = stored and known and stored.state != State.DECLARED and stored.slot > known.slot
    return stored if ahead else known or stored


def for_object(last: Claim | None, uid: str, since: datetime) -> Claim:
    """Return `last` if it is this object's. Any other object's slots begin after `since`."""
    if last and last.uid in ("", uid):
        return replace(last, uid=uid)
    return Claim(max(since, last.slot) if last else since, State.DECLARED, uid=uid)


def decide(last: Claim, at: Situation) -> Step:
    timetable, now = at.timetable, at.now
    times = str(timetable or OFF)
    if last.state == State.STARTED:
        return _after_start(last, at)
    if not last.times:
        last = replace(last, times=times)
    elif last.times != times:
        # New times have no slots from before they were set.
        last = Claim(max(last.slot, now), State.DECLARED, times, uid=last.uid)
    if not timetable:
        return Step(last)
    if last.state == State.RETRYING:
        if not _may_repeat(last, at):
            message = f"the slot {last.slot} has failed, and is given up"
            failed = replace(last, state=State.FAILED)
            return Step(failed, until=now, warning=("ScheduleFailed", message))
        if at.retry_at and at.retry_at > now and not at.forced:
            return Step(last, until=at.retry_at)
        return Step(replace(last, state=State.STARTED, nonce=at.nonce), run=True)
    slot, skipped = timetable.next_slot(last.slot, now, at.catch_up)
    if slot > now and not at.forced:
        return Step(last, until=slot)
    message = f"the slots between {last.slot} and {slot} are older than catch_up=, and are not run"
    claim = Claim(slot, State.STARTED, times, at.nonce, last.uid)
    return Step(claim, run=True, warning=("SlotsSkipped", message) if skipped else None)


def _after_start(last: Claim, at: Situation) -> Step:
    if last.nonce == at.nonce and at.timetable:
        return Step(last, run=True)
    message = f"the slot {last.slot} was cut short by a failover, and is"
    if _may_repeat(last, at):
        warning = "ScheduleInterrupted", f"{message} run again"
        return Step(replace(last, nonce=at.nonce), run=True, warning=warning)
    warning = "ScheduleInterrupted", f"{message} not run again"
    return Step(replace(last, state=State.INTERRUPTED), until=at.now, warning=warning)


def _may_repeat(last: Claim, at: Situation) -> bool:
    """A slot runs again for as long as it would still run if it had been missed."""
    if not (at.retry and at.timetable):
        return False
    recent = at.now - last.slot <= timedelta(seconds=at.catch_up)
    return recent or at.timetable.after(last.slot) > at.now
