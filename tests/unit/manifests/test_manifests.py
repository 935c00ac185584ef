"""What `tenure manifests` prints and refuses."""

import pytest
import yaml
from support.fleet import error_line, tenure
from support.installing import of_kind, printed

from tenure import Manager
from tenure.durations import seconds


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give --image"),
        (["--image="], "not an image"),
        (["--image=a b\x1b[2J"], "not an image"),
        (["--image=a", "-n", "Prod"], "not a namespace"),
        (["--image=a", "--replicas=0"], "1 to 100"),
        (["--image=a", "--replicas=three"], "1 to 100"),
        (["--helm=chart", "-n", "a"], "takes its namespace from the release"),
        (["--helm="], "name a folder"),
        (["--helm=/dev/null/chart"], "cannot write a chart"),
        (["--image=a", "--controllers=nope"], "no controller 'nope'"),
        (["--image=a", "--allow-broker-network=10.0.0.1/8"], "not a network"),
    ],
)
def test_bad_flags_get_one_line_and_no_manifests(flags, cause):
    result = tenure("manifests", *flags)
    assert cause in error_line(result)
    assert not result.stdout and "\x1b" not in result.stderr


def test_crds_need_no_image_and_come_with_the_policies_of_any_installation():
    result = tenure("manifests", "--crds")
    assert (result.returncode, result.stderr) == (0, "")
    kinds = ("CustomResourceDefinition", "ValidatingAdmissionPolicy")
    whole = of_kind(printed("-n", "other"), *kinds, "ValidatingAdmissionPolicyBinding")
    assert len(whole) == 8 + 2 * 10 and list(yaml.safe_load_all(result.stdout)) == whole


def test_the_catalog_is_the_default_and_brings_its_policies():
    text = printed()
    assert text == printed("--controllers=catalog")
    policies = of_kind(text, "ValidatingAdmissionPolicy")
    bound = [b["spec"]["policyName"] for b in of_kind(text, "ValidatingAdmissionPolicyBinding")]
    assert bound and bound == [policy["metadata"]["name"] for policy in policies]
    assert "servicecatalog" not in printed("--controllers=")


@pytest.mark.parametrize(
    ("flags", "names", "warned"),
    [
        ([], ["tenure-system"], False),
        (["-n", "shared"], [], True),
        (["-n", "shared", "--create-namespace"], ["shared"], False),
        (["-n", "kube-system"], [], False),
        (["-n", "default", "--create-namespace"], [], False),
    ],
)
def test_only_tenures_own_namespace_is_printed_unasked(flags, names, warned):
    result = tenure("manifests", "--image=a", "--controllers=", *flags)
    found = [each["metadata"] for each in of_kind(result.stdout, "Namespace")]
    assert [each["name"] for each in found] == names
    assert all(("labels" in each) == (each["name"] == "tenure-system") for each in found)
    assert ("--create-namespace" in result.stderr and "prune" in result.stderr) is warned
    assert bool(result.stderr) is warned


def test_an_operator_prints_no_namespace_unasked_and_names_each_that_it_needs(capsys):
    def run(*flags):
        with pytest.raises(SystemExit, match="0"):
            Manager("locks/mine").main(["manifests", "--image=a", "-n", "db", *flags])
        out, err = capsys.readouterr()
        return [each["metadata"]["name"] for each in of_kind(out, "Namespace")], err

    names, note = run()
    assert not names and "namespace db " in note and "namespace locks " in note
    assert run("--create-namespace") == (["db", "locks"], "")


def test_only_controllers_bring_wide_rights():
    def granted(controllers):
        roles = of_kind(printed(f"--controllers={controllers}"), "ClusterRole")
        assert roles
        return [rule for role in roles for rule in role["rules"]]

    namesakes, servers = granted("")
    assert (servers["verbs"], servers["resourceNames"]) == (["get"], ["kubernetes"])
    assert (namesakes["verbs"], namesakes["resourceNames"]) == (
        ["list"],
        ["tenure-controller-manager"],
    )
    assert {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]} in granted("catalog")


def test_the_pod_names_no_user_and_drains_before_it_is_killed():
    (daemons,) = of_kind(printed(), "DaemonSet")
    pod = daemons["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert not {"runAsUser", "runAsGroup", "fsGroup"} & {
        *pod["securityContext"],
        *container["securityContext"],
    }
    (grace,) = (arg.partition("=")[2] for arg in container["args"] if arg.startswith("--grace="))
    assert seconds(grace, "grace") < pod["terminationGracePeriodSeconds"]


def test_monitoring_is_optional_and_scrapes_the_pods():
    assert of_kind(printed(), "PodMonitor", "PrometheusRule") == []
    daemons, monitor = of_kind(printed("--alerts"), "DaemonSet", "PodMonitor")
    pod = daemons["spec"]["template"]
    assert monitor["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    (port,) = pod["spec"]["containers"][0]["ports"]
    assert [each["port"] for each in monitor["spec"]["podMetricsEndpoints"]] == [port["name"]]


def operator_manifests(capsys, manager, *flags):
    with pytest.raises(SystemExit) as ended:
        manager.main(["manifests", "--image=a", *flags])
    out, err = capsys.readouterr()
    return err if ended.value.code else out


def test_the_network_policy_opens_each_port_of_the_pods_and_their_services(capsys):
    manager = Manager("mine")
    manager.validate("configmaps", name="check")(lambda obj, old, ctx: None)
    spec = {"selector": {"app.kubernetes.io/name": "mine"}, "ports": [{"port": 9090}]}
    manager.include(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec}
    )
    text = operator_manifests(capsys, manager, "--peers", "--webhook-port=10250")
    policy, pods, budget = of_kind(text, "NetworkPolicy", "Deployment", "PodDisruptionBudget")
    (container,) = pods["spec"]["template"]["spec"]["containers"]
    anybody, peers = policy["spec"]["ingress"]
    assert [each["port"] for each in anybody["ports"]] == [8080, 10250, 9090]
    assert [each["containerPort"] for each in container["ports"]] == [8080, 8081, 10250]
    assert peers["from"] == [{"podSelector": pods["spec"]["selector"]}]
    assert "--webhook-listen=:10250" in container["args"]
    assert budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
    for port in ("443", "8080", "70000", "x"):
        assert "such as 10250" in operator_manifests(capsys, manager, f"--webhook-port={port}")


def test_a_confined_operator_reads_volume_attributes_classes_in_the_whole_cluster(capsys):
    manager = Manager("mine", namespace="db")
    manager.needs("volumeattributesclasses.storage.k8s.io", "get")
    (role,) = of_kind(operator_manifests(capsys, manager), "ClusterRole")
    assert ["volumeattributesclasses"] in [rule["resources"] for rule in role["rules"]]


def test_a_chart_is_written_anew_unless_it_was_edited(tmp_path):
    values, own = tmp_path / "values.yaml", tmp_path / "templates" / "own.yaml"
    assert tenure("manifests", "--helm", tmp_path, "--image=a:1").returncode == 0
    own.write_text("mine")
    assert tenure("manifests", "--helm", tmp_path, "--image=b:5000/c:2@sha256:f").returncode == 0
    image = {"repository": "b:5000/c", "tag": "2@sha256:f"}
    assert (yaml.safe_load(values.read_text())["image"], own.read_text()) == (image, "mine")
    values.write_text(edited := values.read_text().replace("128Mi", "1Gi"))
    assert "would be lost" in error_line(tenure("manifests", "--helm", tmp_path))
    assert values.read_text() == edited
