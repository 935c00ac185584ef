"""The doctor as the check before an upgrade."""

import pytest
from support.objects import EPOCH, at, meta

from tenure.inspection.doctor import Case, diagnose
from tenure.inspection.evidence import Evidence, Source
from tenure.inspection.sources.objects import absorb


def namespace(deleted, *true):
    conditions = [{"type": kind, "status": "True", "message": kind} for kind in true]
    return meta("Namespace", "x", None, deletionTimestamp=at(deleted)) | {
        "status": {"conditions": conditions}
    }


def api(available):
    spec = {"service": {"namespace": "a", "name": "b"}}
    status = {"conditions": [{"type": "Available", "status": available}]}
    return meta("APIService", "v1.x", None) | {"spec": spec, "status": status}


def crd(*versions):
    return meta("CustomResourceDefinition", "w.x", None) | {"status": {"storedVersions": versions}}


def config(address):
    custom = {"environment": [{"name": "OPENSHIFT_MASTER", "value": address}]}
    return meta("DeploymentConfig", "web", "ns") | {"spec": {"strategy": {"customParams": custom}}}


@pytest.mark.parametrize(
    ("obj", "rules"),
    [
        (meta("Namespace", "x", None), []),
        (namespace(-30, "NamespaceContentRemaining"), []),
        (namespace(-30, "NamespaceFinalizersRemaining"), ["stuck-namespace"]),
        (namespace(-600), ["stuck-namespace"]),
        (api("True"), []),
        (api("False"), ["unavailable-api"]),
        (config("https://master-1.example.com:8443"), ["fixed-master"]),
        (config("https://kubernetes.example.com"), ["fixed-master"]),
        (config("https://kubernetes.default.svc"), []),
        (config("https://$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)"), []),
        (crd("v1"), []),
        (crd("v1alpha1", "v1"), ["stored-versions"]),
    ],
)
def test_an_obstacle_is_found_and_a_healthy_object_is_not(obj, rules):
    evidence = Evidence()
    absorb(evidence, obj, Source("cluster", read_at=EPOCH))
    assert [finding.rule for finding in diagnose(Case(evidence))] == rules
    assert not evidence.gaps
