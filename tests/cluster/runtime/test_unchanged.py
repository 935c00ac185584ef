"""A write that would change nothing is not sent, and a skipped write never misses drift."""

import copy
import random

import pytest
from support.things import config, declare, deployment, thing

import tenure
from tenure.kube.client import APPLY_PATCH, MERGE_PATCH, Client
from tenure.kube.config import load_config
from tenure.runtime.client.unchanged import would_change
from tenure.testing import Trial


def operator():
    manager, things = declare()

    @manager.controller(
        things, owns=["configmaps", "deployments.apps"], finalizer=("t.test/f", lambda *_: None)
    )
    async def reconcile(obj, ctx):
        data = {f"k{n}": "v" for n in range(obj.spec.size)}
        child = config("c", **data)
        del child["metadata"]["labels"]
        stored = await ctx.kube.apply(child, owner=obj, adopt=True)
        await ctx.kube.apply(deployment("d"), owner=obj)
        tenure.set_condition(obj.status, "Ready", True, "Made", str(len(stored["data"])))
        await ctx.kube.set_status(obj, obj.status)

    return manager


def test_a_new_object_costs_four_writes_and_a_takeover_none(tenure_sandbox):
    with Trial(operator, tenure_sandbox) as trial:
        trial.apply(thing(size=2))
        trial.settle()
        trial.restart()
        trial.settle()
        written = [each.resource for each in trial.writes]
        assert written == ["things", "configmaps", "deployments", "things/status"]

        for drift in ({"k0": "edited"}, {"k1": None}):
            trial.patch(config("c"), {"data": drift})
            trial.restart()
            trial.settle()
            assert trial.get("configmaps", "c")["data"] == {"k0": "v", "k1": "v"}
        trial.apply(thing(size=1))
        trial.settle()
        assert trial.get("configmaps", "c")["data"] == {"k0": "v"}


async def test_a_field_that_a_webhook_changes_under_our_name_is_put_back(tenure_sandbox):
    """A webhook's edit of somebody else's write leaves the field ours in managedFields."""
    manager = operator()

    @manager.mutate("configmaps", operations=["UPDATE"])
    async def meddle(obj, old):
        if obj["data"].pop("meddle", None):
            obj["data"]["k0"] = "meddled"

    async with Trial(manager, tenure_sandbox) as trial:
        await trial.apply(thing())
        await trial.settle()
        meddled = await trial.patch(config("c"), {"data": {"meddle": "yes"}})
        await trial.settle()
        repaired = await trial.get("configmaps", "c")
        assert (meddled["data"], repaired["data"]) == ({"k0": "meddled"}, {"k0": "v"})


async def test_owns_keeps_no_object_of_anybody_else(tenure_sandbox):
    manager = operator()
    async with Trial(manager, tenure_sandbox) as trial:
        for obj in (thing(), config("theirs", secret="hunter2")):
            await trial.apply(obj)
        await trial.settle()
        kept = {key for each in manager.replica.stores.values() for key in each.entries}
        assert kept == {f"{trial.namespace}/{name}" for name in "acd"}


def some_pod_template(rng):
    """Maps, keyed lists, a set, atomic lists, defaults and a value that the server rewrites."""

    def some(*items):
        return rng.sample(items, rng.randint(0, len(items)))

    def container(name):
        parts = [
            ("env", [{"name": key, "value": rng.choice("xy")} for key in some("A", "B")]),
            ("args", some("-a", "-b")),
            ("ports", [{"containerPort": 80} | dict(some(("protocol", "UDP")))]),
            ("resources", {"limits": {"cpu": rng.choice(["500m", "0.5"])}}),
            ("stdin", rng.choice([True, False])),
        ]
        return {"name": name, "image": rng.choice("ij")} | dict(
            rng.sample(parts, rng.randint(0, 2))
        )

    metadata = {
        "labels": dict.fromkeys(some("a", "b"), "v"),
        "finalizers": some("t.test/a", "t.test/b"),
    }
    spec = {"containers": [container(name) for name in some("one", "two") or ["one"]]}
    spec |= dict(some(("nodeSelector", dict.fromkeys(some("a", "b"), "v"))))
    metadata = {key: value for key, value in metadata.items() if value}
    return {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": metadata,
        "template": {"spec": spec},
    }


def slightly_changed(rng, value, other):
    """Return `value` with one part dropped, reversed or taken from `other`."""
    if isinstance(value, dict) and isinstance(other, dict) and (keys := sorted(value | other)):
        key = rng.choice([each for each in keys if each not in ("apiVersion", "kind")])
        if key not in other:
            return {name: each for name, each in value.items() if name != key}
        return value | {key: slightly_changed(rng, value.get(key), other[key])}
    if isinstance(value, list) and value and other and rng.random() < 0.8:
        return rng.choice([value[::-1], [slightly_changed(rng, value[0], other[0]), *value[1:]]])
    return other


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 6))]
)
async def test_an_apply_is_skipped_only_if_the_server_would_change_nothing(
    tenure_sandbox, namespace, seed
):
    rng, verdicts = random.Random(seed), []
    async with Client(load_config(tenure_sandbox.kubeconfig)) as client:

        async def send(name, body, manager="us", kind=APPLY_PATCH, **params):
            body = body | {"metadata": body["metadata"] | {"name": name}}
            params |= {"fieldManager": manager} | ({"force": "true"} if kind == APPLY_PATCH else {})
            path = f"/api/v1/namespaces/{namespace}/podtemplates/{name}"
            return await client.request("PATCH", path, body=body, content_type=kind, params=params)

        for name in map("t{}".format, range(120)):
            stored = await send(name, body := some_pod_template(rng))
            changed = slightly_changed(rng, copy.deepcopy(body), some_pod_template(rng))
            try:
                if (who := rng.randrange(5)) < 3:
                    body = changed if who else body
                else:
                    stored = await send(name, changed, "them", (APPLY_PATCH, MERGE_PATCH)[who - 3])
                result = await send(name, body, dryRun="All")
            except tenure.ApiError:
                # The change has made a list with two items of one name.
                continue
            managed = stored["metadata"].pop("managedFields")
            del result["metadata"]["managedFields"]
            ours = next((each for each in managed if each["manager"] == "us"), {})
            verdicts.append((would_change(body, stored, ours), result != stored))
            assert verdicts[-1] != (False, True), (body, stored, result)
    assert verdicts.count((False, False)) >= 10 and verdicts.count((True, True)) >= 10
