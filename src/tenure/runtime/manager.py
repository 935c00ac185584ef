"""`tenure.Manager`: what a program declares its work on, and runs."""

import argparse
import inspect
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import inf
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol, TypeVar, cast, overload

from tenure.commandline import Parser, exit_status
from tenure.durations import Duration, seconds
from tenure.election.core.layout import check_shards
from tenure.election.settings import check_namespace, check_namespaces, split_lock
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.kube.selectors import label_selector
from tenure.runtime.cache.handle import Cache, spec_of
from tenure.runtime.client.access import Taps
from tenure.runtime.context.context import Context
from tenure.runtime.context.functions import accepts, checked
from tenure.runtime.context.threaded import SyncContext
from tenure.runtime.program import command
from tenure.runtime.replica.replica import Replica
from tenure.runtime.spec.declarations import (
    Admission,
    CacheSpec,
    ControllerSpec,
    Conversion,
    Declarations,
    Keys,
    ScheduleSpec,
    When,
    name_of,
    stored_name,
)
from tenure.runtime.spec.needs import Need
from tenure.runtime.spec.options import Options
from tenure.runtime.spec.timetable import Timetable, time_zone
from tenure.runtime.types import custom
from tenure.runtime.types.convert import key_of, to_plain
from tenure.runtime.types.custom import CustomResource
from tenure.runtime.webhooks.configurations import check_operations

if TYPE_CHECKING:
    import typing_extensions

    # Where nothing says otherwise, an object is a mapping, and a custom resource has no status.
    T = typing_extensions.TypeVar("T", default=Object)
    Status = typing_extensions.TypeVar("Status", default=None)
else:
    T, Status = TypeVar("T"), TypeVar("Status")
Spec = TypeVar("Spec")
R = TypeVar("R")
Lifespan = TypeVar("Lifespan", bound=Callable[[Context], AsyncIterator[None]])
Task = TypeVar("Task", bound=Callable[[Context], Awaitable[None]])
Job = TypeVar("Job", bound=Callable[[Context], Awaitable[None]] | Callable[[SyncContext], None])
AsyncReconciler = Callable[[T, Context], Awaitable[None]]
SyncReconciler = Callable[[T, SyncContext], None]
USUAL = ("CREATE", "UPDATE")


class Registers(Protocol[T]):
    """A decorator for a function of an object of the type `T` and a context."""

    @overload
    def __call__(self, function: AsyncReconciler[T], /) -> AsyncReconciler[T]: ...

    @overload
    def __call__(self, function: SyncReconciler[T], /) -> SyncReconciler[T]: ...


class Admits(Protocol[T]):
    """A decorator for a function of a new object, the old one or None, and optionally a context."""

    @overload
    def __call__(self, function: Callable[[T, T | None], R], /) -> Callable[[T, T | None], R]: ...

    @overload
    def __call__(
        self, function: Callable[[T, T | None, Any], R], /
    ) -> Callable[[T, T | None, Any], R]: ...


