"""`tenure.lead`: running a block of code only while this process leads."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from types import TracebackType

from tenure.durations import Duration, seconds
from tenure.election.core.timings import choose_timings
from tenure.election.settings import (
    Settings,
    check_kind,
    default_scope,
    new_holder,
    peer_address,
    split_lock,
)
from tenure.errors import LeadershipLost, TenureError
from tenure.inprocess.guard import TermGuard
from tenure.inprocess.term import AsyncTerm, Term
from tenure.kube.config import Config, load_config
from tenure.log import flush_briefly


async def _finish(guard: TermGuard) -> None:
    """Wait for the release, and only then pass on a cancellation.

    After Ctrl-C, `asyncio.run` cancels the remaining tasks a second time. If they ended at that
    point, the process would exit with their releases unsent.
    """
    released, cancellation = asyncio.wrap_future(guard.finish()), None
    while not released.done():
        try:
            await asyncio.wait([released])
        except asyncio.CancelledError as error:
            cancellation = error
    released.result()
    if cancellation:
        raise cancellation


class Leadership:
    """What `lead` returns. Each `with` or `async with` on it waits for a term of its own."""

    def __init__(
        self,
        config: Config,
        settings: Settings,
        identity: str | None,
        hang_limit: float,
        exit_on_overrun: bool,
    ) -> None:
        self._config = config
        self._settings = settings
        self._identity = identity
        self._hang_limit = hang_limit
        self._exit_on_overrun = exit_on_overrun
        self._in_use = False

    def _new_guard(self) -> TermGuard:
        if self._in_use:
            raise RuntimeError("this lead() is already in use; call tenure.lead() again")
        settings = replace(self._settings, holder=new_holder(self._identity))
        self._guard = TermGuard(self._config, settings, exit_on_overrun=self._exit_on_overrun)
        self._in_use = True
        return self._guard

    def __enter__(self) -> Term:
        guard = self._new_guard()
        guard.start()
        try:
            term = Term(guard.term_state, guard.won.result(), guard.settings.holder)
            guard.enter()
        except BaseException:
            self._in_use = False
            guard.finish().result()
            raise
        guard.threads.processes.enter()
        return term

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        guard, self._in_use = self._guard, False
        if guard.term_state.forked:
            return
        guard.threads.processes.leave()
        guard.threads.processes.disown()
        overran = not guard.term_state.remaining() and not guard.term_state.told
        guard.finish().result()
        # A child of `multiprocessing` exits without running the hook that would write the log.
        flush_briefly()
        if overran and not kind:
            raise guard.term_state.loss()

    async def __aenter__(self) -> AsyncTerm:
        guard, over = self._new_guard(), asyncio.Event()
        task = asyncio.current_task()
        assert task
        self._task, self._cancelling = task, task.cancelling()
        # A handover cancels the body, and a loss during its clean-up cancels it again.
        self._inside, self._cancels = False, 0

        def interrupt() -> None:
            over.set()
            if self._inside and self._over is over:
                self._cancels += task.cancel()
                guard.threads.stop(guard.settings.timings.stop_allowance)

        self._over = over
        guard.attach(asyncio.get_running_loop(), interrupt, self._hang_limit)
        guard.start()
        try:
            token = await asyncio.wrap_future(guard.won)
            term = AsyncTerm(guard.term_state, token, guard.settings.holder, over)
            guard.enter()
        except BaseException:
            self._in_use = False
            await _finish(guard)
            raise
        guard.threads.enter()
        self._inside = True
        return term

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        guard, self._in_use, self._inside = self._guard, False, False
        if guard.term_state.forked:
            return
        guard.threads.leave()
        guard.threads.stop(guard.settings.timings.stop_allowance)
        self._over.set()
        overran = not guard.term_state.remaining() and not guard.term_state.told
        # As in asyncio.timeout: a cancellation that somebody else asked for too must go on.
        for _cancel in range(self._cancels):
            self._task.uncancel()
        only_ours = self._cancels and self._task.cancelling() <= self._cancelling
        await _finish(guard)
        if (overran and not kind) or (only_ours and kind is asyncio.CancelledError):
            raise guard.term_state.loss() from None
        if isinstance(error, ExceptionGroup) and not error.split(LeadershipLost)[1]:
            # A TaskGroup's children noticed first. `except LeadershipLost` must catch that too.
            raise guard.term_state.loss() from None


def lead(
    lock: str,
    *,
    lock_kind: str = "leases",
    identity: str | None = None,
    preset: str = "kubernetes",
    lease_duration: Duration | None = None,
    renew_deadline: Duration | None = None,
    retry_period: Duration | None = None,
    wait_after_create: bool = False,
    state_dir: str | os.PathLike[str] | None = None,
    peer_listen: str | None = None,
    hang_limit: Duration = 60,
    exit_on_overrun: bool = True,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    servers: Sequence[str] | None = None,
) -> Leadership:
    """Wait to lead `NAMESPACE/NAME`, run the body of the `with` or `async with`, and release.

    When the term is lost, an async body is cancelled, and a synchronous one learns of it from
    `term.check()` or `term.sleep()`. Either way the block raises `LeadershipLost`. If the body is
    still running as the lease is about to pass on, the process exits, unless `exit_on_overrun` is
    false. An event loop that stays blocked for `hang_limit` ends the term. The threads that an
    async body starts with `asyncio.to_thread` or `run_in_executor` count as part of the body, and
    so do its subprocesses, which are stopped with it.

    With `peer_listen="HOST:PORT"`, replicas exchange heartbeats, and one that vanishes is replaced
    in 2 s. A body that loses touch with its deputies then has 0.3 s to stop.

    A duration is seconds, a `timedelta` or as in Go. Raises `TenureError` for settings,
    credentials or rights that cannot work.

    ```python
    async with tenure.lead("billing/invoicer") as term:
        await send_invoices(token=term.token)
    ```
    """
    namespace, name = split_lock(lock)
    timings = choose_timings(preset, lease_duration, renew_deadline, retry_period)
    if not (limit := seconds(hang_limit, "hang limit")):
        raise TenureError("the hang limit must be positive; 60s is usual")
    config = load_config(kubeconfig, context, servers)
    settings = Settings(
        namespace or config.namespace,
        name,
        timings,
        kind=check_kind(lock_kind),
        wait_after_create=wait_after_create,
        state_dir=None if state_dir is None else os.fspath(state_dir),
        bare=not namespace,
        scope=default_scope(namespace, in_cluster=config.in_cluster),
        peer_listen=peer_address(peer_listen),
    )
    return Leadership(config, settings, identity, limit, exit_on_overrun)
