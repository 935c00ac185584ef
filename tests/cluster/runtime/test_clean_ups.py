"""Clean-ups run whatever has become of an object, and its owner hears of what goes wrong."""

import json
import sys

import msgspec
import pytest
from support.fleet import tenure as command
from support.things import config
from support.waiting import until

import tenure
from tenure.testing import Trial

FINALIZER = "example.com/ours"


class Data(msgspec.Struct):
    size: str = "2"

    def __post_init__(self):
        if int(self.size) % 2:
            raise ValueError(f"the size must be even, not {self.size}")


class Config(msgspec.Struct):
    metadata: dict
    data: Data


def operator(story, labels=""):
    manager = tenure.Manager("op")
    configs = manager.cache("configmaps", labels=labels, type=Config)

    async def clean_up(obj, ctx):
        if obj.metadata["name"] != "kube-root-ca.crt":
            story.append(f"clean up {obj.metadata['name']} {obj.data.size}")

    @manager.controller(configs, finalizer=(FINALIZER, clean_up))
    async def reconcile(obj, ctx):
        if obj.metadata["name"] != "kube-root-ca.crt":
            story.append(f"reconcile {obj.metadata['name']}")

    return manager


def test_an_object_that_stopped_fitting_is_reported_and_still_cleaned_up(tenure_sandbox):
    with Trial(operator(story := []), tenure_sandbox) as trial:
        trial.apply(config("a", size="2"))
        trial.settle()
        trial.apply(config("a", size="31337"))
        (event,) = until(lambda: trial.events)
        assert (event["type"], event["reason"]) == ("Warning", "DoesNotFit")
        assert "the size must be even, not ... - at `$.data`" in event["message"]
        trial.delete(config("a"))
        trial.settle()
        assert not trial.get("configmaps", "a")
    assert story == ["reconcile a", "clean up a 31337"]


def test_an_object_outside_the_selector_is_cleaned_up_at_its_deletion_if_ours(tenure_sandbox):
    with Trial(operator(story := [], "team=a"), tenure_sandbox, restricted=True) as trial:
        theirs = config("theirs", {"team": "b"}, size="2")
        theirs["metadata"]["finalizers"] = [FINALIZER]
        for obj in (config("a", {"team": "a"}, size="2"), theirs):
            trial.apply(obj)
        trial.settle()
        trial.apply(config("a", size="4"))
        trial.settle()
        assert story == ["reconcile a"]
        for name in ("a", "theirs"):
            trial.delete(config(name))
        trial.settle()
        assert trial.get("configmaps", "theirs") and not trial.get("configmaps", "a")
        trial.patch(theirs, {"metadata": {"finalizers": None}})
    assert story == ["reconcile a", "clean up a 4"]


def test_an_object_that_left_and_was_deleted_while_nobody_led_is_cleaned_up(tenure_sandbox):
    manager, between_runs = operator(story := [], "team=a"), []

    @manager.lifespan
    async def meanwhile(ctx):
        for words in between_runs:
            tenure_sandbox.kubectl("-n", trial.namespace, *words.split())
        yield

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(config("a", {"team": "a"}, size="2"))
        trial.settle()
        between_runs += ["label configmap a team-", "delete configmap a --wait=false"]
        trial.restart()
        trial.settle()
        assert not trial.get("configmaps", "a")
    assert story == ["reconcile a", "clean up a 2"]


@pytest.mark.parametrize("labels", ["", "team=a"])
def test_an_object_whose_deletion_overtakes_its_finalizer_is_cleaned_up(tenure_sandbox, labels):
    manager = operator(story := [], labels)

    @manager.validate("configmaps", operations=["DELETE"])
    def overtake(obj, old, ctx):
        """The server has found no finalizer by now, and does not look again."""
        if not story:
            patch = json.dumps({"data": {"size": "2"}})
            tenure_sandbox.kubectl("-n", trial.namespace, "patch", "configmap", "a", "-p", patch)
            until(lambda: story)

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(config("a", {"team": "a"}, size="1"))
        tenure_sandbox.kubectl("-n", trial.namespace, "delete", "configmap", "a")
        until(lambda: story[1:])
        trial.apply(config("a", {"team": "a"}, size="4"))
        trial.settle()
        assert story == ["reconcile a", "clean up a 2", "reconcile a"]


@pytest.mark.full
def test_the_doctor_lists_an_object_while_it_keeps_failing(tenure_sandbox):
    manager = tenure.Manager("op")

    @manager.controller("configmaps")
    def reconcile(obj, ctx):
        if "password" in obj.get("data", {}):
            sys.exit(obj["data"]["password"])

    with Trial(manager, tenure_sandbox) as trial:
        names = ("failing", "recovered", "deleted")
        for name in names:
            trial.apply(config(name, password="hunter2"))
        until(lambda: len(trial.events) == len(names))
        trial.patch(config("recovered"), {"data": None})
        trial.delete(config("deleted"))
        kubectl = ("-n", trial.namespace, "get", "events")
        until(lambda: "Recovered" in tenure_sandbox.kubectl(*kubectl))
        assert "hunter2" not in str(trial.events)
        flags = ("--kubeconfig", tenure_sandbox.kubeconfig, "-n", trial.namespace, "-o", "json")
        (finding,) = json.loads(command("doctor", *flags).stdout)
        assert finding["object"] == f"ConfigMap {trial.namespace}/failing"
        assert "keeps failing with RuntimeError" in finding["evidence"][0]
        trial.delete(config("failing"))
