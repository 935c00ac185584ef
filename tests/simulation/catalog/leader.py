"""One term of the shipped controllers of instances and bindings, a request at a time."""

from contextlib import suppress
from functools import partial
from math import inf
from types import SimpleNamespace

from simulation.catalog.objects import Cache, Kube, clone, pause
from tenure import ApiError
from tenure.catalog.api.kinds import FINALIZER
from tenure.catalog.provisioning import bindings, instances
from tenure.catalog.shared.catalog import Catalog, Options

OPTIONS = Options(1, 3600, allow_local_brokers=False, cluster_id=None, check_interval=300)


class Context:
    def __init__(self, objects):
        self.kube, self.after = Kube(objects), inf
        self._events = objects.events
        self.term = SimpleNamespace(check=lambda: None)

    def requeue(self, after=0):
        self.after = min(self.after, after)

    def event(self, obj, reason, message, warning=False):
        self._events.append(message)


class Leader:
    """Plays the part of `tenure.Manager`. `call` answers a request to a broker."""

    def __init__(self, objects, call):
        self._objects, self._call = objects, call
        self._controllers, self._running = [], {}
        catalog = Catalog(self, OPTIONS)
        catalog.osb = self
        for module in (instances, bindings):
            module.install(self, catalog)

    def while_leading(self, task):
        pass

    def cache(self, resource, indexes=None, **_):
        cache = Cache(self._objects, resource, indexes)
        cache.resource = resource
        return cache

    def controller(self, cache, finalizer, **_):
        return lambda reconcile: self._controllers.append((cache.resource, reconcile, finalizer[1]))

    async def call(self, *args, **options):
        await pause()
        reply = self._call(*args, **options)
        await pause()
        return reply

    def work(self):
        """Every reconcile that could begin or go on, each as a function that takes it further."""
        for resource, *functions in self._controllers:
            for key, obj in self._objects.of(resource).items():
                if (resource, key) not in self._running:
                    yield partial(self._begin, (resource, key), obj, *functions)
        for job in self._running:
            yield partial(self._resume, job)

    def finish(self):
        while self._running:
            self._resume(next(iter(self._running)))

    def die(self):
        for coroutine in self._running.values():
            coroutine.close()

    def _begin(self, job, obj, *functions):
        self._running[job] = self._reconcile(clone(obj), *functions)
        self._resume(job)

    def _resume(self, job):
        try:
            self._running[job].send(None)
        except StopIteration:
            del self._running[job]

    async def _reconcile(self, obj, reconcile, finalize):
        ctx, metadata = Context(self._objects), obj["metadata"]
        with suppress(ApiError):
            if "deletionTimestamp" in metadata:
                await finalize(obj, ctx)
                if ctx.after == inf:
                    await ctx.kube.patch(obj, {"metadata": {"finalizers": None}})
                return
            if not metadata.get("finalizers"):
                addition = {
                    "finalizers": [FINALIZER],
                    "resourceVersion": metadata["resourceVersion"],
                }
                obj = await ctx.kube.patch(obj, {"metadata": addition})
            await reconcile(obj, ctx)
