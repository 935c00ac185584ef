"""One run of a story with at most one fault."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.testing.faults import Kind
from tenure.testing.outcomes import Difference, Outcome, content_of
from tenure.testing.outside import Key
from tenure.testing.session import Session
from tenure.testing.trial import AsyncTrial, Trial
from tenure.testing.writes import Write

Story = Callable[[Any], object]
TIMEOUT = 30.0
# How many times pending requeues are fired, for an operator that waits with a long one.
ROUNDS = 5


@dataclass
class Run:
    """What one run did, and how it ended."""

    outcome: Outcome
    # By point, each write that changed something, with the number of steps taken before it.
    writes: dict[str, tuple[Write, int]]
    # The numbers of the story's steps after which it settled, and of those that deleted something.
    rests: list[int]
    deletions: list[int]
    steps: int
    # What reconciling everything once more has changed.
    restless: list[Difference]


class ExploringTrial(AsyncTrial):
    """A trial under `explore`. The manager hears of the story's steps only when the story settles.

    That makes the order of events the same in every run.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.steps = 0
        self.rests: list[int] = []
        self.deletions: list[int] = []
        self.steps_before: dict[str, int] = {}
        # Each object as the story last applied it, and those of them that it has deleted.
        self._applied: dict[Key, Object] = {}
        self._deleted: dict[Key, Object] = {}
        # Whether a settle has been left out, so that the next step merges with the last.
        self._merging = False

    async def _step(self, applied: Object | None) -> None:
        faults = self._session.faults
        if applied:
            self._applied[self._key(applied)] = applied
            old = await self._session.namespace.kube.fresh(applied) if self._merging else None
            if old and "deletionTimestamp" in old["metadata"]:
                # The name is taken until the finalizers are done. The children can outlast them.
                await self._rest(collect=False)
        faults.flowing.clear()
        self.steps += 1

    async def _look(self) -> None:
        if self._merging and (fault := self._session.faults.fault):
            await self._rest()
            fault.struck, fault.point = False, f"{fault.point} "

    def _deleting(self, obj: Object) -> None:
        self.deletions.append(self.steps)
        if (key := self._key(obj)) in self._applied:
            self._deleted[key] = self._applied[key]

    async def _settle(self, timeout: float, *, last: bool = False) -> None:
        __tracebackhide__ = True
        session, fault = self._session, self._session.faults.fault
        self.rests += [self.steps] * (self.steps not in self.rests)
        merges = fault and fault.kind in (Kind.MERGED, Kind.NAMESAKE)
        if fault and merges and fault.point == f"after-step:{self.steps}" and not last:
            fault.struck = self._merging = True
            return
        session.faults.relists += self._merging
        await self._rest(timeout)
        for _ in range(ROUNDS):
            changes = len(session.faults.points)
            if session.fire_requeues():
                await self._rest(timeout)
            if changes == len(session.faults.points):
                break

    async def _rest(self, timeout: float = TIMEOUT, *, collect: bool = True) -> None:
        __tracebackhide__ = True
        self._merging = False
        await self._session.settle(timeout, collect=collect)
        self.steps_before = (
            dict.fromkeys(self._session.faults.points, self.steps) | self.steps_before
        )

    async def finish(self, *, namesakes: bool) -> Run:
        """Come to rest. With `namesakes`, first make again what the story has deleted."""
        __tracebackhide__ = True
        session, restless = self._session, []
        if namesakes:
            await self._settle(TIMEOUT)
            for obj in list(self._deleted.values()):
                if self._merging or not await session.namespace.kube.fresh(obj):
                    await self.apply(obj)
        await self._settle(TIMEOUT, last=True)
        if (fault := session.faults.fault) and fault.held:
            await fault.held()
            await self._settle(TIMEOUT, last=True)
        if fault and fault.kind is Kind.REST:
            fault.struck, before = True, len(session.faults.writes)
            await session.restart()
            await self._rest()
            restless = [
                Difference(f"{each.resource}/{each.name}", f"is changed again by: {each}")
                for each in session.faults.writes[before:]
                if each.changed and not each.resource.endswith(("/token", "reviews"))
            ]
        writes = {
            p: (w, self.steps_before.get(p, self.steps)) for p, w in session.faults.points.items()
        }
        return Run(await self._outcome(), writes, self.rests, self.deletions, self.steps, restless)

    async def _outcome(self) -> Outcome:
        session, present = self._session, await self._session.objects()
        known, alive = session.faults.objects, {obj["metadata"]["uid"] for obj in present}
        particulars = {self.namespace: "<the namespace>"}
        for uid, obj in known.items():
            particulars[uid] = f"<the uid of {'a' if uid in alive else 'a deleted'} {obj['kind']}>"
        outcome = Outcome(
            {self._key(obj): content_of(obj) for obj in present},
            Counter(map(self._key, known.values())),
            Counter(self._key(obj) for uid, obj in known.items() if uid not in alive),
            particulars,
        )
        for fake in session.fakes:
            outcome.objects |= fake.objects()
            outcome.created += fake.created
            outcome.deleted += fake.deleted
        return outcome

    def _key(self, obj: Object) -> Key:
        name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace")
        return obj["kind"], name if namespace in (None, self.namespace) else f"{namespace}/{name}"


class Telling(Trial):
    """The blocking face of an `ExploringTrial`."""

    def __init__(self, session: Session) -> None:
        self._session, self._target, self._thread = session, ExploringTrial(session), None

    def tell(self, story: Story, *, namesakes: bool) -> Run:
        __tracebackhide__ = True
        with self:
            if inspect.iscoroutinefunction(story):
                self._wait_for(story)
            elif inspect.iscoroutine(pending := story(self)):
                pending.close()
                raise TenureError(
                    "the story returned a coroutine; make the story itself an async def"
                )
            return self._wait_for(partial(ExploringTrial.finish, namesakes=namesakes))
