"""Claiming a schedule's slots and running them.

A slot is claimed in the cluster before its function starts, by a conditional write, so no slot runs
twice. A leader starts from the last claim and not from its own clock, so a failover skips none.
"""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import Any

from msgspec import structs

from tenure.concurrency import first_of
from tenure.inprocess.threads import Threads
from tenure.kube.errors import ApiError
from tenure.runtime.cache.store import Store
from tenure.runtime.client.access import Access, Failure
from tenure.runtime.client.call import Call
from tenure.runtime.context.context import Context
from tenure.runtime.context.functions import within
from tenure.runtime.schedules.claims import Claim, Record, State
from tenure.runtime.spec.declarations import CacheSpec, ControllerSpec, ScheduleSpec
from tenure.runtime.spec.timetable import Timetable

# The wall clock can jump, so no wait for a slot is longer than this.
LONGEST_WAIT = 300.0
SWEEP_PERIOD = 3600.0
# In memory only: the claim has been sent, and the function has not started.
SENT = "sent"
# In memory only: the object has no schedule at present.
OFF = "off"


class Schedule:
    """One schedule during one run. For each object, its slots are run by a `controller`."""

    def __init__(
        self, spec: ScheduleSpec, stores: Mapping[CacheSpec, Store], access: Access
    ) -> None:
        self.spec, self._store = spec, stores[spec.each] if spec.each else None
        self.controller: ControllerSpec | None = None
        if spec.each:
            limits: dict[str, Any] = {"workers": spec.workers, "stuck_after": spec.timeout}
            self.controller = ControllerSpec(spec.name, spec.each, self._reconcile, **limits)
        # By record, the last claim that this process knows of, with how far it really got.
        self._known: dict[str, Claim] = {}
        self.forced, self.wake = access.taps.forced[spec.name], asyncio.Event()
        # Whether the manager's own loop is waiting for its next slot.
        self.resting = False

    async def keep(self, task: Call, draining: asyncio.Event) -> None:
        """Run the manager's slots until the work drains. For `each`, look after the records."""
        while not draining.is_set():
            self.wake.clear()
            self.resting, call = False, Call(task.access, task.name, task.term, task.reads)
            wait = await (
                self._sweep(call, self._store) if self._store else self._run_due(call, None)
            )
            self.resting = bool(wait)
            await first_of(asyncio.sleep(wait), draining.wait(), self.wake.wait())

    async def _reconcile(self, call: Call, obj: Any) -> None:
        call.requeue_after = await self._run_due(call, obj)

    async def _run_due(self, call: Call, obj: Any) -> float:
        """Run one slot if it is due. Return how long to wait for the next."""
        key, uid = call.key, call.identity["metadata"]["uid"] if call.identity else ""
        record, now = Record(call, uid), datetime.now(UTC)
        if not (timetable := self.spec.timetable(obj)):
            self._known[record.name] = Claim(now, OFF)
            return inf
        known, times = self._known.get(record.name), str(timetable)
        settled = known and known.state not in (SENT, State.STARTED) and known.times == times
        settled = settled and key not in self.forced
        if known and settled and (wait := timetable.after(known.slot) - now).total_seconds() > 0:
            return min(wait.total_seconds(), LONGEST_WAIT)

        last = await self._last_claim(call, record, call.key)
        if last.state == State.STARTED:
            known = known if known and known.nonce == last.nonce else last
            if known.state == SENT:
                await self._run(call, record, last, timetable, obj)
            else:
                await self._close(call, record, known)
            return 0
        changed = last.times not in ("", times) or (known and known.state == OFF)
        if changed or not last.times:
            # New times have no slots from before they were set.
            since = max(last.slot, now) if changed else last.slot
            await record.write(last := Claim(since, State.DECLARED, "", key, times))
        self._known[record.name] = last
        slot, skipped = timetable.next_slot(last.slot, now, self.spec.catch_up)
        if slot > now and key not in self.forced:
            return min((slot - now).total_seconds(), LONGEST_WAIT)
        claim = Claim(slot, State.STARTED, secrets.token_hex(8), key, times)
        self._known[record.name] = structs.replace(claim, state=SENT)
        await record.write(claim)
        if skipped:
            message = f"the slots between {last.slot} and {slot} are older than catch_up="
            self._warn(call, record, "SlotsSkipped", f"{message}, and are not run")
        await self._run(call, record, claim, timetable, obj)
        return 0

    async def _last_claim(self, call: Call, record: Record, key: str = "") -> Claim:
        if claim := await record.read():
            return claim
        if self._store and key:
            declared = await self._last_claim(call, Record(call))
            entry = self._store.entries.get(key)
            stamp = entry and entry.decode()["metadata"]["creationTimestamp"]
            created = datetime.fromisoformat(stamp) if stamp else datetime.now(UTC)
            return Claim(max(declared.slot, created), State.DECLARED)
        try:
            await record.write(claim := Claim(datetime.now(UTC), State.DECLARED))
        except ApiError as error:
            if not error.is_conflict() or not (claim := await record.read()):
                raise
        return claim

    async def _run(
        self, call: Call, record: Record, claim: Claim, timetable: Timetable, obj: Any
    ) -> None:
        call.leading().check()
        self.forced.discard(claim.object)
        self._known[record.name], call.slot = claim, claim.slot.astimezone(timetable.zone)
        (threads := Threads()).enter()
        try:
            await within(self.spec.timeout, self.spec.function(call, *[obj] * bool(self._store)))
            outcome = State.FINISHED
        except Exception as error:
            call.leading().check()
            outcome, about = State.FAILED, " ".join(filter(None, [self.spec.name, claim.object]))
            call.failed(
                Failure(f"{about}: the slot {claim.slot} failed, and is not run again", error)
            )
            # Only the log has the error, whose text may hold anything.
            message = f"the slot {claim.slot} of {self.spec.name} failed; see the manager's log"
            _post(call, record, "ScheduleFailed", message)
        finally:
            threads.leave()
        # A thread that has timed out must not overlap the next slot.
        await asyncio.wrap_future(threads.ended())
        self._known[record.name] = structs.replace(claim, state=outcome)
        await record.write(self._known[record.name])

    async def _close(self, call: Call, record: Record, claim: Claim) -> None:
        """Record the end of a slot that is still stored as started."""
        if claim.state == State.STARTED:
            claim = structs.replace(claim, state=State.INTERRUPTED)
            message = f"the slot {claim.slot} was cut short by a failover, and is not run again"
            self._warn(call, record, "ScheduleInterrupted", message)
        await record.write(claim)
        self._known[record.name] = claim

    async def _sweep(self, call: Call, store: Store) -> float:
        """Delete the records of objects that are gone."""
        await self._last_claim(call, record := Record(call))
        cached = {entry.uid for entry in store.readable().entries.values()}
        for found in await record.siblings():
            name = found["metadata"]["name"]
            if (uid := name.rpartition(".")[2]) not in cached:
                namespace, _, owner = found["data"]["object"].rpartition("/")
                with suppress(ApiError):
                    # The cache may trail, or the object may be outside what is watched today.
                    now = await record.kube.get(store.spec.resource, owner, namespace)
                    if not now or now["metadata"]["uid"] != uid:
                        await record.kube.delete(found)
        cached = {entry.uid for entry in store.entries.values()}
        self._known = {k: v for k, v in self._known.items() if k.rpartition(".")[2] in cached}
        return SWEEP_PERIOD

    def _warn(self, call: Call, record: Record, reason: str, message: str) -> None:
        Context(call).log.warning("%s", message)
        _post(call, record, reason, f"{call.name}: {message}")


def _post(call: Call, record: Record, reason: str, message: str) -> None:
    Context(call).event(call.identity or record.stored, reason, message, warning=True)