class Manager:
    """A set of controllers, caches and hooks, which runs on every replica under one lock.

    Every replica keeps its caches in sync, and only the leader reconciles. `lock` is
    `NAMESPACE/NAME`, or a bare name in the replica's own namespace. With a `namespace`, or a list
    of them, the caches hold only the objects there. With `shards`, every replica reconciles: the
    objects fall into that many buckets, which the replicas share out among themselves.

    ```python
    manager = tenure.Manager("greeter")


    @manager.controller("configmaps")
    async def reconcile(obj, ctx):
        ctx.log.info("hello")


    manager.main()
    ```
    """

    def __init__(
        self, lock: str, *, namespace: str | Iterable[str] | None = None, shards: int = 1
    ) -> None:
        split_lock(lock)
        watched = [] if namespace in (None, "") else check_namespaces(namespace or [])
        self.declarations = Declarations(lock, tuple(watched), check_shards(shards))
        # The values of the flags that `flag` has added.
        self.flags = argparse.Namespace()
        # The run that is in progress.
        self.replica: Replica | None = None

    def cache(
        self,
        resource: str,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
        type: type[T] | None = None,
        optional: bool = False,
    ) -> Cache[T]:
        """Keep `PLURAL[.GROUP][/VERSION]` in memory. Reconcilers start once it is in sync.

        If the cache fails, the controllers that name it or read it wait, and the others go on.

        `labels` and `fields` are selectors. Each index maps a plain object to the values that it
        is filed under. With a `type`, which is a msgspec struct, a pydantic model or a dataclass,
        reads return that. An `optional` cache is empty for as long as its CRD is not installed.

        ```python
        pods = manager.cache("pods", labels="app=db", indexes={"node": nodes_of})
        pods.list("node", "worker-1")  # in a reconciler
        ```
        """
        spec = CacheSpec(
            resource, labels, fields, metadata_only, dict(indexes or {}), type, optional
        )
        self._declare("shared_caches", spec)
        return self._handle(spec)

    def crd(
        self,
        kind: str,
        api_version: str,
        *,
        spec: type[Spec],
        status: type[Status] | None = None,
        plural: str | None = None,
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        annotations: Mapping[str, str] | None = None,
        namespaced: bool = True,
        columns: Mapping[str, str] | None = None,
        wide_columns: Mapping[str, str] | None = None,
        rules: Mapping[str, str] | None = None,
        scale: Sequence[str] | None = None,
        storage: bool = True,
        indexes: Mapping[str, Keys] | None = None,
    ) -> Cache[CustomResource[Spec, Status]]:
        """Declare a custom resource by its types, and return the cache of its objects.

        `columns` maps headings to JSONPaths, as `wide_columns` does for `kubectl get -o wide`.
        `rules` maps CEL expressions about the object to the messages for when they are false.
        `scale` has the paths of the wanted and the present replicas. Declare a further version of
        the kind with `storage=False`.

        ```python
        databases = manager.crd("Database", "example.com/v1", spec=Spec, status=Status)
        ```
        """
        resource = custom.new_resource(kind, api_version, plural, namespaced=namespaced)
        definition = custom.define(
            resource,
            spec,
            status,
            short_names=short_names,
            categories=categories,
            annotations=annotations or {},
            columns=columns or {},
            wide_columns=wide_columns or {},
            rules=rules or {},
            scale=scale,
            storage=storage,
        )
        for other in self.declarations.versions.get(resource.name, ()):
            if other.name == definition.name or other.resource.namespaced != namespaced:
                raise TenureError(
                    f"{other.name} is declared already; give another version, of the same scope"
                )
        self._declare("definitions", definition)
        cache = CacheSpec(definition.name, indexes=dict(indexes or {}), type=definition.type)
        # Another version is watched only if a controller names it, since that costs conversions.
        self._declare("shared_caches", *[cache] * storage)
        return self._handle(cache)

    def controller(
        self,
        resource: str | Cache[T],
        *,
        owns: Iterable[str | Cache[Any]] = (),
        watches: Mapping[Any, Keys] | None = None,
        finalizer: tuple[str, AsyncReconciler[T] | SyncReconciler[T]] | None = None,
        workers: int = 8,
        name: str | None = None,
        type: type[T] | None = None,
        stuck_after: Duration = "2m",
        when: When[T] = None,
        skip_own_status: bool | None = None,
        timeout: Duration | None = None,
        resync: Duration | None = None,
    ) -> Registers[T]:
        """Decorate `reconcile(obj, ctx)`, to be called whenever an object changes.

        It is also called when something that the object `owns` changes, and when one of `watches`
        maps a changed object to its `namespace/name`. `finalizer` is a name and a function like
        the reconciler: the name is added before the first reconcile, and removed once the function
        has returned after a deletion. Wherever a resource is named, a `cache` will do too.

        `when` filters updates: `"generation"`, or a function of the old and the new object. With
        `skip_own_status`, which is the default for a `crd`, the reconciler's own write of the
        status does not bring it back. A plain `def` runs in a thread.

        ```python
        @manager.controller(databases, owns=["secrets"], finalizer=("example.com/db", drop))
        async def reconcile(db, ctx):
            await ctx.kube.apply(secret_for(db), owner=db)
        ```
        """
        if isinstance(owns, str) or workers < 1:
            raise TenureError("give owns as a list of resources, and at least one worker")
        if finalizer and (len(finalizer) != 2 or not finalizer[0]):
            raise TenureError('give finalizer as a name and a function: ("example.com/db", drop)')
        if watches and not isinstance(watches, Mapping):
            raise TenureError("give watches as a mapping from each resource to a function")
        if type and not isinstance(resource, str):
            raise TenureError("give the type to manager.cache(), which this controller reads")
        if inspect.iscoroutinefunction(when) or not (
            callable(when) or when in (None, "generation")
        ):
            raise TenureError('give when as "generation", or as a plain function of (old, new)')
        limits = (
            _limit(stuck_after, "stuck_after"),
            _limit(timeout, "timeout"),
            _limit(resync, "resync"),
        )
        primary = spec_of(resource, type=type)
        if skip_own_status is None:
            skip_own_status = bool(self.declarations.definition_of(primary))

        def register(reconcile: Any) -> Any:
            controller = ControllerSpec(
                name or primary.resource.partition("/")[0].partition(".")[0],
                primary,
                checked(reconcile, "obj", "ctx"),
                finalizer[0] if finalizer else "",
                checked(finalizer[1], "obj", "ctx") if finalizer else None,
                tuple(spec_of(each, owned_by=primary.resource) for each in owns),
                tuple((spec_of(each), keys) for each, keys in (watches or {}).items()),
                workers,
                *limits,
                when=when,
                skip_own_status=skip_own_status,
            )
            self._declare("controllers", controller)
            return reconcile

        return register

    @overload
    def schedule(
        self,
        cron: str,
        *,
        timezone: str = ...,
        timeout: Duration | None = ...,
        catch_up: Duration = ...,
        retry: bool = ...,
        stuck_after: Duration | None = ...,
        name: str | None = ...,
    ) -> Callable[[Job], Job]: ...

    @overload
    def schedule(
        self,
        cron: str | Callable[[T], str | None],
        *,
        each: str | Cache[T],
        timezone: str = ...,
        timeout: Duration | None = ...,
        catch_up: Duration = ...,
        retry: bool = ...,
        stuck_after: Duration | None = ...,
        name: str | None = ...,
        workers: int = ...,
    ) -> Registers[T]: ...

    def schedule(
        self,
        cron: str | Callable[[Any], str | None],
        *,
        each: str | Cache[Any] | None = None,
        timezone: str = "UTC",
        timeout: Duration | None = None,
        catch_up: Duration = "1h",
        retry: bool = False,
        stuck_after: Duration | None = None,
        name: str | None = None,
        workers: int = 8,
    ) -> Any:
        """Decorate `job(ctx)`, or with `each`, `job(obj, ctx)`, to run at the times of `cron`.

        Each slot is claimed in the cluster first, so it never runs twice, even if it fails or its
        replica dies. Slots that were missed within `catch_up` are run late, as is the latest one.
        With `retry`, for a job that is safe to repeat, a failed or interrupted slot runs again.
        With `each`, `cron` may be a function of the object, which returns None for no schedule.

        ```python
        @manager.schedule("0 3 * * *", each=databases, timezone="Europe/Berlin")
        async def backup(db, ctx):
            await cloud.snapshot(db.metadata.uid, name=ctx.slot.isoformat())
        ```
        """
        if callable(cron) and not each:
            raise TenureError('give the times, as in @manager.schedule("0 3 * * *")')
        time_zone(timezone)
        fixed = None if callable(cron) else Timetable.parse(cron, timezone)
        patience, limit = seconds(catch_up, "catch_up", 24 * 366), _limit(timeout, "timeout")
        overdue = _limit((timeout or "2m") if stuck_after is None else stuck_after, "stuck_after")
        if workers < 1:
            raise TenureError("give the schedule at least one worker")
        cache = spec_of(each) if each else None

        def timetable(obj: object) -> Timetable | None:
            text = cron(obj) if callable(cron) else None
            return Timetable.parse(text, timezone) if text else fixed

        def register(job: Any) -> Any:
            label = stored_name(job, name, [other.name for other in self.declarations.schedules])
            function = checked(job, "obj", "ctx") if cache else checked(job, "ctx")
            schedule = ScheduleSpec(
                label, function, timetable, cache, patience, limit, workers, overdue, retry
            )
            self._declare("schedules", schedule)
            return job

        return register

    def lifespan(self, function: Lifespan) -> Lifespan:
        """Decorate `async def lifespan(ctx)`, a generator that yields once, on every replica.

        The code before the yield runs before the caches fill, and may raise `TenureError` to refuse
        to start. The code after the yield runs once the work has stopped and the lock is released.
        A lifespan has no term, so its `ctx.kube` only reads.

        ```python
        @manager.lifespan
        async def connect(ctx):
            async with cloud.session():
                yield
        ```
        """
        if not inspect.isasyncgenfunction(function):
            raise TenureError(f"the lifespan {name_of(function)} must be an async def with a yield")
        self._declare("lifespans", function)
        return cast(Lifespan, function)

    def while_leading(self, function: Task) -> Task:
        """Decorate `async def task(ctx)`, to be started in each term and cancelled with the term.

        The task runs up to its first await before the term's first reconcile, and is cancelled only
        after the last reconcile has ended, so it can own state that lasts for one term. The lock is
        released after the task and its threads have ended. A task that fails is logged and
        restarted with backoff. A task that returns is not run again until the next term.

        ```python
        @manager.while_leading
        async def sweep(ctx):
            while True:
                await cloud.delete_expired_backups()
                await ctx.term.sleep(3600)
        ```
        """
        if not inspect.iscoroutinefunction(function):
            raise TenureError(f"{function!r} must be an async def, so it can be cancelled")
        self._declare("leader_tasks", checked(function, "ctx"))
        return cast(Task, function)

    def validate(
        self,
        resource: str | Cache[T],
        *,
        operations: Sequence[str] = USUAL,
        failure_policy: Literal["Fail", "Ignore"] = "Fail",
        name: str | None = None,
    ) -> Admits[T]:
        """Decorate `check(obj, old)`, which refuses a request by raising `PermanentError`.

        `old` is None for a creation, and `obj` for a deletion. A third parameter gets a `ctx` that
        can read. A rule that CEL can express is better given to `crd`, which needs no replica.

        ```python
        @manager.validate(databases)
        async def check(db, old):
            if old and db.spec.size < old.spec.size:
                raise tenure.PermanentError("a database cannot shrink")
        ```
        """
        return self._admission(resource, operations, failure_policy, name, mutates=False)

    def mutate(
        self,
        resource: str | Cache[T],
        *,
        operations: Sequence[str] = USUAL,
        failure_policy: Literal["Fail", "Ignore"] = "Fail",
        name: str | None = None,
    ) -> Admits[T]:
        """Decorate a function like that of `validate`, which edits `obj` in place.

        ```python
        @manager.mutate("pods", operations=["CREATE"])
        async def label(pod, old):
            pod["metadata"].setdefault("labels", {})["example.com/seen"] = "true"
        ```
        """
        return self._admission(resource, operations, failure_policy, name, mutates=True)

    def convert(
        self, source: Cache[T], target: Cache[Any]
    ) -> Callable[[Callable[[T], R]], Callable[[T], R]]:
        """Decorate `convert(obj)`, which takes one version of a `crd` and returns another's spec.

        It may instead return a mapping with `spec`, and a `status` or `metadata` that differ too.

        ```python
        @manager.convert(v1, v2)
        def up(disk):
            return InMegabytes(mb=disk.spec.gb * 1000)
        ```
        """
        start, end = (self.declarations.definition_of(spec_of(c)) for c in (source, target))
        if not (start and end) or start is end or start.resource.name != end.resource.name:
            raise TenureError("give convert two versions of one kind, as manager.crd returned them")

        def register(function: Callable[[T], R]) -> Callable[[T], R]:
            self._declare("conversions", Conversion(start, end, checked(function, "obj")))
            return function

        return register

    def _admission(
        self,
        resource: str | Cache[T],
        operations: Sequence[str],
        policy: str,
        name: str | None,
        mutates: bool,
    ) -> Admits[T]:
        cache, chosen = spec_of(resource), check_operations(operations)
        label_selector(cache.labels)
        if policy not in ("Fail", "Ignore"):
            raise TenureError(f"failure_policy cannot be {policy!r}; give Fail or Ignore")

        def register(function: Any) -> Any:
            taken = [each.name for each in self.declarations.admissions if each.mutates == mutates]
            label, typed = (
                stored_name(function, name, taken),
                self.declarations.definition_of(cache),
            )
            call = checked(function, "obj", "old", *["ctx"] * (not accepts(function, 2)))
            self._declare(
                "admissions", Admission(label, mutates, cache, bool(typed), chosen, call, policy)
            )
            return function

        return register

    def needs(
        self,
        resource: str | Cache[Any],
        *verbs: str,
        names: Sequence[str] = (),
        namespace: str | None = None,
    ) -> None:
        """Have the manifests grant `verbs` on `PLURAL[.GROUP][/SUBRESOURCE]`, or on its `names`.

        They are granted wherever the manager watches, or in `namespace`, which is `*` for all.

        ```python
        manager.needs("configmaps", "get", "patch", names=["settings"])
        ```
        """
        if namespace not in (None, "*"):
            check_namespace(str(namespace))
        name = resource if isinstance(resource, str) else spec_of(resource).resource
        if not all(isinstance(each, str) for each in verbs):
            raise TenureError(f'give each verb as a string: manager.needs("{name}", "get", "list")')
        listed = [names] if isinstance(names, str) else names
        self._declare("needs", Need.parse(name, " ".join(verbs), listed, namespace))

    def include(self, *objects: object) -> None:
        """Have the manifests hold these objects too, such as a CRD that was written by hand."""
        for plain in map(to_plain, objects):
            if not isinstance(plain, dict) or not {"apiVersion", "kind", "metadata"} <= set(plain):
                raise TenureError("give include whole objects, with apiVersion, kind and metadata")
            self._declare("included", plain)

    def flag(self, *names: str, **options: Any) -> None:
        """Add a flag to `main`, as argparse's `add_argument` does. Its value is in `flags`."""
        if not names or not all(name.startswith("-") for name in names):
            raise TenureError("give the flag's name with its dashes, as in --region")
        if set(names) & command.MANIFESTS_FLAGS:
            raise TenureError(f"manifests has a flag {names[-1]} already; choose another name")
        try:
            action = self._parser.add_argument(*names, **options)
        except argparse.ArgumentError as error:
            raise TenureError(f"{error}; choose another name") from None
        setattr(self.flags, action.dest, action.default)

    def enqueue(self, obj: object, *, controller: str | None = None) -> bool:
        """Have an object, or a `namespace/name`, reconciled soon. Any thread may call this.

        It goes to the `controller` of that name, or to each that has the object. Returns False if
        none has, or if this replica is not the one that reconciles it.
        """
        key = obj if isinstance(obj, str) else key_of(obj)
        names = [name for name, _ in self.declarations.primaries]
        if controller and controller not in names:
            raise TenureError(
                f"there is no controller {controller!r}; choose from {', '.join(names)}"
            )
        if not (replica := self.replica):
            return False
        chosen = [each for each in replica.controllers if controller in (None, each.name)]
        queued, refusals = False, []
        for each in (each for each in chosen if each.primary.informers):
            try:
                if each.takes(whole := each.complete(key)):
                    # The loop may have closed since, because this is any thread.
                    with suppress(RuntimeError):
                        replica.loop.call_soon_threadsafe(each.workers.force, whole)
                        queued = True
            except TenureError as error:
                refusals.append(error)
        if refusals and len(refusals) == len(chosen):
            raise refusals[0]
        return queued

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
        peer_listen: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        servers: Sequence[str] | None = None,
        watch_namespace: str | Sequence[str] | None = None,
        webhook_listen: str | None = None,
        webhook_cert_dir: str | os.PathLike[str] | None = None,
        shards: int | None = None,
    ) -> None:
        """Run in the caller's event loop until cancelled. The options are the flags of `main`.

        This reads no flags, handles no signals and sets up no logging. A cancellation drains the
        reconciles for up to `grace`, releases the lock, and is then passed on. A second
        cancellation cuts the drain short. With `on_loss="exit"`, a lost term raises
        `LeadershipLost`. Work that does not stop when it is cancelled ends the process.
        """
        given: dict[str, Any] = {k: v for k, v in locals().items() if k != "self" and v is not None}
        declared = self.declarations
        given["watch_namespace"] = watch_namespace or declared.namespaces
        given.setdefault("lock", declared.lock)
        given.setdefault("shards", declared.shards)
        await run_manager(self, Options(**given))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Read the flags, run until a signal, and exit. After `manifests`, print those instead."""
        sys.exit(exit_status(partial(self._main, list(sys.argv[1:] if argv is None else argv))))

    @cached_property
    def _parser(self) -> Parser:
        return command.new_parser()

    def _main(self, argv: list[str]) -> int:
        if argv[:1] == ["manifests"]:
            return command.print_manifests(self.declarations, self._parser, argv[1:])
        args = self._parser.parse_args(argv)
        vars(self.flags).update({name: getattr(args, name, None) for name in vars(self.flags)})
        return run_from_flags(self, args)

    def _declare(self, kind: str, *items: object) -> None:
        self.declarations = self.declarations.adding(kind, *items)

    def _handle(self, spec: CacheSpec) -> Cache[Any]:
        return Cache(spec, lambda spec: run.stores.get(spec) if (run := self.replica) else None)


async def run_manager(manager: Manager, options: Options, taps: Taps | None = None) -> None:
    if manager.replica:
        raise TenureError("this manager is already running; wait until that run has ended")
    manager.replica = Replica.of(manager.declarations, options, taps or Taps())
    try:
        await manager.replica.run()
    finally:
        manager.replica = None


def run_from_flags(manager: Manager, args: argparse.Namespace) -> int:
    """Run a manager as a command. `args` has at least the flags of `add_election_flags`."""
    options = command.options_from(args, manager.declarations)
    return command.run_until_signal(partial(run_manager, manager, options), args)


def _limit(value: Duration | None, name: str) -> float:
    if value is None:
        return inf
    if not (limit := seconds(value, name, inf)):
        raise TenureError(f"give {name} as a positive duration, such as 2m")
    return limit
