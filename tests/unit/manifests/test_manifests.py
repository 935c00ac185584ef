"""What `tenure manifests` prints and refuses."""

import pytest
import yaml
from support.fleet import error_line, tenure
from support.installing import of_kind, printed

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
        (["--image=a", "--controllers=nope"], "no controller 'nope'"),
    ],
)
def test_bad_flags_get_one_line_and_no_manifests(flags, cause):
    result = tenure("manifests", *flags)
    assert cause in error_line(result)
    assert not result.stdout and "\x1b" not in result.stderr


def test_crds_need_no_image_and_come_alone():
    result = tenure("manifests", "--crds")
    assert result.returncode == 0
    crds = list(yaml.safe_load_all(result.stdout))
    assert len(crds) == 8 and crds == of_kind(printed(), "CustomResourceDefinition")


def test_the_catalog_is_the_default_and_brings_its_policies():
    text = printed()
    assert text == printed("--controllers=catalog")
    policies = of_kind(text, "ValidatingAdmissionPolicy")
    bound = [b["spec"]["policyName"] for b in of_kind(text, "ValidatingAdmissionPolicyBinding")]
    assert bound and bound == [policy["metadata"]["name"] for policy in policies]
    assert "servicecatalog" not in printed("--controllers=")


def test_other_namespaces_get_no_policy():
    assert of_kind(printed("-n", "kube-system"), "Namespace") == []
    (shared,) = of_kind(printed("-n", "shared"), "Namespace")
    assert shared["metadata"] == {"name": "shared"}


def test_only_controllers_bring_rights_outside_the_namespace():
    def granted(controllers):
        (role,) = of_kind(printed(f"--controllers={controllers}"), "ClusterRole")
        return role["rules"]

    assert granted("") == []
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
