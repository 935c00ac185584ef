"""What a program has declared on its manager."""

from dataclasses import dataclass, field
from typing import Any

from tenure.runtime.cache import Cache
from tenure.runtime.controller import Controller
from tenure.runtime.hooks import LeaderTask, Lifespan


@dataclass
class Declarations:
    """The lock, controllers, caches and hooks of one manager, each in the order of declaration."""

    lock: str
    controllers: list[Controller] = field(default_factory=list)
    # The caches that `manager.cache` made, which any reconciler may read.
    shared_caches: list[Cache[Any]] = field(default_factory=list)
    lifespans: list[Lifespan] = field(default_factory=list)
    leader_tasks: list[LeaderTask] = field(default_factory=list)

    @property
    def caches(self) -> list[Cache[Any]]:
        """The shared caches, and those that the controllers have made for themselves."""
        named = (cache for controller in self.controllers for cache in controller.caches)
        return list(dict.fromkeys([*self.shared_caches, *named]))

    def reset(self) -> None:
        """Forget what a run has left behind, so that another event loop can start the next run."""
        for cache in self.caches:
            cache._reset()
        for controller in self.controllers:
            controller.reset()
