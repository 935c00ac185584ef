"""Claiming a schedule's slots and running them.

A slot is claimed in the cluster before its function starts, by a conditional write, so no slot runs
twice. A leader starts from the last claim and not from its own clock, so a failover skips none.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from typing import Any

from msgspec import structs

from tenure.concurrency import first_of
from tenure.election.settings import Settings
from tenure.inprocess.threads import Threads
from tenure.kube.errors import ApiError
from tenure.kube.objects import key_of
from tenure.kube.resources import Object
from tenure.runtime.cache.store import Cache
from tenure.runtime.context.context import Context
from tenure.runtime.replica.hooks import log_failure, within
from tenure.runtime.schedules.claims import Claim, Record, State
from tenure.runtime.spec.timetable import Timetable

# The wall clock can jump, so no wait for a slot is longer than this.
LONGEST_WAIT = 300.0
SWEEP_PERIOD = 3600.0
# In memory only: the claim has been sent, and the function has not started.
SENT = "sent"
# In memory only: the object has no schedule at present.
OFF = "off"


@dataclass(eq=False)
class Schedule:
    """A function with its timetable: one for the manager, or one for each object of `each`."""

    name: str
    function: Callable[..., Awaitable[object]]
    # Given the object, or None for the manager. It returns None for an object that has no slots.
    timetable: Callable[[Any], Timetable | None]
    each: Cache[Any] | None
    catch_up: float
    timeout: float
    # Set at the start of each run of the manager.
    settings: Settings = field(init=False)

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # By record, the last claim that this process knows of, with how far it really got.
        self._known: dict[str, Claim] = {}
        # The keys whose next slot a test has brought forward. The manager's own key is empty.
        self.forced: set[str] = set()
        self.wake = asyncio.Event()
        # Whether the manager's own loop is waiting for its next slot.
        self.resting = False

    async def keep(self, new_context: Callable[[], Context], draining: asyncio.Event) -> None:
        """Run the manager's slots until the work drains. For `each`, look after the records."""
        while not draining.is_set():
            self.wake.clear()
            self.resting, context = False, new_context()
            wait = await (self._sweep(context) if self.each else self._run_due(context, None, None))
            self.resting = bool(wait)
            await first_of(asyncio.sleep(wait), draining.wait(), self.wake.wait())

    async def reconcile(self, obj: Any, context: Context) -> None:
        """The reconciler of the controller that runs the slots of each object."""
        stored = context.kube._stored
        context._requeue_after = await self._run_due(context, obj, stored)

    async def _run_due(self, context: Context, obj: Any, stored: Object | None) -> float:
        """Run one slot if it is due. Return how long to wait for the next."""
        key, uid = (key_of(stored), stored["metadata"]["uid"]) if stored else ("", "")
        record, now = self._record(context, uid), datetime.now(UTC)
        if not (timetable := self.timetable(obj)):
            self._known[record.name] = Claim(now, OFF)
            return inf
        known, times = self._known.get(record.name), str(timetable)
        settled = known and known.state not in (SENT, State.STARTED) and known.times == times
        settled = settled and key not in self.forced
        if known and settled and (wait := timetable.after(known.slot) - now).total_seconds() > 0:
            return min(wait.total_seconds(), LONGEST_WAIT)

        last = await self._last_claim(context, record, stored)
        if last.state == State.STARTED:
            known = known if known and known.nonce == last.nonce else last
            if known.state == SENT:
                await self._run(context, record, last, timetable, obj)
            else:
                await self._close(context, record, known)
            return 0
        changed = last.times not in ("", times) or (known and known.state == OFF)
        if changed or not last.times:
            # New times have no slots from before they were set.
            since = max(last.slot, now) if changed else last.slot
            await record.write(last := Claim(since, State.DECLARED, "", key, times))
        self._known[record.name] = last
        slot, skipped = timetable.next_slot(last.slot, now, self.catch_up)
        if slot > now and key not in self.forced:
            return min((slot - now).total_seconds(), LONGEST_WAIT)
        claim = Claim(slot, State.STARTED, secrets.token_hex(8), key, times)
        self._known[record.name] = structs.replace(claim, state=SENT)
        await record.write(claim)
        if skipped:
            message = f"the slots between {last.slot} and {slot} are older than catch_up="
            self._warn(context, record, "SlotsSkipped", f"{message}, and are not run")
        await self._run(context, record, claim, timetable, obj)
        return 0

    async def _last_claim(self, context: Context, record: Record, stored: Object | None) -> Claim:
        if claim := await record.read():
            return claim
        if stored:
            declared = await self._last_claim(context, self._record(context), None)
            created = datetime.fromisoformat(stored["metadata"]["creationTimestamp"])
            return Claim(max(declared.slot, created), State.DECLARED)
        try:
            await record.write(claim := Claim(datetime.now(UTC), State.DECLARED))
        except ApiError as error:
            if not error.is_conflict() or not (claim := await record.read()):
                raise
        return claim

    async def _run(
        self, context: Context, record: Record, claim: Claim, timetable: Timetable, obj: Any
    ) -> None:
        context.term.check()
        self.forced.discard(claim.object)
        self._known[record.name], context._slot = claim, claim.slot.astimezone(timetable.zone)
        (threads := Threads()).enter()
        try:
            await within(self.timeout, self.function(*([obj] if self.each else []), context))
            outcome = State.FINISHED
        except Exception as error:
            context.term.check()
            outcome, about = State.FAILED, " ".join(filter(None, [self.name, claim.object]))
            log_failure(f"{about}: the slot {claim.slot} failed, and is not run again", error)
            # Only the log has the error, whose text may hold anything.
            message = f"the slot {claim.slot} of {self.name} failed; see the manager's log"
            context.event(self._about(context, record), "ScheduleFailed", message, warning=True)
        finally:
            threads.leave()
        # A thread that has timed out must not overlap the next slot.
        await asyncio.wrap_future(threads.ended())
        self._known[record.name] = structs.replace(claim, state=outcome)
        await record.write(self._known[record.name])

    async def _close(self, context: Context, record: Record, claim: Claim) -> None:
        """Record the end of a slot that is still stored as started."""
        if claim.state == State.STARTED:
            claim = structs.replace(claim, state=State.INTERRUPTED)
            message = f"the slot {claim.slot} was cut short by a failover, and is not run again"
            self._warn(context, record, "ScheduleInterrupted", message)
        await record.write(claim)
        self._known[record.name] = claim

    async def _sweep(self, context: Context) -> float:
        """Delete the records of objects that are gone."""
        assert self.each
        await self._last_claim(context, record := self._record(context), None)
        cached = {entry.uid for entry in self.each._entries().values()}
        for found in await record.siblings():
            name = found["metadata"]["name"]
            if (uid := name.rpartition(".")[2]) not in cached:
                namespace, _, owner = found["data"]["object"].rpartition("/")
                with suppress(ApiError):
                    # The cache may trail, or the object may be outside what is watched today.
                    now = await context.kube.get(self.each._name, owner, namespace)
                    if not now or now["metadata"]["uid"] != uid:
                        await context.kube.delete(found)
        self._known = {k: v for k, v in self._known.items() if k.rpartition(".")[2] in cached}
        return SWEEP_PERIOD

    def _record(self, context: Context, uid: str = "") -> Record:
        return Record(context.kube, self.settings.namespace, self.settings.name, self.name, uid)

    def _about(self, context: Context, record: Record) -> object:
        return context.kube._subject if self.each else record.stored

    def _warn(self, context: Context, record: Record, reason: str, message: str) -> None:
        context.log.warning("%s", message)
        context.event(self._about(context, record), reason, f"{self.name}: {message}", warning=True)
