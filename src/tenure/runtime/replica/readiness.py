"""Whether a replica could do its work, and saying so in the log, the metrics and an event."""

from collections.abc import Callable

from tenure.election.settings import Settings
from tenure.log import log
from tenure.runtime.cache.store import Store
from tenure.runtime.controller import metrics
from tenure.runtime.controller.controller import Controller
from tenure.runtime.replica.phases import Ability


class Readiness:
    """Works out from the caches which controllers can run, and reports each change once."""

    def __init__(
        self, settings: Settings, controllers: list[Controller], caches: list[Store]
    ) -> None:
        self._renew_deadline = settings.timings.renew
        self._holder = settings.holder
        self._controllers = controllers
        self._caches = caches
        self._able = metrics.REPLICA_ABLE.labels(settings.name)
        # Error messages vary during one outage, so changes are judged by which caches have failed.
        self._reported: tuple[Ability, dict[Store, set[str]]] = Ability.ALL, {}
        self._unannounced = False
        self.ability = Ability.UNKNOWN
        # Why the replica is not able to run every controller. Empty if all can run.
        self.problem = "the caches have not been read yet"

    def assess(self, now: float) -> Ability:
        for cache in self._caches:
            cache.assess(now, self._renew_deadline)
        failed = [cache for cache in self._caches if cache.failure or cache.lost]
        names = {cache.spec.resource for cache in failed}
        for cache in self._caches:
            metrics.CACHE_FAILED.labels(cache.spec.resource).set(cache.spec.resource in names)
        if not all(cache.failure or cache.filled.is_set() for cache in self._caches):
            self.ability = Ability.UNKNOWN
            return self.ability
        for controller in self._controllers:
            controller.review()
        blocked = [controller.name for controller in self._controllers if not controller.able]
        reasons = (why for cache in failed for why in (cache.failure, *cache.lost.values()))
        causes = "; ".join(dict.fromkeys(filter(None, reasons)))
        whole = any(cache.failure for cache in failed)
        if not failed:
            ability, self.problem = Ability.ALL, ""
        elif not whole:
            ability, self.problem = Ability.SOME, f"cannot work in every namespace: {causes}"
        elif len(blocked) == len(self._controllers):
            ability, self.problem = Ability.NONE, f"cannot run any controller: {causes}"
        else:
            what = f"cannot run {', '.join(blocked)}" if blocked else "has a failed cache"
            ability, self.problem = Ability.SOME, f"{what}: {causes}"
        self.ability = ability
        self._able.set(ability is not Ability.NONE)
        if self._reported != (state := (ability, {each: set(each.lost) for each in failed})):
            self._reported, self._unannounced = state, bool(failed)
            if failed:
                log.warning("this replica %s", self.problem)
            else:
                log.info("this replica can run all its controllers")
        return ability

    def announce(self, warn: Callable[[str, str], None]) -> None:
        """Pass a new problem to `warn`, as the reason and the message of an event."""
        if self._unannounced:
            self._unannounced = False
            warn("ReplicaUnable", f"{self._holder} {self.problem}")
