"""What a controller's workers do with plain entries, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import REGISTRY

import tenure
from tenure.kube.listwatch import Selection
from tenure.kube.resources import CONFIGMAPS
from tenure.runtime.cache.informer import Entry, Informer
from tenure.runtime.cache.informers import Informers
from tenure.runtime.client.requests import ClusterAccess
from tenure.runtime.controller.controller import Controller
from tenure.runtime.controller.finalizers import Step, next_step
from tenure.runtime.controller.workers import Workers

DELETING = {"deletionTimestamp": "2020-01-01T00:00:00Z"}


class Bench:
    """One controller's workers. Each call is noted in `calls`, and then runs `body`."""

    def __init__(self, finalizer=None):
        cache = tenure.Cache("configmaps")
        cache._informer = Informer(None, Selection(CONFIGMAPS))
        self.entries, self.calls, self.version = cache._informer.entries, [], 0
        self.body = lambda ctx: None
        finalizer = finalizer and (finalizer, self.clean_up)
        controller = Controller("bench", cache, self.reconcile, finalizer, [], [], 2, 120)
        self.term = SimpleNamespace(remaining=60, check=lambda: None)
        self.workers = Workers(
            controller, ClusterAccess(None, None, Informers(None, None)), None, self.term, "job"
        )

    async def reconcile(self, obj, ctx):
        self.calls.append(tenure.key_of(obj))
        if waiting := self.body(ctx):
            await waiting

    async def clean_up(self, obj, ctx):
        self.calls.append(f"clean up {tenure.key_of(obj)}")
        ctx.requeue(10)

    def store(self, name, uid="u", **metadata):
        self.version += 1
        metadata |= {"name": name, "uid": uid, "resourceVersion": str(self.version)}
        obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        self.entries[name] = Entry(uid, self.version, msgspec.json.encode(obj))
        self.workers.changed(name)

    def fail_with(self, error):
        def body(ctx):
            raise error

        self.body = body


@pytest.fixture
async def bench(clock, request):
    bench = Bench(getattr(request, "param", None))
    bench.running = asyncio.create_task(bench.workers.run())
    await clock.advance()
    yield bench
    bench.workers.queue.close()
    await bench.running


async def test_a_version_is_reconciled_once_unless_it_is_demanded(bench, clock):
    bench.store("a")
    await clock.advance()
    bench.workers.changed("a")
    await clock.advance(3600)
    assert bench.calls == ["a"]
    bench.workers.demand("a")
    bench.workers.demand("missing")
    await clock.advance()
    assert bench.calls == ["a", "a"]


@pytest.mark.parametrize("error", [tenure.TenureError("no"), asyncio.CancelledError()])
async def test_failures_back_off_and_a_new_uid_starts_afresh(bench, clock, error):
    bench.fail_with(error)
    bench.store("a")
    for attempts, longest in enumerate((0.1, 0.2, 0.4, 0.8), 1):
        await clock.advance(0.7 * longest)
        assert len(bench.calls) == attempts
        await clock.advance(0.3 * longest)
    bench.store("a", uid="another")
    await clock.advance(0.1)
    assert len(bench.calls) == 7


async def test_a_change_cuts_a_backoff_short_but_not_a_retry_after(bench, clock):
    bench.fail_with(tenure.TenureError("no"))
    bench.store("a")
    await clock.advance()
    bench.fail_with(tenure.ApiError(429, {}, 30))
    bench.store("a")
    await clock.advance()
    bench.body = lambda ctx: None
    bench.store("a")
    await clock.advance(29)
    assert len(bench.calls) == 2
    await clock.advance(1)
    assert len(bench.calls) == 3


async def test_the_soonest_requeue_counts_until_the_object_is_gone(bench, clock):
    bench.body = lambda ctx: ctx.requeue("5s") or ctx.requeue("1m")
    bench.store("a")
    await clock.advance(5)
    del bench.entries["a"]
    await clock.advance(60)
    assert bench.calls == ["a", "a"]


async def test_a_drain_finishes_the_running_reconciles_and_starts_no_other(bench, clock):
    bench.body = lambda ctx: asyncio.sleep(10)
    for name in "abc":
        bench.store(name)
    await clock.advance()
    bench.workers.queue.close()
    await clock.advance(9)
    assert not bench.running.done()
    await clock.advance(1)
    assert (bench.running.done(), bench.calls) == (True, ["a", "b"])


async def test_nothing_is_retried_once_the_term_is_over(bench, clock):
    def lose(ctx):
        bench.term.remaining = 0
        raise tenure.LeadershipLost

    bench.body = lose
    bench.store("a")
    await clock.advance(3600)
    assert bench.calls == ["a"]


@pytest.mark.parametrize("bench", ["ours"], indirect=True)
async def test_a_clean_up_replaces_the_reconciler_while_our_finalizer_is_there(bench, clock):
    bench.store("a", finalizers=["ours"], **DELETING)
    bench.store("b", finalizers=["theirs"], **DELETING)
    await clock.advance(10)
    assert bench.calls == ["clean up a"] * 2


@pytest.mark.parametrize(
    ("metadata", "finalizer", "step"),
    [
        ({}, "", Step.RECONCILE),
        ({"finalizers": ["theirs"]}, "ours", Step.ADD_THEN_RECONCILE),
        ({"finalizers": ["ours"]}, "ours", Step.RECONCILE),
        ({"finalizers": ["ours"]} | DELETING, "ours", Step.CLEAN_UP),
        ({"finalizers": ["theirs"]} | DELETING, "ours", Step.NOTHING),
        ({"finalizers": ["theirs"]} | DELETING, "", Step.NOTHING),
    ],
)
def test_a_finalizer_is_added_only_before_a_deletion(metadata, finalizer, step):
    assert next_step({"metadata": metadata}, finalizer) is step


def test_a_controller_that_has_never_led_exports_zeros():
    Controller("standby", None, None, None, [], [], 3, 120)
    labels = {"controller": "standby"}
    assert REGISTRY.get_sample_value("workqueue_depth", labels | {"name": "standby"}) == 0
    assert REGISTRY.get_sample_value("controller_runtime_reconcile_errors_total", labels) == 0
    assert REGISTRY.get_sample_value("controller_runtime_max_concurrent_reconciles", labels) == 3
