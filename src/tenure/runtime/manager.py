"""`tenure.Manager`: where controllers are declared."""

import argparse
import asyncio
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeVar, cast, overload

from tenure.commandline import Parser, exit_status
from tenure.durations import Duration, seconds
from tenure.election.flags import add_election_flags
from tenure.election.settings import check_namespace, split_lock
from tenure.errors import LeadershipLost, TenureError
from tenure.kube.resources import Object
from tenure.log import log, log_to_stderr
from tenure.runtime.cache import Cache, Keys
from tenure.runtime.controller import Controller, Reconciler
from tenure.runtime.declarations import Declarations
from tenure.runtime.hooks import LeaderTask, Lifespan, name_of
from tenure.runtime.runner import run_manager

T = TypeVar("T")
R = TypeVar("R", bound=Reconciler)
L = TypeVar("L", bound=Lifespan)
W = TypeVar("W", bound=LeaderTask)


class Manager:
    """A set of controllers, caches and hooks, which runs on every replica under one lock.

    Every replica keeps its caches in sync, and only the leader reconciles. `lock` is
    `NAMESPACE/NAME`, or a bare name in the replica's own namespace. With a `namespace`, the caches
    hold only that namespace's objects.
    """

    def __init__(self, lock: str, *, namespace: str | None = None) -> None:
        split_lock(lock)
        self._namespace = namespace and check_namespace(namespace)
        self._declarations = self._plan = Declarations(lock)
        self._running = False

    @overload
    def cache(
        self,
        resource: str,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
    ) -> Cache[Object]: ...

    @overload
    def cache(
        self,
        resource: str,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
        type: type[T],
    ) -> Cache[T]: ...

    def cache(
        self,
        resource: str,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
        type: Any = None,
    ) -> Cache[Any]:
        """Keep `PLURAL[.GROUP][/VERSION]` in memory. Reconcilers start once it is in sync.

        If the cache fails, the controllers that name it or read it wait, and the others go on.

        `labels` and `fields` are selectors. Each index maps a plain object to the values that it
        is filed under. With a msgspec `type`, reads return that.
        """
        cache: Cache[Any] = Cache(
            resource, self._namespace, labels, fields, metadata_only, indexes, type
        )
        self._declarations.shared_caches.append(cache)
        return cache

    def controller(
        self,
        resource: str | Cache[Any],
        *,
        owns: Iterable[str | Cache[Any]] = (),
        watches: Mapping[Any, Keys] | None = None,
        finalizer: tuple[str, Reconciler] | None = None,
        workers: int = 8,
        name: str | None = None,
        type: type | None = None,
        stuck_after: Duration = "2m",
    ) -> Callable[[R], R]:
        """Decorate `async def reconcile(obj, ctx)`, to be called whenever an object changes.

        It is also called when something that the object `owns` changes, and when one of `watches`
        maps a changed object to its `namespace/name`. `finalizer` is a name and a function like
        the reconciler: the name is added before the first reconcile, and removed once the function
        has returned after a deletion. Wherever a resource is named, a `cache` will do too.
        A reconcile that runs for longer than `stuck_after` is named in the log, and not cancelled.
        """
        if isinstance(owns, str) or workers < 1:
            raise TenureError("give owns as a list of resources, and at least one worker")
        if finalizer and (len(finalizer) != 2 or not finalizer[0]):
            raise TenureError('give finalizer as a name and a function: ("example.com/db", drop)')
        if watches and not isinstance(watches, Mapping):
            raise TenureError("give watches as a mapping from each resource to a function")
        if type and not isinstance(resource, str):
            raise TenureError("give the type to manager.cache(), which this controller reads")
        if not (limit := seconds(stuck_after, "stuck_after")):
            raise TenureError("give stuck_after as a positive duration; 2m is the default")
        primary = self._cache_of(resource, shape=type)
        label = name or primary._name.partition("/")[0].partition(".")[0]

        def register(reconcile: R) -> R:
            for function in (reconcile, *(finalizer or ())[1:]):
                _check_async(function)
            if any(each.name == label for each in self._declarations.controllers):
                raise TenureError(f"two controllers are called {label}; give one a name=")
            owned = [self._cache_of(each, metadata_only=True) for each in owns]
            watched = [(self._cache_of(each), keys) for each, keys in (watches or {}).items()]
            self._declarations.controllers.append(
                Controller(label, primary, reconcile, finalizer, owned, watched, workers, limit)
            )
            return reconcile

        return register

    def lifespan(self, function: L) -> L:
        """Decorate `async def lifespan(ctx)`, a generator that yields once, on every replica.

        The code before the yield runs before the caches fill, and may raise `TenureError` to refuse
        to start. The code after the yield runs once the work has stopped and the lock is released.
        A lifespan has no term, so its `ctx.kube` only reads.
        """
        if not inspect.isasyncgenfunction(function):
            raise TenureError(f"the lifespan {name_of(function)} must be an async def with a yield")
        self._declarations.lifespans.append(function)
        return cast(L, function)

    def while_leading(self, function: W) -> W:
        """Decorate `async def task(ctx)`, to be started in each term and cancelled with the term.

        The task runs up to its first await before the term's first reconcile, and is cancelled only
        after the last reconcile has ended, so it can own state that lasts for one term. The lock is
        released after the task and its threads have ended. A task that fails is logged and
        restarted with backoff. A task that returns is not run again until the next term.
        """
        _check_async(function)
        self._declarations.leader_tasks.append(function)
        return function

    async def run(
        self,
        *,
        lock: str | None = None,
        lock_kind: str = "leases",
        identity: str | None = None,
        preset: str = "kubernetes",
        lease_duration: Duration | None = None,
        renew_deadline: Duration | None = None,
        retry_period: Duration | None = None,
        wait_after_create: bool = False,
        grace: Duration = "25s",
        on_loss: Literal["rejoin", "exit"] = "rejoin",
        state_dir: str | os.PathLike[str] | None = None,
        label_pod: str | None = None,
        leader_elect: bool = True,
        listen: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        servers: Sequence[str] | None = None,
    ) -> None:
        """Run in the caller's event loop until cancelled. The options are the flags of `main`.

        This reads no flags, handles no signals and sets up no logging. A cancellation drains the
        reconciles for up to `grace`, releases the lock, and is then passed on. A second
        cancellation cuts the drain short. With `on_loss="exit"`, a lost term raises
        `LeadershipLost`. Work that does not stop when it is cancelled ends the process.
        """
        # The options are checked as flags are, and `--server` is the only flag with another name.
        options = dict(locals(), server=servers)
        del options["self"], options["servers"]
        for name in ("lock", "lock_kind", "identity", "preset", "label_pod", "listen", "context"):
            if not isinstance(options[name], str | None):
                raise TenureError(f"{name} cannot be {options[name]!r}; give {name} as a string")
        if not isinstance(leader_elect, bool):
            raise TenureError(f"leader_elect cannot be {leader_elect!r}; give True or False")
        await self._run(argparse.Namespace(**options))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Read the flags of `tenure manager`, run until a signal, and exit."""
        parser = Parser(description="Run this program's controllers while this replica leads.")
        add_election_flags(parser)
        sys.exit(exit_status(lambda: run_from_flags(self, parser.parse_args(argv))))

    async def _run(self, options: argparse.Namespace) -> None:
        if self._running:
            raise TenureError("this manager is already running; wait until that run has ended")
        self._running = True
        try:
            await run_manager(self._declarations, options)
        finally:
            self._declarations.reset()
            self._running = False

    def _cache_of(self, resource: str | Cache[Any], **options: Any) -> Cache[Any]:
        return (
            Cache(resource, self._namespace, **options) if isinstance(resource, str) else resource
        )


def run_from_flags(manager: Manager, args: argparse.Namespace) -> int:
    """Run a manager as a command: log to standard error, stop on a signal, return the exit status.

    `args` comes from a parser that was given to `add_election_flags`.
    """

    async def run_until_signal() -> int:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        try:
            await manager._run(args)
        except LeadershipLost:
            log.warning("leader election lost; exiting")
            return 1
        except asyncio.CancelledError:
            if not task.cancelling():
                raise
        return 0

    log_to_stderr(args.log_format)
    return asyncio.run(run_until_signal())


def _check_async(function: object) -> None:
    if not inspect.iscoroutinefunction(function):
        raise TenureError(f"{function!r} must be an async def, so it can be cancelled")
