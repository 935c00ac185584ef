"""`Trial`: settling, failing with a reason, and standing in for a cluster's own work."""

import asyncio
import time
from typing import Any

import msgspec
import pytest
from support.things import config, declare, thing

import tenure
from tenure.testing import Trial


def operator(reconcile, **options):
    manager, things = declare()
    manager.controller(things, **options)(reconcile)
    return manager


async def make_child(obj, ctx):
    await ctx.kube.apply(config("child", size=str(obj.spec.size)), owner=obj)
    ctx.event(obj, "Made", "the child is there")


def test_writes_and_events_are_recorded_and_children_are_collected(tenure_sandbox):
    with Trial(operator(make_child), tenure_sandbox) as trial:
        trial.apply(thing(size=3, namespace="elsewhere"))
        trial.settle()
        assert trial.get("configmaps", "child")["data"] == {"size": "3"}
        (write,) = trial.writes
        assert (write.verb, write.resource, write.name, write.file) == (
            *("apply", "configmaps", "child", __file__),
        )
        assert [event["reason"] for event in trial.events] == ["Made"]
        trial.delete(thing())
        trial.settle()
        assert trial.get("configmaps", "child") is None


async def test_an_async_test_shares_its_loop_and_a_restart_builds_anew(tenure_sandbox):
    loops = []

    def build():
        seen = []

        async def reconcile(obj, ctx):
            seen.append(obj.metadata.name)
            loops.append((asyncio.get_running_loop(), len(seen)))

        return operator(reconcile)

    async with Trial(build, tenure_sandbox) as trial:
        await trial.apply("{apiVersion: things.tenure.test/v1, kind: Thing, metadata: {name: a}}")
        await trial.settle()
        await trial.restart()
        await trial.settle()
    assert loops == [(asyncio.get_running_loop(), 1)] * 2


def test_settle_fails_with_the_reconcilers_own_error(tenure_sandbox):
    def reconcile(obj, ctx):
        return {}["misspelt"]

    with Trial(operator(reconcile), tenure_sandbox) as trial:
        trial.apply(thing())
        with pytest.raises(
            AssertionError, match=r"things failed 4 times in a row on \S+/a"
        ) as raised:
            trial.settle()
    assert isinstance(raised.value.__cause__, KeyError)


def test_settle_says_what_keeps_changing(tenure_sandbox):
    async def reconcile(obj, ctx):
        await ctx.kube.apply(config("child", at=str(time.time())), owner=obj)

    with Trial(operator(reconcile, owns=["configmaps"]), tenure_sandbox) as trial:
        trial.apply(thing())
        with pytest.raises(
            AssertionError, match=r"/a .* data.at of the ConfigMap child keeps chang"
        ):
            trial.settle()


def test_a_missing_right_fails_a_restricted_trial(tenure_sandbox):
    manager = operator(make_child)
    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(thing())
        with pytest.raises(AssertionError, match=r'cannot (get|patch) resource "configmaps"'):
            trial.settle()
    with Trial(operator(make_child, owns=["configmaps"]), tenure_sandbox, restricted=True) as trial:
        trial.apply(thing())
        trial.settle()
        assert trial.get("configmaps", "child")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
def test_a_workload_is_marked_ready_and_a_long_requeue_is_fired(tenure_sandbox, kind):
    resource = "jobs.batch" if kind == "Job" else f"{kind.lower()}s.apps"
    template = {"metadata": {"labels": {"app": "a"}}}
    template["spec"] = {"containers": [{"name": "main", "image": "none"}]}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "a"}}, "template": template}
    if kind == "Job":
        spec = {"template": {"spec": template["spec"] | {"restartPolicy": "Never"}}}

    async def reconcile(obj, ctx):
        workload = {"apiVersion": f"{resource.partition('.')[2]}/v1", "kind": kind, "spec": spec}
        stored = await ctx.kube.apply(workload | {"metadata": {"name": "a"}}, owner=obj)
        obj.status.size = stored["status"].get("succeeded" if kind == "Job" else "readyReplicas", 0)
        await ctx.kube.set_status(obj, obj.status)
        ctx.requeue("72h")

    with Trial(operator(reconcile), tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
        trial.mark_ready(resource, "a")
        trial.fire(thing())
        trial.settle()
        assert trial.get("things.things.tenure.test", "a")["status"]["size"] == spec.get(
            "replicas", 1
        )


def test_a_lifespan_that_refuses_is_the_trials_error(tenure_sandbox):
    manager, _ = declare()

    @manager.lifespan
    async def refuse(ctx):
        raise tenure.TenureError("no login")
        yield

    with pytest.raises(tenure.TenureError, match="no login"), Trial(manager, tenure_sandbox):
        pass


def test_what_was_there_before_the_trial_stays(tenure_sandbox, namespace):
    tenure_sandbox.kubectl("-n", namespace, "create", "configmap", "shared")

    async def reconcile(obj, ctx):
        await ctx.kube.apply(config("") | {"metadata": {"name": "shared", "namespace": namespace}})

    with Trial(operator(reconcile), tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
        assert trial.writes
    assert "shared" in tenure_sandbox.kubectl("-n", namespace, "get", "configmaps")


@pytest.mark.parametrize("where", ["watches", "index", "when"])
def test_a_function_that_raises_outside_a_reconcile_fails_the_trial(tenure_sandbox, where):
    def broken(*_):
        return {}["misspelt"]

    options = {"watches": {"watches": {"configmaps": broken}}, "when": {"when": broken}}
    manager = operator(make_child, **options.get(where, {}))
    if where == "index":
        manager.cache("configmaps", indexes={"by-nothing": broken})
    with pytest.raises(AssertionError) as raised, Trial(manager, tenure_sandbox) as trial:
        for size in (1, 2):
            trial.apply(thing(size=size))
            trial.settle()
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_temporary_error_waits_to_be_fired_however_often_it_comes(tenure_sandbox):
    calls = []

    async def reconcile(obj, ctx):
        calls.append(obj)
        raise tenure.TemporaryError("the database is starting", delay="1h")

    with Trial(operator(reconcile), tenure_sandbox) as trial:
        trial.apply(thing())
        for count in range(1, 7):
            trial.settle()
            assert len(calls) == count
            trial.fire()


def test_a_typed_object_keeps_the_nulls_that_are_data(tenure_sandbox):
    class Spec(msgspec.Struct):
        values: dict[str, Any] = {}

    manager = tenure.Manager("releases")
    releases = manager.crd("Release", "helm.tenure.test/v1", spec=Spec)
    with Trial(manager, tenure_sandbox) as trial:
        trial.apply("{apiVersion: helm.tenure.test/v1, kind: Release, metadata: {name: a}}")
        release = trial.get(releases, "a")
        release.spec.values["limits"] = None
        assert trial.apply(release)["spec"] == {"values": {"limits": None}}
