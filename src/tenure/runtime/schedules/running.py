"""Claiming a schedule's slots and running them.

A slot is claimed in the cluster before its function starts, by a conditional write, so no slot runs
twice. A leader starts from the last claim and not from its own clock, so a failover skips none.
"""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import inf
from typing import Any

from msgspec.structs import replace

from tenure.backoff import Backoff
from tenure.concurrency import first_of
from tenure.errors import PermanentError
from tenure.inprocess.term import AsyncTerm
from tenure.inprocess.threads import Threads
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.cache.store import CacheUnusable, Store
from tenure.runtime.client.access import Access, Failure
from tenure.runtime.client.call import Call
from tenure.runtime.context.context import Context
from tenure.runtime.context.functions import within
from tenure.runtime.controller.metrics import CONTROLLER_STUCK
from tenure.runtime.controller.stacks import where
from tenure.runtime.schedules import claims
from tenure.runtime.schedules.claims import OFF, Claim, Situation, State, Step
from tenure.runtime.schedules.records import Records
from tenure.runtime.schedules.sheets import LABEL
from tenure.runtime.spec.declarations import CacheSpec, ControllerSpec, ScheduleSpec
from tenure.runtime.spec.timetable import Timetable
from tenure.runtime.types.convert import to_type

# The wall clock can jump, so no wait for a slot is longer than this.
LONGEST_WAIT = 300.0
SWEEP_PERIOD = 3600.0
RETRIES = Backoff(1.0, 300.0, jitter=0.25)


@dataclass
class Memory:
    """What one term knows of a schedule, by key. Another replica may act before the next term."""

    records: Records
    nonce: str = field(default_factory=lambda: secrets.token_hex(8))
    # The last claim, with how far it really got.
    known: dict[str, Claim] = field(default_factory=dict)
    # How often that slot has failed, and when it may run again.
    failures: dict[str, tuple[int, datetime]] = field(default_factory=dict)
    # When an object began to match the cache's selectors.
    arrived: dict[str, datetime] = field(default_factory=dict)


