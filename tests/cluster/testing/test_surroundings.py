"""A trial's surroundings: further namespaces, other tests' objects, flags and others' CRDs."""

import pytest
import yaml
from support.things import Spec, config, declare, thing

import tenure
from tenure.testing import Trial, explore
from tenure.testing.setting import Setting

GROUP = "spanning.tenure.test"


def placed(obj, namespace):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def named(kind, name, version="v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}


def copier(elsewhere=()):
    """Each Original is copied to every namespace, which is found by a cache and by a list."""
    manager = tenure.Manager("copier")
    originals = manager.crd("Original", f"{GROUP}/v1", spec=Spec, namespaced=False)
    namespaces = manager.cache("namespaces")

    def everything(_):
        return [each.metadata.name for each in originals.list()]

    @manager.controller(originals, owns=["configmaps"], watches={namespaces: everything})
    async def reconcile(obj, ctx):
        found = [*namespaces.list(), *await ctx.kube.list("namespaces")]
        for place in sorted({*elsewhere, *(each["metadata"]["name"] for each in found)}):
            await ctx.kube.apply(placed(config(obj.metadata.name), place), owner=obj)

    return manager


def test_an_operator_spans_its_trials_namespaces_and_meets_no_others(tenure_sandbox, namespace):
    with (
        Trial(copier([namespace]), tenure_sandbox, restricted=True) as trial,
        Trial(copier(), tenure_sandbox) as other,
    ):
        trial.apply(named("Original", trial.namespace, f"{GROUP}/v1"))
        trial.settle()
        team = trial.add_namespace("team")
        trial.settle()
        for place in (team, namespace):
            trial.delete(copy := trial.get("configmaps", trial.namespace, place))
            trial.settle()
            again = trial.get("configmaps", trial.namespace, place)
            assert again["metadata"]["uid"] != copy["metadata"]["uid"]
        other.settle()
        assert (other.writes, other.list(f"originals.{GROUP}")) == ([], [])
        places = {each.body["metadata"]["namespace"] for each in trial.writes}
        assert places == {trial.namespace, team, namespace}
    assert trial.namespace not in tenure_sandbox.kubectl("-n", namespace, "get", "configmaps")


def test_explore_follows_an_operator_across_namespaces(tenure_sandbox):
    def story(trial):
        trial.add_namespace("team")
        trial.apply(named("Original", trial.namespace, f"{GROUP}/v1"))

    result = explore(copier, tenure_sandbox, story, only="crash:*:2", restricted=True)
    assert len(result.passed) == 1


def test_applying_a_namespace_brings_in_its_objects_and_the_webhooks(tenure_sandbox, namespace):
    manager, seen = tenure.Manager("guard"), set()

    @manager.controller(configs := manager.cache("configmaps", labels="guarded"))
    async def reconcile(obj, ctx):
        seen.add((obj["metadata"]["namespace"], obj["metadata"]["name"]))

    @manager.validate(configs)
    def check(obj, old):
        raise tenure.PermanentError("not here")

    with Trial(manager, tenure_sandbox) as trial:
        tenure_sandbox.kubectl("-n", namespace, "create", "configmap", "theirs")
        tenure_sandbox.kubectl("-n", namespace, "label", "configmap", "theirs", "guarded=yes")
        trial.settle()
        assert not seen
        trial.apply(named("Namespace", namespace))
        trial.settle()
        assert seen == {(namespace, "theirs")}
        trial.restart()
        for place in (namespace, trial.add_namespace("team")):
            with pytest.raises(tenure.ApiError, match="not here"):
                trial.apply(placed(config("new", {"guarded": "yes"}), place))
    assert "theirs" in tenure_sandbox.kubectl("-n", namespace, "get", "configmaps")


def flagged():
    manager, things = declare()
    manager.flag("--region", required=True)
    manager.flag("--copies", type=int, default="2")

    @manager.controller(things)
    async def reconcile(obj, ctx):
        await ctx.kube.apply(config(manager.flags.region * manager.flags.copies), owner=obj)

    return manager


def test_flags_reach_the_manager_for_the_length_of_the_trial(tenure_sandbox):
    with Trial(manager := flagged(), tenure_sandbox, flags="--region eu") as trial:
        trial.restart()
        trial.apply(thing())
        trial.settle()
        assert trial.get("configmaps", "eueu")
    assert manager.flags.region is None


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], r"required: --region; give .* flags="),
        (["--region=eu", "--copies=many"], "invalid int"),
        (["--region=eu", "--watch-namespace=a"], "sets --watch-namespace itself"),
    ],
)
def test_flags_that_would_not_work_are_refused(tenure_sandbox, flags, complaint):
    with pytest.raises(tenure.TenureError, match=complaint):
        explore(flagged, tenure_sandbox, print, flags=flags)


RELEASE = """
apiVersion: apps/v1
kind: Deployment
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: charts.vendor.tenure.test}
spec:
  group: vendor.tenure.test
  scope: Namespaced
  names: {plural: charts, kind: Chart}
  conversion: {strategy: Webhook}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          match:
            type: string
            enum:
            - =
---
"""


def test_another_projects_crds_are_installed_from_its_release(tenure_sandbox, tmp_path):
    (tmp_path / "release.yaml").write_text(RELEASE, encoding="utf-16")
    manager, seen = tenure.Manager("charts"), []

    @manager.controller("charts.vendor.tenure.test")
    async def reconcile(obj, ctx):
        seen.append(obj["match"])

    with Trial(manager, tenure_sandbox, crds=tmp_path) as trial:
        trial.apply(named("Chart", "a", "vendor.tenure.test/v1") | {"match": "="})
        trial.settle()
    assert seen == ["="]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "No such file"), ("a: [", "cannot read"), (yaml.dump(config("a")), "holds no Custom")],
)
def test_a_file_without_crds_is_refused(tmp_path, content, complaint):
    if content:
        (tmp_path / "crds.yaml").write_text(content)
    with pytest.raises(tenure.TenureError, match=complaint):
        Setting.of(False, (), [tmp_path / "crds.yaml"])


def test_settle_waits_for_an_optional_cache_to_find_its_crd(tenure_sandbox):
    (vendor := tenure.Manager("vendor")).crd("Late", f"{GROUP}/v1", spec=Spec)
    manager = tenure.Manager("patient")
    late = manager.cache(f"lates.{GROUP}", optional=True)
    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(vendor.declarations.definitions[0].crd)
        trial.apply(named("Late", "a", f"{GROUP}/v1"))
        trial.settle()
        assert len(late.list()) == 1
