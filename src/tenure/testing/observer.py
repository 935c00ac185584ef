"""One run of a manager in the test's process, and telling whether it is at rest."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

from tenure.kube.client import Client
from tenure.kube.config import Config
from tenure.kube.listwatch import Selection, pages
from tenure.kube.objects import key_of
from tenure.runtime.controller.stacks import where
from tenure.runtime.controller.workers import Workers
from tenure.runtime.manager import Manager, declarations_of
from tenure.runtime.replica.hooks import Failure, failure_listener
from tenure.runtime.replica.replica import Replica as ManagerRunner
from tenure.testing.deadline import Deadline
from tenure.testing.faults import FaultInjector, WiredClient

# A requeue sooner than this is on its way, and a later one must be fired.
SOON = 1.0
MOST_FAILURES = 4
STOP_LIMIT = 5.0

# The replica whose code is running. It is None in the test's own code.
running: ContextVar["Replica | None"] = ContextVar("tenure_trial_replica", default=None)


class Replica:
    """A manager from its start to its stop. It holds no election, and so allows breakpoints."""

    def __init__(
        self, manager: Manager, options: argparse.Namespace, wire: FaultInjector, revision: str = ""
    ) -> None:
        self.declarations = declarations_of(manager)
        self.client: WiredClient | None = None
        self._runner: ManagerRunner | None = None
        self._wire, self._revision = wire, revision
        # By controller and key, the last error. Any other failure is under None.
        self._errors: dict[tuple[str, str] | None, Failure] = {}
        self._hurried: set[tuple[str, str]] = set()
        # For the place of a write that is a task of its own, as under `asyncio.gather`.
        sys.set_coroutine_origin_tracking_depth(1)
        context = copy_context()
        context.run(running.set, self)
        context.run(failure_listener.set, self._failed)
        run = manager._run(options, new_client=self._new_client, on_start=self._started)
        self._task = asyncio.create_task(run, context=context)

    @property
    def dead(self) -> bool:
        return bool(self.client and self.client.dead)

    def _new_client(self, config: Config) -> Client:
        self.client = WiredClient(config, self._wire, self.crash, self._revision)
        return self.client

    def _started(self, runner: ManagerRunner) -> None:
        self._runner = runner

    def _failed(self, failure: Failure) -> bool:
        """Take in a failure, and say whether it is expected, which keeps it out of the log."""
        error: BaseException | None = failure.error
        while error and error not in self._wire.injected:
            error = error.__cause__ or error.__context__
        expected = bool(error) or self.dead or bool(self.client and self.client.revision)
        if failure.reconcile or not expected:
            self._errors[failure.reconcile] = failure
        return expected

    def forgive(self) -> None:
        """Retry at once what has failed so far, and count its failures afresh."""
        for _, workers in self.workers():
            workers.retry_all()

    def crash(self) -> None:
        """Let no more of this replica's writes through. Any thread may call this."""
        if self.client and self._runner:
            self.client.dead = True
            self._runner.end_terms("the trial has crashed it")

    async def stop(self) -> None:
        running = self._running()
        self.crash()
        while self.client and self.client.writing:
            await asyncio.sleep(0.001)
        if not self._task.done():
            # The second cancellation cuts the drain short.
            self._task.cancel()
            self._task.cancel()
            if not (await asyncio.wait([self._task], timeout=1))[0]:
                patience = Deadline(STOP_LIMIT, "the manager did not stop")
                await patience.until(lambda: "" if self._task.done() else running or "it is busy")
            with suppress(asyncio.CancelledError):
                await self._task

    @property
    def requests(self) -> int:
        return self.client.sent if self.client else 0

    def _running(self) -> str:
        for name, workers in self.workers():
            for key, job in workers.queue.jobs.items():
                place = where(job.worker, job.threads.idents())
                return f"{name} is still reconciling {key}, and waits {place}"
        return ""

    def workers(self) -> Iterator[tuple[str, Workers]]:
        for controller in self.declarations.controllers:
            for inbox in controller.inboxes.values():
                assert isinstance(inbox, Workers)
                yield controller.name, inbox

    def starting(self) -> str:
        """What the replica is waiting for before it can work. Raises if it never will."""
        __tracebackhide__ = True
        if self._task.done():
            self._task.result()
        for cache in self.declarations.caches:
            problem = cache._failure or getattr(getattr(cache, "_informer", None), "problem", "")
            if cache._failure or "forbidden" in problem:
                raise AssertionError(f"the manager cannot work: {problem}")
        if not self._runner or not self._runner.replica_status().leader:
            webhooks = self._runner and self._runner.webhooks
            return (webhooks.problem if webhooks else "") or "the manager has not started"
        idle = [each.name for each in self.declarations.controllers if not each.inboxes]
        return f"{idle[0]} has not started" if idle and not self.dead else ""

    def busy(self, *, retries: bool = True) -> str:
        """What is queued, running or on its way. Raises if something keeps failing."""
        __tracebackhide__ = True
        if failure := self._errors.pop(None, None):
            raise AssertionError(f"{failure.what}: {failure.error}") from failure.error
        if waiting := self.starting() or self._running():
            return waiting
        for name, workers in self.workers():
            if workers.queue:
                return f"{name} has objects in its queue"
            for key, delay, failures in workers.waiting() if retries else ():
                if failures >= MOST_FAILURES:
                    error = self._errors[name, key].error
                    why = f"{name} failed {failures} times in a row on {key}: {error}"
                    raise AssertionError(why) from error
                if failures == 1 and (name, key) not in self._hurried:
                    self._hurried.add((name, key))
                    workers.demand(key)
                if failures:
                    return f"{name} is to retry {key}, after: {self._errors[name, key].error}"
                if delay < SOON:
                    return f"{name} keeps requeueing {key} after {delay:g}s"
        for schedule in self.declarations.schedules:
            if not schedule.resting or (not schedule.each and schedule.forced):
                return f"the schedule {schedule.name} is running"
        if self.client and self.client.pending:
            return "a request is under way"
        return "events are being posted" if self._runner and self._runner.recorder.busy else ""

    async def behind(self, admin: Client) -> str:
        """Which cache does not yet show what the API server has."""
        assert self._runner
        informers = list(self._runner.informers.running.items())
        listed = await asyncio.gather(*(_versions(admin, each) for each, _ in informers))
        for (selection, informer), stored in zip(informers, listed, strict=True):
            cached = {key: entry.version for key, entry in informer.entries.items()}
            if differing := {key for key, _ in stored.items() ^ cached.items()}:
                return f"the {selection.resource.kind} {min(differing)} keeps changing"
        return ""


async def _versions(client: Client, selection: Selection) -> dict[str, int]:
    items: list[Any] = [item async for page, _ in pages(client, selection) for item in page]
    return {key_of(item): int(item["metadata"]["resourceVersion"]) for item in items}
