"""`tenure.Manager`: where controllers are declared."""

import argparse
import asyncio
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, overload

from tenure.commandline import Parser, exit_status
from tenure.durations import Duration, seconds
from tenure.election.flags import add_election_flags
from tenure.election.settings import check_namespace, split_lock
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.runtime.cache import Cache, Keys
from tenure.runtime.controller import Controller, Reconciler
from tenure.runtime.runner import Declarations, run_manager

T = TypeVar("T")
R = TypeVar("R", bound=Reconciler)


class Manager:
    """Runs on every replica. All keep their caches in sync, and only the leader reconciles.

    `lock` is `NAMESPACE/NAME`, or a bare name in the replica's own namespace. With a `namespace`,
    only that one is followed.
    """

    def __init__(self, lock: str, *, namespace: str | None = None) -> None:
        split_lock(lock)
        self._namespace = namespace and check_namespace(namespace)
        self._plan = Declarations(lock)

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
        self._plan.caches.append(cache)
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
                if not inspect.iscoroutinefunction(function):
                    raise TenureError(f"{function!r} must be an async def, so it can be cancelled")
            if any(controller.name == label for controller in self._plan.controllers):
                raise TenureError(f"two controllers are called {label}; give one a name=")
            owned = [self._cache_of(each, metadata_only=True) for each in owns]
            watched = [(self._cache_of(each), keys) for each, keys in (watches or {}).items()]
            self._plan.controllers.append(
                Controller(label, primary, reconcile, finalizer, owned, watched, workers, limit)
            )
            return reconcile

        return register

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Read the flags of `tenure manager`, run until a signal, and exit."""
        parser = Parser(description="Run this program's controllers while this replica leads.")
        add_election_flags(parser)
        sys.exit(exit_status(lambda: self._execute(parser.parse_args(argv))))

    def _execute(self, args: argparse.Namespace) -> int:
        return asyncio.run(run_manager(self._plan, args))

    def _cache_of(self, resource: str | Cache[Any], **options: Any) -> Cache[Any]:
        return (
            Cache(resource, self._namespace, **options) if isinstance(resource, str) else resource
        )
