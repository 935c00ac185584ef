"""What the real Helm makes of a chart. `tests/nodes` installs one."""

import json
import sys

import pytest
import yaml
from support import processes
from support.building import ROOT
from support.fleet import TENURE
from support.tools import helm
from support.waiting import succeeds, until

from tenure import Manager

PROGRAMS = {
    "built-in": [*TENURE, "manifests", "--controllers=catalog,deployer", "--namespace-guard"],
    "operator": [sys.executable, ROOT / "examples" / "database_operator.py", "manifests"],
}


def essence(node):
    """An object without what means nothing to the API server, or something only to Helm."""
    if isinstance(node, list):
        return list(map(essence, node))
    if not isinstance(node, dict):
        return node
    kept = {key: essence(each) for key, each in node.items() if key != "helm.sh/resource-policy"}
    return {key: each for key, each in kept.items() if each not in (None, [], {})}


def by_name(text):
    objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): essence(each) for each in objects}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_chart_gives_the_plain_manifests_in_the_releases_namespace(program, tmp_path):
    command, chart = [*PROGRAMS[program], "--image=a/b:1.10", "--alerts", "--peers"], tmp_path / "c"
    processes.run([*command, "--helm", chart])
    helm(chart, "lint", "--strict", "--kube-version=1.34.0", chart)
    made = by_name(helm(chart, "template", "r", chart, "-n", "123", "--kube-version=1.34.0"))
    plain = by_name(processes.run([*command, "-n", "123"]).stdout)
    assert made == {key: each for key, each in plain.items() if not key[1].endswith(".moved")}


def test_each_value_reaches_its_place_and_braces_stay_text(tmp_path):
    manager, chart = Manager("mine"), tmp_path / "chart"
    data = {"page": "{{ .Values.secret }} {{{x}}}\n---\n"}
    manager.include(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}
    )
    with pytest.raises(SystemExit, match="0"):
        manager.main(["manifests", "--on-masters", "--helm", str(chart)])
    values = {
        "image": {"repository": "example.com/mine", "tag": "7"},
        "resources": {"limits": {"memory": "2Gi"}},
        "env": [{"name": "A", "value": "no"}],
        "envFrom": [{"secretRef": {"name": "login"}}],
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "infra"},
        "tolerations": [{"key": "infra", "operator": "Exists"}],
        "serviceAccount": {"annotations": {"example.com/role": "007"}},
    }
    (given := tmp_path / "values.json").write_text(json.dumps(values))
    template = ["template", "r", chart, "--kube-version=1.34.0"]

    def objects(*flags):
        text = helm(chart, *template, "-f", given, *flags)
        return {each["kind"]: each for each in filter(None, yaml.safe_load_all(text))}

    made = objects()
    pod = made["DaemonSet"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (container["image"], made["ConfigMap"]["data"]) == ("example.com/mine:7", data)
    assert container["resources"]["limits"] == {"memory": "2Gi"}
    assert (container["env"][-1:], container["envFrom"]) == (values["env"], values["envFrom"])
    assert pod["imagePullSecrets"] == values["imagePullSecrets"]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "infra"}
    assert len(pod["tolerations"]) == 3 and pod["tolerations"][-1:] == values["tolerations"]
    assert made["ServiceAccount"]["metadata"]["annotations"] == {"example.com/role": "007"}

    spread = objects("--set=replicaCount=3", "--set=image=other@sha256:f")
    assert "DaemonSet" not in spread and "PodDisruptionBudget" in spread
    assert spread["Deployment"]["spec"]["replicas"] == 3
    assert "'image': 'other@sha256:f'" in str(spread["Deployment"])
    with pytest.raises(AssertionError, match=r"set image\.repository"):
        helm(chart, *template)
    with pytest.raises(AssertionError, match="put it in quotes"):
        objects("--set-json=image.tag=1.10")


def test_a_release_that_never_starts_can_be_upgraded_and_leaves_its_data(
    tenure_sandbox, namespace, tmp_path
):
    manager, chart, data = (
        Manager("strict", namespace=namespace),
        tmp_path / "c",
        f"{namespace}-data",
    )
    manager.validate("secrets", name="check")(lambda obj, old: None)
    manager.include({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": data}})
    with pytest.raises(SystemExit, match="0"):
        manager.main(["manifests", "--image=a", "--helm", str(chart)])

    def run(*args):
        return helm(chart, *args, "-n", namespace, kubeconfig=tenure_sandbox.kubeconfig)

    run("install", "r", chart)
    probe = ["-n", namespace, "create", "secret", "generic", "a", "--dry-run=server"]
    until(lambda: not succeeds(tenure_sandbox.kubectl, *probe))
    run("upgrade", "r", chart, "--set=replicaCount=1")
    assert [each["status"] for each in json.loads(run("list", "-o=json"))] == ["deployed"]
    run("uninstall", "r")
    assert "Active" in tenure_sandbox.kubectl("get", "namespace", data)
