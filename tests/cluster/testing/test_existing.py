"""Trials on a cluster that is named by its context. The shared sandbox plays that cluster."""

import json
from dataclasses import dataclass

import pytest
from support.waiting import until

from tenure import Manager, PermanentError, TenureError
from tenure.testing import ExistingCluster, Trial


@dataclass
class Small:
    size: int = 1


@dataclass
class Wide:
    colour: str = ""


def operator(group, spec=Small):
    manager = Manager("kept")
    things = manager.crd("Thing", f"{group}.example.com/v1", spec=spec)

    @manager.controller(things, owns=["configmaps"])
    async def reconcile(thing, ctx):
        made = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": thing.metadata.name}}
        await ctx.kube.apply(made, owner=thing)

    return manager


def thing(group, **spec):
    kind = {"apiVersion": f"{group}.example.com/v1", "kind": "Thing"}
    return kind | {"metadata": {"name": "a"}, "spec": spec}


@pytest.fixture
def cluster(tenure_sandbox, tmp_path, monkeypatch):
    """The kubeconfig has no current context, and its authority is inline, as kind writes it."""
    config = json.loads(tenure_sandbox.kubectl("config", "view", "--flatten", "-o=json"))
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config | {"current-context": ""}))
    monkeypatch.setenv("KUBECONFIG", str(path))
    return ExistingCluster("master-0")


def test_a_restricted_trial_works_there_and_removes_its_namespace(
    cluster, tenure_sandbox, namespace
):
    for spec in (Small, Wide):
        with Trial(operator(namespace, spec), cluster, restricted=True) as trial:
            trial.apply(thing(namespace))
            trial.settle()
            assert trial.get("configmaps", "a")
        query = ["--ignore-not-found", "-o=jsonpath={.status.phase}"]
        assert tenure_sandbox.kubectl("get", "namespace", trial.namespace, *query) != "Active"


def test_a_crd_that_no_trial_made_is_used_only_as_it_is(cluster, tenure_sandbox, namespace, capsys):
    with pytest.raises(SystemExit):
        operator(namespace).main(["manifests", "--crds"])
    tenure_sandbox.kubectl("apply", "-f-", input=capsys.readouterr().out)
    stored = ["get", "crd", f"things.{namespace}.example.com", "-o=jsonpath={.spec}"]
    before = until(lambda: tenure_sandbox.kubectl(*stored))
    with Trial(operator(namespace), cluster) as trial:
        assert trial.apply(thing(namespace))["spec"] == {"size": 1}
    refused = pytest.raises(TenureError, match="a trial replaces only")
    with refused, Trial(operator(namespace, Wide), cluster):
        pass
    assert tenure_sandbox.kubectl(*stored) == before


def test_the_cluster_and_the_webhooks_address_must_be_named(cluster, namespace):
    manager = operator(namespace)

    @manager.validate("configmaps")
    def refuse(obj, old):
        if obj["metadata"]["name"] == "bad":
            raise PermanentError("not that one")

    with pytest.raises(TenureError, match="never uses the current context"):
        ExistingCluster("")
    with pytest.raises(TenureError, match="with no port"):
        ExistingCluster("master-0", webhook_host="127.0.0.1:9443")
    with pytest.raises(TenureError, match="webhook_host="), Trial(manager, cluster):
        pass
    reachable = ExistingCluster("master-0", webhook_host="127.0.0.2")
    with Trial(manager, reachable) as trial, pytest.raises(TenureError, match="not that one"):
        trial.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bad"}})


def test_what_was_there_is_changed_only_if_taken_in_and_is_let_go(
    cluster, tenure_sandbox, namespace
):
    manager, theirs = Manager("tenants"), {"apiVersion": "v1", "kind": "Namespace"}
    theirs["metadata"] = {"name": namespace}
    things = manager.crd("Thing", f"{namespace}.example.com/v1", spec=Small, namespaced=False)

    @manager.controller(things)
    async def reconcile(thing, ctx):
        await ctx.kube.apply(theirs, owner=thing, adopt=True)

    with Trial(manager, cluster) as trial:
        for write in (trial.apply, trial.delete):
            with pytest.raises(TenureError, match="before this trial"):
                write(theirs)
        trial.apply(thing(namespace))
        with pytest.raises(AssertionError, match="before this trial"):
            trial.settle()
        trial.patch(theirs, {})
        trial.restart()
        trial.settle()
        assert trial.get("namespaces", namespace)["metadata"]["ownerReferences"]
    left = json.loads(tenure_sandbox.kubectl("get", "namespace", namespace, "-o=json"))
    assert not left["metadata"].keys() & {"ownerReferences", "deletionTimestamp"}
