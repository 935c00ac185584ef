"""What a controller's workers do with scripted changes, on a clock that the test moves."""

import asyncio
import logging
import sys
import threading

import pytest
from prometheus_client import REGISTRY

import tenure
from tenure.runtime.controller.finalizers import KOPF, Step, next_step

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


@pytest.mark.parametrize(
    "error", [tenure.TenureError("no"), asyncio.CancelledError(), SystemExit(3)]
)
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


def told(bench):
    return [(event["reason"], event["message"]) for event in bench.watches.events]


async def test_a_temporary_error_names_its_delay_and_attempts_are_counted(bench, clock):
    attempts = []

    def body(ctx):
        attempts.append(ctx.attempt)
        if ctx.attempt < 3:
            raise tenure.TemporaryError("still starting", delay="1m")

    await start(bench, body)
    for _ in range(2):
        attempts.clear()
        bench.watches.store("a")
        await clock.advance(59)
        assert attempts == [1]
        await clock.advance(1)
        await clock.advance(60)
        assert attempts == [1, 2, 3]
    assert [reason for reason, _ in told(bench)] == ["TemporaryError", "Recovered"] * 2
    assert told(bench)[0][1] == "still starting"


async def test_only_a_lasting_failure_is_shown_to_the_owner_and_never_its_text(bench, clock):
    calls = await start(bench, failing(ValueError("the password hunter2 is wrong")))
    bench.watches.store("a")
    while len(calls) < 6:
        assert bool(told(bench)) == (len(calls) >= 4)
        await clock.advance(0.05)
    ((reason, message),) = told(bench)
    assert reason == "ReconcileFailed" and "ValueError" in message and "hunter2" not in message


async def test_a_deletion_that_waits_for_kopf_is_reported(bench, clock, caplog):
    await start(bench)
    bench.watches.store("a", finalizers=[KOPF], **DELETING)
    bench.watches.store("just-now", finalizers=[KOPF], deletionTimestamp="2999-01-01T00:00:00Z")
    await clock.advance()
    ((reason, message),) = told(bench)
    assert reason == "DeletionHeld" and KOPF in message
    assert caplog.text.count(f'finalizer=("{KOPF}"') == 1


async def test_an_object_that_a_restore_has_lost_is_not_cleaned_up(bench, clock, caplog):
    calls = await start(bench, finalizer=("ours", lambda obj, ctx: calls.append("clean up")))
    bench.watches.store("a", finalizers=["ours"])
    await clock.advance()
    bench.watches.send(("listing", None))
    bench.watches.send(("synced", "1"))
    await clock.advance(60)
    assert calls == ["a"] and "so it is not cleaned up" in caplog.text


async def test_an_object_that_is_nested_too_deeply_is_reported_and_cleaned_up(bench, clock):
    async def clean_up(obj, ctx):
        calls.append(obj["spec"]["name"])
        ctx.requeue("1h")

    calls, deep = await start(bench, finalizer=("ours", clean_up)), {}
    for _ in range(300):
        deep = {"in": deep}
    for more in ({}, DELETING):
        spec = {"spec": {"name": "db", "deep": deep}}
        bench.watches.store("a", spec=spec, finalizers=["ours"], **more)
        await clock.advance()
    assert calls == ["db"] and told(bench)[0][0] == "DoesNotFit"


async def test_a_filter_that_fails_is_reported_and_hides_nothing(bench, clock):
    failures = []
    bench.watches.expects = failures.append
    calls = await start(bench, when=lambda old, new: sys.exit(1))
    for _ in range(2):
        bench.watches.store("a")
        await clock.advance()
    assert calls == ["a", "a"] and "when= failed on a" in failures[0].what


async def test_only_a_webhook_has_a_request_and_a_sender_to_warn(bench, clock, caplog):
    await start(bench)
    for name, bench.body in (("a", lambda ctx: ctx.request), ("b", lambda ctx: ctx.warn("no"))):
        bench.watches.store(name)
        await clock.advance()
    assert caplog.text.count("only @manager.validate and @manager.mutate have") == 2
