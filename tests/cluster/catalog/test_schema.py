"""What the CRDs accept, keep and refuse. No manager runs."""

import json

import pytest
from support.waiting import until

from tenure import ApiError
from tenure.catalog.api.kinds import BINDINGS, CLUSTER, FAMILIES, INSTANCES, NAMESPACED
from tenure.catalog.definitions.schemas.common import MOST_SECRETS
from tenure.kube.client import MERGE_PATCH

# For its teardown, which leaves the next test's manager nothing to act on.
pytestmark = pytest.mark.usefixtures("start_manager")

BROKERS = CLUSTER.brokers
AUTH = {"secretRef": {"namespace": "ops", "name": "auth"}}
SOURCE = {"secretKeyRef": {"name": "s", "key": "k"}}
LEAST = {
    INSTANCES: {"clusterServiceClassExternalName": "db"},
    BINDINGS: {"instanceRef": {"name": "db"}},
}
for scope in FAMILIES:
    entry = {scope.field("BrokerName"): "acme", "externalName": "db", "externalID": "id-1"}
    LEAST[scope.brokers] = {"url": "https://broker.invalid"}
    LEAST[scope.classes] = entry
    LEAST[scope.plans] = entry | {scope.field("ClassRef"): {"name": "its-class"}}


def create(tenant, resource, **spec):
    return tenant.create(resource, "x", spec=LEAST[resource] | spec)


def write_status(tenant, resource, status):
    path = f"{resource.path(tenant.namespace, 'x')}/status"
    return tenant.api.request("PATCH", path, body={"status": status}, content_type=MERGE_PATCH)


def named(value):
    return getattr(value, "kind", None)


@pytest.mark.parametrize(
    ("resource", "spec", "cause"),
    [
        (BROKERS, {"url": None}, "url: Required"),
        (BROKERS, {"url": "broker.invalid"}, "must begin with http"),
        (BROKERS, {"url": "https://me:pw@broker.invalid"}, "use authInfo"),
        (BROKERS, {"caBundle": "eA==", "insecureSkipTLSVerify": True}, "not both"),
        (BROKERS, {"caBundle": "-----BEGIN"}, "caBundle"),
        (BROKERS, {"authInfo": {"basic": AUTH, "bearer": AUTH}}, "not both"),
        (BROKERS, {"authInfo": {"basic": {"secretRef": {"name": "a"}}}}, "namespace: Required"),
        (BROKERS, {"relistBehavior": "Often"}, "relistBehavior"),
        (BROKERS, {"relistDuration": "soon"}, "relistDuration"),
        (BROKERS, {"relistDuration": "0s"}, "positive"),
        (BROKERS, {"relistRequests": -1}, "relistRequests"),
        (CLUSTER.classes, {"externalID": ""}, "externalID"),
        (NAMESPACED.plans, {"serviceClassRef": None}, "serviceClassRef: Required"),
        (INSTANCES, {"clusterServiceClassExternalName": ""}, "exactly one"),
        (INSTANCES, {"serviceClassExternalName": "db"}, "exactly one"),
        (INSTANCES, {"clusterServicePlanName": "a"}, "only with clusterServiceClassName"),
        (INSTANCES, {"servicePlanExternalName": "a"}, "only with serviceClassExternalName"),
        (INSTANCES, {"externalID": "."}, "another id"),
        (INSTANCES, {"parameters": ["a"]}, "parameters"),
        (INSTANCES, {"parametersFrom": [{"secretKeyRef": {"name": "s"}}]}, "key: Required"),
        (INSTANCES, {"parametersFrom": [SOURCE] * (MOST_SECRETS + 1)}, "at most 16"),
        (BINDINGS, {"externalID": ".."}, "another id"),
        (BINDINGS, {"instanceRef": {}}, "name: Required"),
        (BINDINGS, {"secretName": "../other"}, "secretName"),
        (BINDINGS, {"secretTransforms": [{}]}, "at least 1"),
        (
            BINDINGS,
            {"secretTransforms": [{"removeKey": {"key": "a"}, "addKey": {"key": "b"}}]},
            "at most 1",
        ),
        (BINDINGS, {"secretTransforms": [{"addKeysFrom": AUTH}] * (MOST_SECRETS + 1)}, "16 times"),
    ],
    ids=named,
)
def test_a_bad_spec_is_refused_with_its_cause(tenant, resource, spec, cause):
    with pytest.raises(ApiError, match=cause):
        create(tenant, resource, **spec)


@pytest.mark.parametrize(
    ("resource", "before", "edit", "cause"),
    [
        (BROKERS, {"relistRequests": 2}, {"relistRequests": 1}, "cannot fall"),
        (CLUSTER.classes, {}, {"clusterServiceBrokerName": "other"}, "another broker"),
        (NAMESPACED.plans, {}, {"serviceBrokerName": "other"}, "another broker"),
        (INSTANCES, {}, {"clusterServiceClassExternalName": "other"}, "class cannot change"),
        (
            INSTANCES,
            {},
            {"clusterServiceClassExternalName": None, "serviceClassExternalName": "db"},
            "class cannot change",
        ),
        (INSTANCES, {"externalID": "a"}, {"externalID": "b"}, "externalID cannot"),
        (INSTANCES, {"externalID": "a"}, {"externalID": None}, "externalID cannot"),
        (INSTANCES, {"updateRequests": 2}, {"updateRequests": 1}, "cannot fall"),
        (BINDINGS, {}, {"instanceRef": {"name": "other"}}, "instanceRef cannot"),
        (BINDINGS, {"externalID": "a"}, {"externalID": ""}, "externalID cannot"),
        (BINDINGS, {"secretName": "a"}, {"secretName": "b"}, "secretName cannot"),
        (BINDINGS, {"parameters": {"a": {"b": 1}}}, {"parameters": {"a": {"b": 2}}}, "parameters"),
        (BINDINGS, {}, {"parameters": {"a": 1}}, "parameters cannot"),
        (BINDINGS, {"parametersFrom": [SOURCE]}, {"parametersFrom": None}, "parametersFrom cannot"),
        (BINDINGS, {}, {"secretTransforms": [{"removeKey": {"key": "a"}}]}, "secretTransforms"),
    ],
    ids=named,
)
def test_what_is_fixed_cannot_be_edited(tenant, resource, before, edit, cause):
    create(tenant, resource, **before)
    with pytest.raises(ApiError, match=cause):
        tenant.edit(resource, "x", **edit)


