"""What a program has declared on its manager. A run builds its own objects from these."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from math import inf
from typing import Any, Literal, Self, TypeVar

from tenure.errors import TenureError
from tenure.kube.discovery import split_resource
from tenure.kube.resources import Object
from tenure.runtime.spec.needs import Need
from tenure.runtime.spec.timetable import Timetable
from tenure.runtime.types.convert import check_type
from tenure.runtime.types.custom import Definition, merged

T = TypeVar("T")
Keys = Callable[[Object], Iterable[str]]
When = Literal["generation"] | Callable[[T, T], object] | None
# A user's function in the one form that the runtime calls: with a `Call`, and then its arguments.
Function = Callable[..., Awaitable[Any]]


@dataclass(frozen=True, eq=False)
class CacheSpec:
    """Which objects to keep in memory, and in what form they are read."""

    # As `PLURAL[.GROUP][/VERSION]`.
    resource: str
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    indexes: Mapping[str, Keys] = field(default_factory=dict)
    type: Any = None
    optional: bool = False
    # The resource of an owner, for only the objects that have such an owner.
    owned_by: str = ""

    def __post_init__(self) -> None:
        split_resource(self.resource)
        check_type(self.type or Any)


@dataclass(frozen=True, eq=False)
class ControllerSpec:
    """A reconciler, and the changes that call for it."""

    name: str
    primary: CacheSpec
    reconcile: Function
    finalizer: str = ""
    clean_up: Function | None = None
    owns: tuple[CacheSpec, ...] = ()
    watches: tuple[tuple[CacheSpec, Keys], ...] = ()
    workers: int = 8
    stuck_after: float = inf
    timeout: float = inf
    resync: float = inf
    when: When[Any] = None
    skip_own_status: bool = False

    @property
    def caches(self) -> list[CacheSpec]:
        return [self.primary, *self.owns, *(cache for cache, _ in self.watches)]


@dataclass(frozen=True, eq=False)
class ScheduleSpec:
    """A function with its timetable: one for the manager, or one for each object of `each`."""

    name: str
    function: Function
    # Given the object, or None for the manager. It returns None for an object that has no slots.
    timetable: Callable[[Any], Timetable | None]
    each: CacheSpec | None
    catch_up: float
    timeout: float
    workers: int
    stuck_after: float
    retry: bool


@dataclass(frozen=True)
class Admission:
    """A function that validates or mutates the objects that `cache` describes."""

    name: str
    mutates: bool
    cache: CacheSpec
    # Whether the API server checks objects against a schema that was made from the cache's type.
    has_schema: bool
    operations: tuple[str, ...]
    function: Function
    failure_policy: str = "Fail"

    @property
    def path(self) -> str:
        return f"/{'mutate' if self.mutates else 'validate'}/{self.name}"


@dataclass(frozen=True)
class Conversion:
    """A function that turns one version of a custom resource into another."""

    source: Definition
    target: Definition
    function: Function


@dataclass(frozen=True)
class Declarations:
    """The lock, controllers, caches and hooks of one manager, each in the order of declaration."""

    lock: str
    # The namespaces to watch. Empty for all of them.
    namespaces: tuple[str, ...] = ()
    shards: int = 1
    controllers: tuple[ControllerSpec, ...] = ()
    # The caches that `manager.cache` made, which any reconciler may read.
    shared_caches: tuple[CacheSpec, ...] = ()
    lifespans: tuple[Callable[..., Any], ...] = ()
    leader_tasks: tuple[Function, ...] = ()
    definitions: tuple[Definition, ...] = ()
    schedules: tuple[ScheduleSpec, ...] = ()
    admissions: tuple[Admission, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    needs: tuple[Need, ...] = ()
    included: tuple[Object, ...] = ()

    def adding(self, kind: str, *items: object) -> Self:
        """Return these declarations with `items` at the end of the field `kind`."""
        added = replace(self, **{kind: (*getattr(self, kind), *items)})  # type: ignore[arg-type]
        names = [name for name, _ in added.primaries]
        if twice := [name for name in names if names.count(name) > 1]:
            raise TenureError(f"two controllers are called {twice[0]}; give one a name=")
        return added

    @property
    def primaries(self) -> list[tuple[str, CacheSpec]]:
        """The name and the objects of each controller. A schedule for each object is one too."""
        scheduled = [(each.name, each.each) for each in self.schedules if each.each]
        return [(each.name, each.primary) for each in self.controllers] + scheduled

    @property
    def caches(self) -> list[CacheSpec]:
        """The shared caches, and those that the controllers have made for themselves."""
        named = (cache for controller in self.controllers for cache in controller.caches)
        return list(dict.fromkeys([*self.shared_caches, *named, *dict(self.primaries).values()]))

    @property
    def versions(self) -> dict[str, list[Definition]]:
        """By the name of each CRD, its versions."""
        found: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            found.setdefault(definition.resource.name, []).append(definition)
        return found

    @property
    def converted(self) -> list[str]:
        return list(dict.fromkeys(each.source.resource.name for each in self.conversions))

    @property
    def has_webhooks(self) -> bool:
        return bool(self.admissions or self.conversions)

    def definition_of(self, cache: CacheSpec) -> Definition | None:
        return next((each for each in self.definitions if each.type is cache.type), None)

    def route(self, kind: str, start: str, end: str) -> list[Conversion]:
        """Return the fewest conversions that lead from one apiVersion of `kind` to another."""
        routes: dict[str, list[Conversion]] = {start: []}
        frontier = [start]
        for version in frontier:
            for each in self.conversions:
                source, target = each.source.resource, each.target.resource.api_version
                if (source.kind, source.api_version) == (kind, version) and target not in routes:
                    routes[target] = [*routes[version], each]
                    frontier.append(target)
        if end not in routes:
            raise TenureError(
                f"nothing converts a {kind} from {start} to {end}; add a @manager.convert"
            )
        return routes[end]

    def check(self) -> None:
        """Refuse what could not be judged until everything had been declared."""
        for name, versions in self.versions.items():
            merged(versions)
            for source, target in permutations(versions, 2):
                # Without a conversion, the API server drops the fields that a version lacks.
                if name in self.converted or source.version["schema"] != target.version["schema"]:
                    start, end = source.resource.api_version, target.resource.api_version
                    self.route(source.resource.kind, start, end)


def name_of(function: object) -> str:
    # A `functools.partial` has no name, but the function that it wraps does.
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def stored_name(function: object, given: str | None, taken: list[str]) -> str:
    """Return the name under which the cluster knows a schedule or a webhook."""
    name = given or name_of(function).strip("_").replace("_", "-").lower()
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise TenureError(f"{name!r} cannot be stored; give a name= of a-z, 0-9 and '-'")
    if name in taken:
        raise TenureError(f"two functions are called {name}; give one a name=")
    return name
