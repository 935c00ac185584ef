"""When a reconciler runs: filters, errors, timeouts, threads, namespaces and `enqueue`."""

import asyncio
import threading
import time

import pytest
from support import api
from support.things import config, declare, deployment, thing
from support.waiting import eventually, until

import tenure
from tenure.testing import Trial


@pytest.mark.parametrize("how", ["set_status", "patch", "apply", "replace"])
def test_our_own_status_does_not_bring_us_back_but_anothers_does(tenure_sandbox, how):
    (manager, things), seen = declare(), []

    @manager.controller(things)
    async def reconcile(obj, ctx):
        seen.append(obj.status.size)
        obj.status.note = str(time.time())
        if how == "set_status":
            await ctx.kube.set_status(obj, obj.status)
        elif how == "patch":
            await ctx.kube.patch(obj, {"status": {"note": obj.status.note}}, subresource="status")
        else:
            await getattr(ctx.kube, how)(obj, subresource="status")

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
        trial.patch(thing(), {"status": {"size": 7}}, subresource="status")
        trial.settle()
    assert seen == [0, 7]


def test_a_status_that_another_writes_during_our_reconcile_is_not_missed(tenure_sandbox):
    (manager, things), seen = declare(), []

    @manager.controller(things)
    async def reconcile(obj, ctx):
        seen.append(obj.status.size)
        path = f"/apis/{obj.api_version}/namespaces/{obj.metadata.namespace}/things/a/status"
        merge = "application/merge-patch+json"
        await ctx.kube.request("PATCH", path, body={"status": {"size": 7}}, content_type=merge)
        obj.status.note = "ours"
        await ctx.kube.set_status(obj, obj.status)

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
    assert seen == [0, 7]


@pytest.mark.parametrize(
    ("when", "sizes"), [("generation", [1, 2, 9]), (lambda old, new: new.spec.size > 5, [1, 9])]
)
def test_a_filter_hides_updates_but_never_a_deletion(tenure_sandbox, when, sizes):
    (manager, things), seen = declare(), []

    @manager.controller(things, when=when, finalizer=("t.test/f", lambda *_: seen.append("gone")))
    def reconcile(obj, ctx):
        seen.append(obj.spec.size)

    with Trial(manager, tenure_sandbox) as trial:
        for obj in (thing(), thing(labels={"a": "b"}), thing(size=2), thing(size=9)):
            trial.apply(obj)
            trial.settle()
        trial.delete(thing())
        trial.settle()
    assert seen == [*sizes, "gone"]


def test_a_permanent_error_posts_an_event_and_waits_for_a_change(tenure_sandbox):
    (manager, things), seen = declare(), []

    @manager.controller(things, resync="1h")
    async def reconcile(obj, ctx):
        seen.append(obj.spec.size)
        if obj.spec.size == 1:
            raise tenure.PermanentError("too small")

    with Trial(manager, tenure_sandbox) as trial:
        for size in (1, 2):
            trial.apply(thing(size=size))
            trial.settle()
            trial.fire()
            trial.settle()
        warning, recovery = trial.events
        assert (warning["type"], warning["message"]) == ("Warning", "too small")
        assert (recovery["type"], recovery["reason"]) == ("Normal", "Recovered")
    assert seen == [1, 2, 2]


def test_a_thread_that_times_out_can_write_no_more_and_keeps_its_object(tenure_sandbox, caplog):
    (manager, things), story = declare(), []

    @manager.controller(things, timeout="50ms")
    def reconcile(obj, ctx):
        story.append("started")
        if len(story) == 1:
            with pytest.raises(tenure.LeadershipLost):
                ctx.term.sleep(600)
            with pytest.raises(tenure.LeadershipLost):
                ctx.kube.apply(config("late"))
            assert manager.enqueue(obj)
            until(lambda: "timed out after 0.05s" in caplog.text)
            story.append("ended")

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
        assert story[:3] == ["started", "ended", "started"] and not trial.writes


def test_as_many_threads_run_as_there_are_workers(tenure_sandbox):
    (manager, things), together = declare(), threading.Barrier(40)
    manager.controller(things, workers=40)(lambda obj, ctx: together.wait(60))
    with Trial(manager, tenure_sandbox) as trial:
        for number in range(40):
            trial.apply(thing(f"t{number}"))
        trial.settle()
    assert not together.broken


def test_a_key_is_completed_or_refused(tenure_sandbox, caplog):
    (manager, things), seen = declare(namespace="only"), []

    @manager.controller(
        things, watches={"configmaps": lambda c: [c.get("data", {}).get("of", "x")]}
    )
    async def reconcile(obj, ctx):
        seen.append(obj.metadata.name)

    with Trial(manager, tenure_sandbox) as trial:
        for obj in (thing(), config("bare", of="a")):
            trial.apply(obj)
            trial.settle()
        trial.apply(config("wrong", of="a/b/c"))
        with pytest.raises(AssertionError, match="'a/b/c' is not a key"):
            trial.settle()
        assert (manager.enqueue("a"), manager.enqueue("missing")) == (True, False)
        trial.settle()
    assert seen == ["a"] * 3 and not manager.enqueue("default/a")
    assert "in watches= for ConfigMap: 'a/b/c' is not a key" in caplog.text


async def test_several_namespaces_are_watched_and_no_other(tenure_sandbox, namespace):
    places = [namespace, f"{namespace}-b", f"{namespace}-c"]
    for place in places[1:]:
        api.create_namespace(tenure_sandbox, place)
    manager, seen = tenure.Manager(f"{namespace}/job", namespace=places[2]), []
    cache = manager.cache("configmaps", labels="mine", indexes={"all": lambda _: ["x"]})
    manager.controller(cache)(lambda obj, ctx: seen.append(tenure.key_of(obj)))
    options = {"kubeconfig": tenure_sandbox.kubeconfig, "watch_namespace": places[:2]}
    running = asyncio.create_task(manager.run(**options))
    for place in reversed(places):
        path = api.collection(place, "configmap")
        api.request(tenure_sandbox, "POST", path, config("c", {"mine": "1"}))
    await eventually(lambda: len(seen) == 2)
    assert sorted(seen) == cache.keys() == cache.keys("all", "x")
    assert set(seen) == {f"{place}/c" for place in places[:2]}
    with pytest.raises(tenure.TenureError, match="lacks the ConfigMap's namespace"):
        manager.enqueue("c")
    running.cancel()
    await asyncio.wait([running])


def test_a_fight_with_the_deployment_controller_is_a_hot_loop(tenure_sandbox, caplog):
    manager = tenure.Manager("fighter")

    @manager.controller("deployments.apps")
    async def reconcile(obj, ctx):
        obj["metadata"]["annotations"] = {"mine": "alone"}
        await ctx.kube.replace(obj)

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(deployment("web"))
        assert until(lambda: "hot loop" in caplog.text)