@pytest.mark.parametrize(
    ("resource", "spec"),
    [
        (BROKERS, {"relistBehavior": "", "relistDuration": "15m0s", "authInfo": {"basic": AUTH}}),
        (CLUSTER.classes, {"tags": ["a"], "externalMetadata": {"a": [None, 1.5]}}),
        (CLUSTER.plans, {"planUpdatable": False, "maximumPollingDuration": 60, "free": False}),
        (NAMESPACED.plans, {"instanceCreateParameterSchema": {"$schema": "x", "type": "object"}}),
        (INSTANCES, {"externalID": "", "updateRequests": 0, "parameters": {"a": {"b": None}}}),
        (BINDINGS, {"secretName": "", "secretTransforms": [{"addKeysFrom": AUTH}]}),
    ],
    ids=named,
)
def test_a_good_spec_is_stored_as_given(tenant, resource, spec):
    assert create(tenant, resource, **spec)["spec"] == LEAST[resource] | spec


def test_a_namespaced_broker_relists_by_default_and_names_no_other_namespace(tenant):
    spec = create(tenant, NAMESPACED.brokers, authInfo={"bearer": AUTH})["spec"]
    assert spec["relistBehavior"] == "Duration"
    assert spec["authInfo"] == {"bearer": {"secretRef": {"name": "auth"}}}


def test_a_binding_takes_its_defaults_once(tenant):
    given = {
        "parameters": {"a": [None, 1.0, 2.5, {"b-c": {}}], "d": None, "namespace": "n"},
        "secretTransforms": [{"addKey": {"key": "a", "value": "eA=="}}, {"addKeysFrom": AUTH}],
    }
    create(tenant, BINDINGS, externalID="", **given)
    defaults = {"externalID": "id", "secretName": "x"}
    assert tenant.edit(BINDINGS, "x", **defaults)["spec"] == LEAST[BINDINGS] | given | defaults
    assert write_status(tenant, BINDINGS, {"unbindStatus": "Required"})["status"]


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
def test_apply_changes_the_plan_after_the_controller_and_during_an_operation(
    tenant, tenure_sandbox, how
):
    def apply(plan):
        head = {"apiVersion": INSTANCES.api_version, "kind": INSTANCES.kind}
        spec = LEAST[INSTANCES] | {"clusterServicePlanExternalName": plan}
        text = json.dumps(head | {"metadata": {"name": "x"}, "spec": spec})
        tenure_sandbox.kubectl("-n", tenant.namespace, "apply", how, "-f", "-", input=text)

    apply("small")
    tenant.edit(INSTANCES, "x", externalID="id", clusterServicePlanRef={"name": "small-id"})
    write_status(tenant, INSTANCES, {"currentOperation": "Provision"})
    apply("large")
    spec = tenant.edit(INSTANCES, "x", clusterServicePlanRef={"name": "large-id"})["spec"]
    assert (spec["clusterServicePlanExternalName"], spec["externalID"]) == ("large", "id")


@pytest.mark.parametrize("resource", LEAST, ids=named)
def test_any_status_is_stored_whole(tenant, resource):
    assert "status" not in create(tenant, resource)
    placement = {"brokerName": "acme", "namespacedBroker": False, "maximumPollingDuration": 5}
    status = {
        "conditions": [{"type": "Ready", "observedGeneration": 1, "message": "long " * 9999}],
        "placement": placement,
        "inProgressProperties": {"placement": placement, "updateRequests": 1},
        "dashboardURL": 7,
        "fromALaterVersion": True,
    }
    assert write_status(tenant, resource, status)["status"] == status


def test_kubectl_lists_every_kind_with_its_columns(tenant, tenure_sandbox):
    state = {"userSpecifiedClassName": "C/db", "userSpecifiedPlanName": "small"}
    for resource in LEAST:
        create(tenant, resource, **({"secretName": "creds"} if resource is BINDINGS else {}))
        write_status(tenant, resource, state | {"lastConditionState": "Ready"})

    def table(resource):
        text = tenure_sandbox.kubectl("-n", tenant.namespace, "get", resource.name, "x")
        head, row = (line.split() for line in text.splitlines())
        assert (head[0], head[-1]) == ("NAME", "AGE")
        return dict(zip(head[1:-1], row[1:-1], strict=True))

    offer, ready = {"EXTERNAL-NAME": "db", "BROKER": "acme"}, {"STATUS": "Ready"}
    for scope in FAMILIES:
        assert table(scope.brokers) == {"URL": "https://broker.invalid"} | ready
        assert table(scope.classes) == offer
        assert table(scope.plans) == offer | {"CLASS": "its-class"}
    assert table(INSTANCES) == {"CLASS": "C/db", "PLAN": "small"} | ready
    assert table(BINDINGS) == {"SERVICE-INSTANCE": "db", "SECRET-NAME": "creds"} | ready
    category = ["-n", tenant.namespace, "get", "svcat", "-o", "name"]
    until(lambda: len(tenure_sandbox.kubectl(*category).split()) == len(LEAST))
