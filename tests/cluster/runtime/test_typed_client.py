"""`ctx.kube` with a cache's type, with free-form fields, and with a status that is a mere field."""

import dataclasses
import json
from typing import Any

import msgspec
import pytest
from support.things import GROUP, Spec, config, declare, thing

import tenure
from tenure.testing import Trial


class Data(msgspec.Struct):
    n: str = ""


class Config(msgspec.Struct):
    apiVersion: str
    kind: str
    metadata: dict[str, Any]
    data: Data = msgspec.field(default_factory=Data)


class Unfit(msgspec.Struct):
    missing: int


def run_once(manager, things, sandbox, body):
    """Run `body(thing, kube)` as one reconcile of a plain function, and raise what it raises."""
    ended = []

    @manager.controller(things)
    def reconcile(obj, ctx):
        if not ended:
            ended.append(None)
            try:
                body(obj, ctx.kube)
            except BaseException as error:
                ended[0] = error

    with Trial(manager, sandbox) as trial:
        trial.apply(thing())
        trial.settle()
    if ended != [None]:
        raise ended[0]


def test_a_read_has_the_type_and_the_selectors_of_its_cache(tenure_sandbox):
    manager, things = declare()
    chosen = manager.cache("configmaps", labels="of=a", type=Config)
    unfit = manager.cache("configmaps", labels="never", type=Unfit)

    def body(obj, kube):
        assert kube.get(things, "a").spec == kube.fresh(obj, things).spec == Spec()
        assert kube.fresh(obj)["spec"] == {"size": 1}
        assert kube.get(things, "a", subresource="scale")["kind"] == "Scale"
        assert kube.get(things, "none") is None
        for name, labels in (("x", {"of": "a"}), ("y", {"of": "a", "too": ""}), ("z", {"too": ""})):
            kube.create(config(name, labels, n=name))
        assert kube.list(chosen, obj.metadata.namespace, labels="too")[0].data == Data("y")
        assert [each.data.n for each in kube.list(chosen, obj.metadata.namespace)] == ["x", "y"]
        with pytest.raises(msgspec.ValidationError, match="/x does not fit its type"):
            kube.get(unfit, "x")
        with pytest.raises(tenure.TenureError, match="holds no Thing"):
            kube.fresh(obj, chosen)
        kube.patch(obj, {"status": {"size": 1}}, subresource="status")
        read = kube.get(things, "a")
        kube.patch(obj, {"status": {"size": 2}}, subresource="status")
        read.status.note = "ours"
        status = kube.set_status(read, read.status)["status"]
        assert (status["size"], status["note"]) == (2, "ours")

    run_once(manager, things, tenure_sandbox, body)


@pytest.mark.parametrize(
    "form", [{"type": Config}, {"metadata_only": True}, {"type": Config, "metadata_only": True}]
)
def test_replacing_what_was_read_in_a_caches_form_erases_nothing(tenure_sandbox, form):
    manager, things = declare()
    cache = manager.cache("configmaps", labels="never", **form)

    def body(obj, kube):
        for name, duplicate in (("same", lambda copy: copy), ("dump", msgspec.to_builtins)):
            made = config(name, n="1", hidden="1")
            tenure_sandbox.kubectl(
                "create", "-n", obj.metadata.namespace, "-f", "-", input=json.dumps(made)
            )
            copy = duplicate(kube.get(cache, name))
            (copy["metadata"] if isinstance(copy, dict) else copy.metadata)["labels"] = {"a": "b"}
            stored = kube.replace(copy)
            assert (stored["data"], stored["metadata"]["labels"]) == (made["data"], {"a": "b"})

    run_once(manager, things, tenure_sandbox, body)


@dataclasses.dataclass
class Values:
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    note: str | None = None


def test_a_typed_apply_keeps_the_nulls_of_a_free_form_field(tenure_sandbox):
    manager, things = declare()
    releases = manager.crd("Release", f"{GROUP}/v1", spec=Values)
    values = {"limits": None, "more": [{"a": None}]}

    def body(obj, kube):
        kube.create(thing() | {"kind": "Release", "spec": {}})
        release = kube.get(releases, "a")
        release.spec.values = values
        assert kube.apply(release)["spec"] == {"values": values}

    run_once(manager, things, tenure_sandbox, body)


def test_a_status_that_is_no_subresource_is_set_and_wakes_nobody(tenure_sandbox):
    group, runs = "plain.tenure.test", []
    root = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}
    names = {"kind": "Thing", "plural": "things"}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"things.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }
    tenure_sandbox.kubectl("apply", "-f", "-", input=json.dumps(crd))
    tenure_sandbox.kubectl("wait", "--for=condition=Established", f"crd/things.{group}")
    manager = tenure.Manager("plain")
    manager.needs(f"things.{group}", "patch")

    @manager.controller(f"things.{group}", skip_own_status=True)
    async def reconcile(obj, ctx):
        runs.append(obj["spec"]["size"])
        await ctx.kube.set_status(obj, {"runs": len(runs)})

    with Trial(manager, tenure_sandbox) as trial:
        for size in (1, 2):
            trial.apply(thing(size=size) | {"apiVersion": f"{group}/v1"})
            trial.settle()
        stored = trial.get(f"things.{group}", "a")
    assert (runs, stored["spec"], stored["status"]) == ([1, 2], {"size": 2}, {"runs": 2})


def test_a_kind_with_no_status_at_all_says_so(tenure_sandbox):
    manager, things = declare()
    manager.crd("Bare", f"{GROUP}/v1", spec=Spec)

    def body(obj, kube):
        bare = kube.create(thing() | {"kind": "Bare"})
        with pytest.raises(tenure.TenureError, match=r"a Bare has no status.*status="):
            kube.set_status(bare, {"phase": "Up"})

    run_once(manager, things, tenure_sandbox, body)
