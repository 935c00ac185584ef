"""What a controller's workers do with scripted changes, on a clock that the test moves."""

import asyncio
import logging
import threading

import pytest
from prometheus_client import REGISTRY

import tenure
from tenure.runtime.controller.finalizers import Step, next_step

DELETING = {"deletionTimestamp": "2020-01-01T00:00:00Z"}


async def start(bench, body=lambda ctx: None, **options):
    """Run one controller that calls `bench.body`, and return the list of its calls."""
    calls, bench.body = [], body

    async def reconcile(obj, ctx):
        calls.append(tenure.key_of(obj))
        if waiting := bench.body(ctx):
            await waiting

    bench.manager.controller("configmaps", **{"workers": 2} | options)(reconcile)
    await bench.start()
    return calls


def failing(error):
    def body(ctx):
        raise error

    return body


async def test_a_version_is_reconciled_once_unless_it_is_enqueued(bench, clock):
    calls = await start(bench)
    bench.watches.store("a")
    await clock.advance(3600)
    assert calls == ["a"]
    assert (bench.manager.enqueue("a"), bench.manager.enqueue("missing")) == (True, False)
    await clock.advance()
    assert calls == ["a", "a"]


@pytest.mark.parametrize("error", [tenure.TenureError("no"), asyncio.CancelledError()])
async def test_failures_back_off_and_a_new_uid_starts_afresh(bench, clock, error):
    calls = await start(bench, failing(error))
    bench.watches.store("a")
    for attempts, longest in enumerate((0.1, 0.2, 0.4, 0.8), 1):
        await clock.advance(0.7 * longest)
        assert len(calls) == attempts
        await clock.advance(0.3 * longest)
    bench.watches.store("a", uid="another")
    await clock.advance(0.1)
    assert len(calls) == 7


async def test_a_change_cuts_a_backoff_short_but_not_a_retry_after(bench, clock):
    calls = await start(bench)
    for body in (failing(tenure.TenureError("no")), failing(tenure.ApiError(429, {}, 30)), id):
        bench.body = body if body is not id else lambda ctx: None
        bench.watches.store("a")
        await clock.advance()
    await clock.advance(29)
    assert len(calls) == 2
    await clock.advance(1)
    assert len(calls) == 3


async def test_the_soonest_requeue_counts_until_the_object_is_gone(bench, clock):
    calls = await start(bench, lambda ctx: ctx.requeue("5s") or ctx.requeue("1m"))
    bench.watches.store("a")
    await clock.advance(5)
    bench.watches.store("a", change="deleted")
    await clock.advance(60)
    assert calls == ["a", "a"]


async def test_a_drain_finishes_the_running_reconciles_and_starts_no_other(bench, clock):
    calls = await start(bench, lambda ctx: asyncio.sleep(10))
    for name in "abc":
        bench.watches.store(name)
    await clock.advance()
    bench.draining.set()
    await clock.advance(9)
    assert not bench.working.done()
    await clock.advance(1)
    assert (bench.working.done(), calls) == (True, ["a", "b"])


async def test_nothing_is_retried_once_the_term_is_over(bench, clock):
    calls = await start(bench, lambda ctx: bench.term.state.end("it is lost") or ctx.term.check())
    bench.watches.store("a")
    await clock.advance(3600)
    assert calls == ["a"]


async def test_one_turn_of_the_loop_starts_one_reconcile(bench):
    calls = await start(bench, workers=8)
    for name in "abcd":
        bench.watches.store(name)
    counts = [await asyncio.sleep(0) or len(calls) for _ in range(12)]
    assert sorted(set(counts)) == [0, 1, 2, 3, 4]


async def test_a_key_stays_out_until_its_abandoned_thread_has_ended(bench, clock):
    started, gate = threading.Event(), threading.Event()
    calls = await start(
        bench, lambda ctx: asyncio.to_thread(lambda: (started.set(), gate.wait(60))), timeout=1
    )
    bench.watches.store("a")
    await clock.advance()
    assert started.wait(60)
    for _ in range(2):
        await clock.advance(10)
    assert calls == ["a"]
    gate.set()
    while len(calls) < 2:
        await clock.advance()


async def test_a_clean_up_replaces_the_reconciler_while_our_finalizer_is_there(bench, clock):
    async def clean_up(obj, ctx):
        calls.append(f"clean up {tenure.key_of(obj)}")
        ctx.requeue(10)

    calls = await start(bench, finalizer=("ours", clean_up))
    bench.watches.store("a", finalizers=["ours"], **DELETING)
    bench.watches.store("b", finalizers=["theirs"], **DELETING)
    await clock.advance(10)
    assert calls == ["clean up a"] * 2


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


async def test_a_controller_that_has_had_no_work_exports_zeros(bench):
    await start(bench, name="standby", workers=3)
    labels = {"controller": "standby"}
    assert REGISTRY.get_sample_value("workqueue_depth", labels | {"name": "standby"}) == 0
    assert REGISTRY.get_sample_value("controller_runtime_reconcile_errors_total", labels) == 0
    assert REGISTRY.get_sample_value("controller_runtime_max_concurrent_reconciles", labels) == 3


async def test_events_on_objects_with_no_uid_do_not_hide_each_other(bench, clock):
    def post(ctx):
        for name in "xyx":
            ctx.event({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}, "Seen", "")

    await start(bench, post)
    bench.watches.store("a")
    await clock.advance()
    assert [event["involvedObject"]["name"] for event in bench.watches.events] == ["x", "y"]


async def test_no_log_call_fails_a_reconcile(bench, clock, caplog):
    caplog.set_level(logging.INFO)
    calls = await start(
        bench, lambda ctx: ctx.log.info("%s %s", 1) or ctx.log.info("at %d", 2, extra={"name": "a"})
    )
    bench.watches.store("100%s")
    await clock.advance(3600)
    assert calls == ["100%s"] and "configmaps 100%s: at 2" in caplog.messages