class Schedule:
    """One schedule during one run. For each object, its slots are run by a `controller`."""

    def __init__(
        self, spec: ScheduleSpec, stores: Mapping[CacheSpec, Store], access: Access
    ) -> None:
        self.spec, self._store = spec, stores[spec.each] if spec.each else None
        self.controller: ControllerSpec | None = None
        if spec.each:
            limits: dict[str, Any] = {"workers": spec.workers, "stuck_after": spec.stuck_after}
            self.controller = ControllerSpec(spec.name, spec.each, self._reconcile, **limits)
        self._memories: dict[AsyncTerm, Memory] = {}
        self._listening = False
        self.forced, self.wake = access.taps.forced[spec.name], asyncio.Event()
        # Whether the manager's own loop is waiting for its next slot.
        self.resting = False
        # Why the manager's own slots do not run. For `each`, the controller says so.
        self.stuck = ""

    async def keep(self, task: Call, draining: asyncio.Event) -> None:
        """Run the manager's slots until the work drains. For `each`, look after the records."""
        while not draining.is_set():
            self.wake.clear()
            self.resting, call = False, Call(task.access, task.name, task.term, task.reads)
            if self._store and not self._store.lost:
                await self._memory(call).records.sweep(self._store)
            wait = SWEEP_PERIOD if self._store else await self._advance(call, None, None)
            self.resting = bool(wait)
            await first_of(asyncio.sleep(wait), draining.wait(), self.wake.wait())

    async def _reconcile(self, call: Call, obj: Any) -> None:
        entry = self._store.entries.get(call.key) if self._store else None
        metadata = entry.identity()["metadata"] if entry else None
        is_record = call.identity["kind"] == "ConfigMap" and LABEL in (
            (metadata or {}).get("labels") or {}
        )
        if metadata and not is_record:
            born = datetime.fromisoformat(metadata["creationTimestamp"])
            call.requeue_after = await self._advance(call, obj, born)
        else:
            self.forced.discard(call.key)

    async def _advance(self, call: Call, obj: Any, born: datetime | None) -> float:
        """Take one step, which may be to run a slot. Return how long to wait for the next."""
        memory, key, spec = self._memory(call), call.key, self.spec
        uid = call.identity["metadata"]["uid"] if call.identity else ""
        timetable, fault = self._timetable(obj)
        steps: list[Step] = []

        def plan(stored: Claim | None, since: datetime) -> Claim:
            last = claims.latest(stored, memory.known.get(key))
            last = claims.for_object(last, uid, max(since, memory.arrived.get(key, since)))
            _, retry_at = memory.failures.get(key, (0, None))
            rules = spec.catch_up, memory.nonce, spec.retry, retry_at, key in self.forced
            steps.append(claims.decide(last, Situation(datetime.now(UTC), timetable, *rules)))
            return steps[-1].claim

        await memory.records.change(key, born, plan)
        step = steps[-1]
        # Without the nonce, a claim whose function has been started never looks unused again.
        memory.known[key] = replace(step.claim, nonce="") if step.run else step.claim
        memory.arrived.pop(key, None)
        if step.warning:
            Context(call).log.warning("%s", step.warning[1])
            self._post(call, step.warning[0], f"{spec.name}: {step.warning[1]}")
        if step.run and timetable:
            await self._run(call, step.claim, timetable, obj)
            await memory.records.change(
                key,
                born,
                lambda stored, _: claims.latest(stored, memory.known.get(key)) or step.claim,
            )
            return 0
        if step.until:
            return min(max((step.until - datetime.now(UTC)).total_seconds(), 0), LONGEST_WAIT)
        self.forced.discard(key)
        if fault:
            raise fault
        return inf

    async def _run(self, call: Call, claim: Claim, timetable: Timetable, obj: Any) -> None:
        call.leading().check()
        memory, key, threads = self._memory(call), call.key, Threads()
        self.forced.discard(key)
        call.slot, outcome = claim.slot.astimezone(timetable.zone), State.FINISHED
        failures, _ = memory.failures.pop(key, (0, None))
        watching = self._watch(claim.slot, timetable, asyncio.current_task(), threads)
        watch = asyncio.create_task(watching)
        threads.enter()
        try:
            try:
                function = self.spec.function(call, *[obj] * bool(self._store))
                await within(self.spec.timeout, function)
            except Exception as error:
                call.leading().check()
                threads.stop()
                outcome, outlook = State.FAILED, "is not run again"
                if self.spec.retry and not isinstance(error, PermanentError):
                    wait = RETRIES.after(failures + 1)
                    memory.failures[key] = failures + 1, datetime.now(UTC) + timedelta(seconds=wait)
                    outcome, outlook = State.RETRYING, f"is tried again in {wait:.1f}s"
                about = " ".join(filter(None, [self.spec.name, key]))
                call.failed(Failure(f"{about}: the slot {claim.slot} failed, and {outlook}", error))
                # Only the log has the error, whose text may hold anything.
                message = f"the slot {claim.slot} of {self.spec.name} failed; see the manager's log"
                self._post(call, "ScheduleFailed", message)
            # A thread or a process that has timed out must not overlap the next slot.
            await asyncio.wrap_future(threads.ended())
        finally:
            threads.leave()
            watch.cancel()
        memory.known[key] = replace(memory.known.get(key, claim), state=outcome)

    async def _watch(
        self, slot: datetime, timetable: Timetable, task: asyncio.Task[Any] | None, threads: Threads
    ) -> None:
        """Report a slot of the manager's that takes long, and then that it holds up the next."""
        if self.controller:
            return
        name, limit = self.spec.name, self.spec.stuck_after
        await asyncio.sleep(limit)
        place = where(task, threads.idents())
        log.warning(f"{name}: the slot {slot} has taken {limit:g}s so far; it waits {place}")
        await asyncio.sleep((timetable.after(slot) - datetime.now(UTC)).total_seconds())
        self.stuck = (
            f"{name}: the slot {slot} has been stuck for over {limit:g}s, so the next cannot run. "
            "Give the function's calls a timeout, or raise stuck_after="
        )
        log.error("%s", self.stuck)
        CONTROLLER_STUCK.labels(name).set(True)
        try:
            await asyncio.Future()
        finally:
            self.stuck = ""
            CONTROLLER_STUCK.labels(name).set(False)

    def _timetable(self, obj: Any) -> tuple[Timetable | None, Exception | None]:
        """Times that cannot be read are as none, so that correcting them runs no earlier slot."""
        try:
            return self.spec.timetable(obj), None
        except CacheUnusable:
            raise
        except Exception as error:
            return None, error

    def _memory(self, call: Call) -> Memory:
        if self._store and self._store.informers and not self._listening:
            self._listening = True
            self._store.listen(self._heard)
        if (term := call.leading()) not in self._memories:
            self._memories = {k: v for k, v in self._memories.items() if k.remaining}
            self._memories[term] = Memory(Records(call, paged=bool(self._store)))
        return self._memories[term]

    def _heard(self, key: str, old: Object | None, new: Object | None) -> None:
        """Note a pause at once, because it may be over before a worker is free for the object."""
        cache = self.spec.each
        selective = cache and (cache.labels or cache.fields)
        for memory in (each for term, each in self._memories.items() if term.remaining):
            if not new:
                memory.failures.pop(key, None)
                memory.arrived.pop(key, None)
            elif selective and not old:
                memory.arrived[key] = datetime.now(UTC)
            if not new and not selective:
                memory.known.pop(key, None)
            elif (known := memory.known.get(key)) and not (new and self._has(new, known.times)):
                memory.known[key] = replace(known, times=OFF)

    def _has(self, obj: Object, times: str) -> bool:
        shape = self.spec.each.type if self.spec.each else None
        try:
            return str(self.spec.timetable(to_type(obj, shape) if shape else obj)) == times
        except Exception as error:
            return isinstance(error, CacheUnusable)

    def _post(self, call: Call, reason: str, message: str) -> None:
        about = call.identity or self._memory(call).records.head
        Context(call).event(about, reason, message, warning=True)
