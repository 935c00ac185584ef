"""The half of `tenure.Manager` on which a program declares what it watches and does."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.runtime.cache.store import Cache, Keys
from tenure.runtime.context.context import Context
from tenure.runtime.context.threaded import SyncContext, as_async
from tenure.runtime.controller.controller import Controller
from tenure.runtime.controller.filters import When
from tenure.runtime.replica.hooks import LeaderTask, Lifespan, name_of
from tenure.runtime.schedules.running import Schedule
from tenure.runtime.spec.declarations import Declarations, stored_name
from tenure.runtime.spec.timetable import Timetable, time_zone
from tenure.runtime.types import custom
from tenure.runtime.types.custom import CustomResource

if TYPE_CHECKING:
    import typing_extensions

    # Where nothing says otherwise, an object is a mapping, and a custom resource has no status.
    T = typing_extensions.TypeVar("T", default=Object)
    Status = typing_extensions.TypeVar("Status", default=None)
else:
    T, Status = TypeVar("T"), TypeVar("Status")
Spec = TypeVar("Spec")
L = TypeVar("L", bound=Lifespan)
W = TypeVar("W", bound=LeaderTask)
Job = TypeVar("Job", bound=LeaderTask | Callable[[SyncContext], None])
AsyncReconciler = Callable[[T, Context], Awaitable[None]]
SyncReconciler = Callable[[T, SyncContext], None]


class Registers(Protocol[T]):
    """A decorator for a function of an object of the type `T` and a context."""

    @overload
    def __call__(self, function: AsyncReconciler[T], /) -> AsyncReconciler[T]: ...

    @overload
    def __call__(self, function: SyncReconciler[T], /) -> SyncReconciler[T]: ...


class Declaring:
    """The methods of `Manager` that declare resources, controllers, schedules and hooks."""

    _declarations: Declarations

    def cache(
        self,
        resource: str,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
        type: type[T] | None = None,
    ) -> Cache[T]:
        """Keep `PLURAL[.GROUP][/VERSION]` in memory. Reconcilers start once it is in sync.

        If the cache fails, the controllers that name it or read it wait, and the others go on.

        `labels` and `fields` are selectors. Each index maps a plain object to the values that it
        is filed under. With a `type`, which is a msgspec struct, a pydantic model or a dataclass,
        reads return that.
        """
        cache = Cache(resource, labels, fields, metadata_only, indexes, type)
        self._declarations.shared_caches.append(cache)
        return cache

    def crd(
        self,
        kind: str,
        api_version: str,
        *,
        spec: type[Spec],
        status: type[Status] | None = None,
        plural: str | None = None,
        short_names: Sequence[str] = (),
        namespaced: bool = True,
        columns: Mapping[str, str] | None = None,
        rules: Mapping[str, str] | None = None,
        scale: Sequence[str] | None = None,
        storage: bool = True,
        indexes: Mapping[str, Keys] | None = None,
    ) -> Cache[CustomResource[Spec, Status]]:
        """Declare a custom resource by its types, and return the cache of its objects.

        `columns` maps headings to JSONPaths, and `rules` maps CEL expressions about the object to
        the messages for when they are false. `scale` has the paths of the wanted and the present
        replicas. Declare a further version of the kind with `storage=False`.
        """
        resource = custom.new_resource(kind, api_version, plural, namespaced=namespaced)
        definition = custom.define(
            resource,
            spec,
            status,
            short_names=short_names,
            columns=columns or {},
            rules=rules or {},
            scale=scale,
            storage=storage,
        )
        for other in self._declarations.versions.get(resource.name, ()):
            if other.name == definition.name or other.resource.namespaced != namespaced:
                raise TenureError(
                    f"{other.name} is declared already; give another version, of the same scope"
                )
        self._declarations.definitions.append(definition)
        cache = Cache(definition.name, indexes=indexes, shape=definition.shape)
        # Another version is watched only if a controller names it, since that costs conversions.
        self._declarations.shared_caches += [cache] * storage
        return cache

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
        primary = cache_of(resource, shape=type)
        if skip_own_status is None:
            skip_own_status = bool(self._declarations.definition_of(primary))

        def register(reconcile: Any) -> Any:
            controller = Controller(
                name or primary._name.partition("/")[0].partition(".")[0],
                primary,
                _of_object(reconcile),
                (finalizer[0], _of_object(finalizer[1])) if finalizer else None,
                [cache_of(each, metadata_only=True) for each in owns],
                [(cache_of(each), keys) for each, keys in (watches or {}).items()],
                workers,
                *limits,
                when=when,
                skip_own_status=skip_own_status,
            )
            self._declarations.add_controller(controller)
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
        name: str | None = None,
        workers: int = 8,
    ) -> Any:
        """Decorate `job(ctx)`, or with `each`, `job(obj, ctx)`, to run at the times of `cron`.

        Each slot is claimed in the cluster first, so it never runs twice, even if it fails or its
        replica dies. Slots that were missed within `catch_up` are run late, as is the latest one.
        With `each`, `cron` may be a function of the object, which returns None for no schedule.
        """
        if callable(cron) and not each:
            raise TenureError('give the times, as in @manager.schedule("0 3 * * *")')
        time_zone(timezone)
        fixed = None if callable(cron) else Timetable.parse(cron, timezone)
        patience, limit = seconds(catch_up, "catch_up", 24 * 366), _limit(timeout, "timeout")
        cache = cache_of(each) if each else None

        def timetable(obj: object) -> Timetable | None:
            text = cron(obj) if callable(cron) else None
            return Timetable.parse(text, timezone) if text else fixed

        def register(job: Any) -> Any:
            declared = self._declarations
            label = stored_name(job, name, [other.name for other in declared.schedules])
            function = _of_object(job) if cache else checked(job, "ctx")
            schedule = Schedule(label, function, timetable, cache, patience, limit)
            if cache:
                run = Controller(label, cache, schedule.reconcile, None, [], [], workers, limit)
                declared.add_controller(run)
            declared.schedules.append(schedule)
            return job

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
        if not inspect.iscoroutinefunction(function):
            raise TenureError(f"{function!r} must be an async def, so it can be cancelled")
        self._declarations.leader_tasks.append(function)
        return cast(W, function)


def cache_of(resource: str | Cache[Any], **options: Any) -> Cache[Any]:
    if not isinstance(resource, str | Cache):
        raise TenureError(
            f"{name_of(resource)} is not a resource; give a name such as secrets, or what "
            "manager.crd or manager.cache returned"
        )
    return Cache(resource, **options) if isinstance(resource, str) else resource


def accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    return True


def checked(function: Callable[..., Any], *parameters: str) -> Callable[..., Awaitable[Any]]:
    """Return `function` in a form to await, once it is known to take these parameters."""
    awaitable = as_async(function)
    if not accepts(function, len(parameters)):
        raise TenureError(f"{name_of(function)} must take ({', '.join(parameters)})")
    return awaitable


def _of_object(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    return checked(function, "obj", "ctx")


def _limit(value: Duration | None, name: str) -> float:
    if value is None:
        return inf
    if not (limit := seconds(value, name, inf)):
        raise TenureError(f"give {name} as a positive duration, such as 2m")
    return limit
