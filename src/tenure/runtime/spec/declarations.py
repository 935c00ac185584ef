"""What a program has declared on its manager."""

import re
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.runtime.cache.store import Cache
from tenure.runtime.controller.controller import Controller
from tenure.runtime.replica.hooks import LeaderTask, Lifespan, name_of
from tenure.runtime.schedules.running import Schedule
from tenure.runtime.spec.needs import Need
from tenure.runtime.types.custom import Definition, merged
from tenure.runtime.webhooks.reviews import Admission, Conversion, route


@dataclass
class Declarations:
    """The lock, controllers, caches and hooks of one manager, each in the order of declaration."""

    lock: str
    # The namespaces to watch. Empty for all of them.
    namespaces: list[str] = field(default_factory=list)
    shards: int = 1
    controllers: list[Controller] = field(default_factory=list)
    # The caches that `manager.cache` made, which any reconciler may read.
    shared_caches: list[Cache[Any]] = field(default_factory=list)
    lifespans: list[Lifespan] = field(default_factory=list)
    leader_tasks: list[LeaderTask] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    admissions: list[Admission] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)
    included: list[Object] = field(default_factory=list)

    @property
    def caches(self) -> list[Cache[Any]]:
        """The shared caches, and those that the controllers have made for themselves."""
        named = (cache for controller in self.controllers for cache in controller.caches)
        return list(dict.fromkeys([*self.shared_caches, *named]))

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

    def definition_of(self, resource: object) -> Definition | None:
        shape = resource._shape if isinstance(resource, Cache) else None
        return next((each for each in self.definitions if each.shape is shape), None)

    def add_controller(self, controller: Controller) -> None:
        if any(each.name == controller.name for each in self.controllers):
            raise TenureError(f"two controllers are called {controller.name}; give one a name=")
        self.controllers.append(controller)

    def check(self) -> None:
        """Refuse what could not be judged until everything had been declared."""
        for name, versions in self.versions.items():
            merged(versions)
            for source, target in permutations(versions, 2):
                # Without a conversion, the API server drops the fields that a version lacks.
                if name in self.converted or source.version["schema"] != target.version["schema"]:
                    start, end = source.resource.api_version, target.resource.api_version
                    route(self.conversions, source.resource.kind, start, end)

    def reset(self) -> None:
        """Forget what a run has left behind, so that another event loop can start the next run."""
        for cache in self.caches:
            cache._reset()
        for controller in self.controllers:
            controller.reset()
        for schedule in self.schedules:
            schedule.reset()


def stored_name(function: object, given: str | None, taken: list[str]) -> str:
    """Return the name under which the cluster knows a schedule or a webhook."""
    name = given or name_of(function).strip("_").replace("_", "-").lower()
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise TenureError(f"{name!r} cannot be stored; give a name= of a-z, 0-9 and '-'")
    if name in taken:
        raise TenureError(f"two functions are called {name}; give one a name=")
    return name
