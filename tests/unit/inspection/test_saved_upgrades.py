"""The upgrade rules and `namespace explain`, on saved evidence."""

from copy import deepcopy

import pytest
import yaml
from support.objects import at, configmap, lease, legacy, meta, node, pod


def kubelet(version, name="node-a"):
    return node(name) | {"status": {"nodeInfo": {"kubeletVersion": version}}}


def budget(allowed, pods=1):
    status = {"disruptionsAllowed": allowed, "expectedPods": pods, "currentHealthy": pods}
    return meta("PodDisruptionBudget", "op", "ns", "policy/v1", uid="1") | {
        "spec": {"minAvailable": 1},
        "status": status,
    }


def webhook(policy="Fail"):
    service = {"service": {"namespace": "gate", "name": "gate"}}
    rules = [{"operations": ["*"], "apiGroups": ["*"], "resources": ["*"]}]
    hook = {
        "name": "gate.example.com",
        "failurePolicy": policy,
        "clientConfig": service,
        "rules": rules,
    }
    return meta("ValidatingWebhookConfiguration", "gate", None) | {"webhooks": [hook]}


def backend(ready):
    labels = {"kubernetes.io/service-name": "gate"}
    return meta("EndpointSlice", "gate-1", "gate", labels=labels) | {
        "endpoints": [{"conditions": {"ready": ready}}]
    }


def cron_job(**metadata):
    return meta("CronJob", "nightly", "ns", "batch/v1beta1", **metadata) | {"spec": {}}


def written_by(manager, version):
    return cron_job(uid="1", managedFields=[{"manager": manager, "apiVersion": f"batch/{version}"}])


HEALTHY = [kubelet("v1.23.4"), budget(1), webhook(), backend(True), lease("op", "op-0")]
METRIC = (
    'apiserver_requested_deprecated_apis{group="example.k8s.io",removed_release="1.25",'
    'resource="widgets",subresource="",version="v1beta1"} 1\n'
)
COUNTED = meta("APIRequestCount", "cronjobs.v1beta1.batch", None) | {
    "status": {
        "removedInRelease": "1.25",
        "currentHour": {
            "byNode": [
                {"byUser": [{"username": "ci"}, {"username": "system:kube-controller-manager"}]}
            ]
        },
    }
}


@pytest.mark.parametrize(
    ("version", "more", "rules"),
    [
        ("1.25", [], []),
        ("v1.25.3", [legacy("old", "op-0")], ["removed-lock"]),
        ("1.23", [legacy("old", "op-0")], []),
        ("1.25", [legacy("op", "op-0")], []),
        ("1.28", [legacy("op", "op-0"), kubelet("v1.27.1")], ["removed-lock"]),
        ("4.12", [cron_job()], ["removed-api"]),
        ("1.24", [cron_job()], []),
        ("1.25", [written_by("helm", "v1beta1")], ["removed-api"]),
        ("1.25", [written_by("helm", "v1")], []),
        ("1.25", [written_by("kube-controller-manager", "v1beta1")], []),
        ("1.26", [written_by("helm", "v1beta1"), kubelet("v1.25.0")], []),
        ("1.25", [COUNTED], ["removed-api"]),
        ("1.25", METRIC, ["removed-api"]),
        ("1.26", [], ["kubelet-skew"]),
        ("1.28", [kubelet("v1.25.9-gke.1")], []),
        ("1.29", [kubelet("v1.25.9-gke.1")], ["kubelet-skew"]),
        ("1.25", [budget(0)], ["blocked-drain"]),
        ("1.25", [budget(0, pods=0)], []),
    ],
)
def test_what_an_upgrade_would_meet(tenure, version, more, rules):
    result = tenure(f"doctor --upgrade-to {version}", HEALTHY, more)
    assert ([each["rule"] for each in result.json], result.status) == (rules, int(bool(rules)))
    assert tenure("doctor", HEALTHY, more).json in ([], None)


@pytest.mark.parametrize(
    ("objects", "status", "said"),
    [
        ([webhook(), backend(False)], 1, "has no ready endpoints"),
        ([webhook(), meta("Service", "other", "gate")], 1, "does not exist"),
        ([webhook("Ignore"), backend(False)], 0, ""),
        ([webhook()], 2, "cannot tell whether the webhooks at gate/gate run"),
        ([], 2, "collect kubectl get validatingwebhookconfigurations"),
    ],
)
def test_a_webhook_is_dead_alive_or_said_to_be_unknown(tenure, objects, status, said):
    result = tenure("doctor --upgrade-to 1.25", [*HEALTHY[:2], *objects])
    assert result.status == status and said in result.out + result.err


@pytest.mark.parametrize("version", ["latest", "2.0", "1", "3.11"])
def test_a_bad_version_is_refused(tenure, version):
    assert "write it like 1.33" in tenure(f"doctor --upgrade-to {version}", HEALTHY).err


def namespace(name, **metadata):
    made = meta("Namespace", name, None, creationTimestamp=at(-9000), **metadata)
    return made | {"spec": {"finalizers": ["kubernetes"]}}


REMAINING = {"type": "NamespaceFinalizersRemaining", "status": "True", "lastTransitionTime": at(0)}
STUCK = namespace("ns", deletionTimestamp=at(-600)) | {
    "status": {"conditions": [REMAINING | {"message": "example.com/held in 1 resource instances"}]}
}


def test_the_other_upgrade_rules_read_a_must_gather(tenure):
    down = {"conditions": [{"type": "Available", "status": "False", "message": "no endpoints"}]}
    service = {"service": {"namespace": "ns", "name": "metrics"}}
    template = {
        "spec": {"containers": [{"env": [{"name": "KUBERNETES_MASTER", "value": "192.0.2.1"}]}]}
    }
    wide = "mg/cluster-scoped-resources"
    files = {
        "mg/namespaces/ns/ns.yaml": STUCK,
        "mg/namespaces/ns/apps/deployments.yaml": meta("Deployment", "old", "ns")
        | {"spec": {"template": template}},
        f"{wide}/apiregistration.k8s.io/apiservices/m.yaml": meta("APIService", "m", None)
        | {"spec": service, "status": down},
        f"{wide}/apiextensions.k8s.io/customresourcedefinitions/w.yaml": meta(
            "CustomResourceDefinition", "w", None
        )
        | {"status": {"storedVersions": ["v1beta1", "v1"]}},
    }
    found = tenure("doctor", {path: yaml.dump(obj) for path, obj in files.items()}).json
    rules = ["unavailable-api", "stuck-namespace", "stored-versions", "fixed-master"]
    assert [each["rule"] for each in found] == rules


def test_orphans_need_a_whole_list_of_namespaces(tenure):
    left = configmap("left", "gone", deletionTimestamp=at(0))
    objects = [lease("op", "op-0", namespace="default"), left, namespace("default")]
    assert tenure("doctor", objects).json == []
    (finding,) = tenure("doctor", [*objects, namespace("kube-system")]).json
    assert (finding["rule"], finding["object"]) == ("orphans", "gone")


def test_a_saved_namespace_is_explained(tenure):
    held = meta("Policy", "p", "ns", "example.com/v1", finalizers=["example.com/held"])
    objects = [STUCK, held, pod("elsewhere", "other"), configmap("c"), webhook(), backend(False)]
    result = tenure("namespace explain ns", objects)
    subjects = ["policies.example.com/p", "validatingwebhookconfigurations/gate"]
    assert ([each["subject"] for each in result.json["blockers"]], result.status) == (subjects, 1)
    assert result.json["otherContent"] == {"configmaps": ["c"]} and "10m" in result.json["summary"]

    assert "example.com/held" in tenure("namespace explain ns", [STUCK]).out
    assert "has no Namespace ns" in tenure("namespace explain ns", [held]).err
    unsure = tenure("namespace explain ns", [namespace("ns")])
    assert unsure.status == 2 and "only what was collected" in unsure.err


def test_what_cannot_hold_up_an_upgrade_is_no_finding(tenure):
    unhealthy, no_rules, old, counted = budget(0), webhook(), webhook(), deepcopy(COUNTED)
    unhealthy["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
    unhealthy["status"]["currentHealthy"] = 0
    del no_rules["webhooks"][0]["rules"], old["webhooks"][0]["failurePolicy"]
    old["apiVersion"] = "admissionregistration.k8s.io/v1beta1"
    old["metadata"]["uid"] = "1"
    user = counted["status"]["currentHour"]["byNode"][0]["byUser"][0]
    user["userAgent"] = "kube-controller-manager/v1.23.4"
    for hook in (no_rules, old):
        objects = [kubelet("v1.23.4"), unhealthy, hook, backend(False), counted]
        assert tenure("doctor --upgrade-to 1.25", [*objects, lease("op", "op-0")]).json == []


@pytest.mark.parametrize(
    "broken",
    [
        budget(0) | {"spec": [1]},
        backend(True) | {"endpoints": [None]},
        meta("Endpoints", "gate", "gate") | {"subsets": [None]},
        meta("Service", "gate", "gate") | {"spec": "x"},
    ],
)
def test_a_malformed_object_is_named_by_its_kind(tenure, broken):
    result = tenure("doctor --upgrade-to 1.25", [*HEALTHY, broken])
    assert f"a {broken['kind']} is malformed" in result.err
