"""Explaining and guarding. Dead extensions and the guard are cluster-wide, hence a sandbox."""

import json
import secrets

import pytest
import yaml
from support.catalog import Api, Tenant
from support.fleet import error_line, tenure
from support.installing import IMAGE
from support.relay import write_kubeconfig
from support.waiting import succeeds, until

from tenure import ApiError, TenureError
from tenure.admin.namespaces.explain import WEBHOOKS
from tenure.catalog.api.kinds import FINALIZER, INSTANCES
from tenure.controllers import LOCK
from tenure.kube.client import MERGE_PATCH
from tenure.kube.resources import (
    APISERVICES,
    CONFIGMAPS,
    CRDS,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    Resource,
)
from tenure.manifests.guard import OVERRIDE
from tenure.sandbox import Sandbox

HELD = "example.com/held"
NOT_READY = {"type": "Ready", "status": "Unknown"}
ABSENT = {"namespace": "default", "name": "absent"}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def tenant(sandbox):
    tenant = Tenant(Api(sandbox.kubeconfig), f"test-{secrets.token_hex(4)}")
    tenant.create(NAMESPACES, tenant.namespace)
    yield tenant
    tenant.api.close()


@pytest.fixture
def temporary(tenant, request):
    def create(resource, name, **fields):
        tenant.create(resource, name, **fields)
        request.addfinalizer(lambda: tenant.delete(resource, name))

    return create


@pytest.fixture
def explain(sandbox, tenant):
    def run(*flags, kubeconfig=sandbox.kubeconfig):
        return tenure("namespace", "explain", tenant.namespace, "--kubeconfig", kubeconfig, *flags)

    return run


def words(result):
    return " ".join(result.stdout.split())


def hold(tenant, finalizer=HELD):
    tenant.create(CONFIGMAPS, "", metadata={"name": "held", "finalizers": [finalizer]})


def patch(tenant, resource, name, body, part=None):
    path = resource.path(tenant.namespace, name, part)
    tenant.api.request("PATCH", path, body=body, content_type=MERGE_PATCH)


def finalize(tenant, finalizers=(), metadata=None, **params):
    body = {"metadata": {"name": tenant.namespace} | (metadata or {})}
    body["spec"] = {"finalizers": list(finalizers)}
    path = NAMESPACES.path(None, tenant.namespace, "finalize")
    tenant.api.request("PUT", path, body=body, params=params)


def test_plain_content_is_summarised_and_blocks_nothing(tenant, explain):
    for index in range(5):
        tenant.create(CONFIGMAPS, f"a{index}")
    result = explain()
    assert (result.returncode, result.stderr) == (0, "")
    assert "is Active. Nothing would block it." in result.stdout
    assert "): a0, a1, a2 and " in result.stdout
    assert "a4" in yaml.safe_load(explain("-o", "yaml").stdout)["otherContent"]["configmaps"]


def test_finalizers_and_stuck_pods_are_named_with_a_next_step(tenant, explain, temporary):
    hold(tenant)
    finalize(tenant, ["kubernetes", "example.com/spec"], {"finalizers": ["example.com/meta"]})
    temporary(NODES, "lost")
    patch(tenant, NODES, "lost", {"status": {"conditions": [NOT_READY]}}, "status")
    until(lambda: tenant.get(Resource("", "v1", "serviceaccounts", "ServiceAccount"), "default"))
    tenant.create(
        PODS, "web", spec={"nodeName": "lost", "containers": [{"name": "a", "image": "a"}]}
    )
    assert "would wait for" in words(explain())

    tenant.delete(NAMESPACES, tenant.namespace)
    tenant.delete(CONFIGMAPS, "held")
    result = explain()
    assert result.returncode == 1
    assert max(map(len, result.stdout.splitlines())) <= 80
    for text in (
        "has been Terminating for",
        f"ago Finalizers: {HELD} Next: Check that the controller",
        "Its node lost is not ready",
        "until every pod is gone",
        "example.com/spec in spec.finalizers",
        "example.com/meta in metadata.finalizers",
    ):
        assert text in words(result)
    held, pod, *_ = json.loads(explain("-o", "json").stdout)["blockers"]
    assert (held["name"], held["finalizers"], pod["subject"]) == ("held", [HELD], "pods/web")


def test_a_gone_namespace_points_to_its_orphans(tenant, explain):
    hold(tenant)
    tenant.delete(NAMESPACES, tenant.namespace)
    finalize(tenant)
    result = explain()
    assert result.returncode == 1
    assert "left objects behind; see: tenure orphans" in words(result)
    tenant.namespace = "never-was"
    result = explain()
    assert result.returncode == 0
    assert "tenure orphans" in words(result)


def test_what_may_not_be_listed_is_not_taken_as_empty(sandbox, tenant, explain, tmp_path):
    sandbox.kubectl("-n", tenant.namespace, "create", "serviceaccount", "viewer")
    subject = f"--serviceaccount={tenant.namespace}:viewer"
    grant = ["create", "rolebinding", "viewer", "--clusterrole=view", subject]
    sandbox.kubectl("-n", tenant.namespace, *grant)
    token = sandbox.kubectl("-n", tenant.namespace, "create", "token", "viewer").strip()
    viewer = write_kubeconfig(tmp_path / "viewer", sandbox, token=token)
    until(lambda: succeeds(sandbox.kubectl, "--kubeconfig", viewer, "get", "ns", tenant.namespace))
    result = explain(kubeconfig=viewer)
    assert result.returncode == 2
    assert "cannot list secrets" in result.stderr
    assert "Not everything could be read" in words(result)


def test_a_catalog_object_shows_its_error_and_whether_a_manager_leads(sandbox, tenant, explain):
    sandbox.kubectl("apply", "-f-", input=tenure("manifests", "--crds").stdout)
    until(lambda: succeeds(sandbox.kubectl, "get", INSTANCES.name))
    spec = {"clusterServiceClassExternalName": "a", "clusterServicePlanExternalName": "b"}
    tenant.create(INSTANCES, "", metadata={"name": "db", "finalizers": [FINALIZER]}, spec=spec)
    failed = {"type": "Ready", "status": "False", "reason": "Refused", "message": "no\x1b[2J"}
    patch(tenant, INSTANCES, "db", {"status": {"conditions": [failed]}}, "status")
    # The server's clock counts, whether the manager's is fast or slow.
    lease = {"holderIdentity": "m-0", "leaseDurationSeconds": 1}
    tenant.create(LEASES, LOCK, spec=lease | {"renewTime": "2120-01-01T00:00:00.000000Z"})
    until(lambda: "Refused: no\\x1b[2J No manager leads" in words(explain()))
    tenant.edit(LEASES, LOCK, leaseDurationSeconds=3600, renewTime="2020-01-01T00:00:00.000000Z")
    assert f"A manager leads in {tenant.namespace}: m-0" in words(explain())


def test_only_dead_webhooks_that_would_apply_are_blamed(tenant, explain, temporary):
    def hook(name, verb="DELETE", resource="configmaps", **fields):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [verb]}
        return {
            "name": f"{name}.example.com",
            "clientConfig": {"service": ABSENT},
            "rules": [rule | {"resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        } | fields

    def having(key):
        return {"matchExpressions": [{"key": key, "operator": "Exists"}]}

    tenant.create(CONFIGMAPS, "", metadata={"name": "kept", "labels": {"here": "yes"}})
    hooks = [
        hook("selects", objectSelector=having("here")),
        hook("finalizing", "UPDATE", "namespaces/finalize"),
        hook("other-objects", objectSelector=having("there")),
        hook("other-namespaces", namespaceSelector=having("there")),
        hook("fails-open", failurePolicy="Ignore"),
        hook("creating", "CREATE"),
        hook("updating", "UPDATE"),
        hook("no-such-content", resource="pods"),
    ]
    temporary(WEBHOOKS[1], "dead", webhooks=hooks)
    path = CONFIGMAPS.path(tenant.namespace, "kept")
    until(lambda: not succeeds(tenant.api.request, "DELETE", path, params={"dryRun": "All"}))
    result = explain("-o", "json")
    assert result.returncode == 1
    service = "Its Service default/absent does not exist."
    assert [each["causes"] for each in json.loads(result.stdout)["blockers"]] == [
        ["The webhook selects.example.com must approve DELETE of configmaps.", service],
        ["The webhook finalizing.example.com must approve UPDATE of namespaces/finalize.", service],
    ]


def test_a_dead_conversion_webhook_is_blamed_once_it_has_objects(sandbox, tenant, explain, request):
    things = Resource("example.com", "v1", "things", "Thing")
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": things.group,
        "scope": "Namespaced",
        "names": {"plural": things.plural, "kind": things.kind},
        "versions": [
            {"name": name, "served": True, "storage": name == "v1", "schema": schema}
            for name in ("v1", "v2")
        ],
    }
    tenant.create(CRDS, things.name, spec=spec)
    until(lambda: succeeds(tenant.create, things, "one"))
    webhook = {"clientConfig": {"service": ABSENT}, "conversionReviewVersions": ["v1"]}
    tenant.edit(CRDS, things.name, conversion={"strategy": "Webhook", "webhook": webhook})
    mended = {"strategy": "None", "webhook": None}
    request.addfinalizer(lambda: tenant.edit(CRDS, things.name, conversion=mended))
    newer = Resource(things.group, "v2", things.plural, things.kind).path(tenant.namespace)
    until(lambda: not succeeds(tenant.api.request, "GET", newer, params={"limit": 1}))
    result = explain()
    assert result.returncode == 1, result.stderr
    assert f"customresourcedefinitions/{things.name}" in result.stdout
    assert "Its Service default/absent does not exist." in words(result)
    tenant.namespace = "kube-public"
    assert explain().returncode == 0


def test_an_unavailable_api_service_is_the_finding(sandbox, tenant, explain):
    name = "v1.dead.example.com"
    spec = {"group": "dead.example.com", "version": "v1", "service": ABSENT}
    tenant.create(APISERVICES, name, spec=spec | {"groupPriorityMinimum": 1, "versionPriority": 1})

    def listed():
        return "dead.example.com" in json.dumps(tenant.api.request("GET", "/apis"))

    try:
        tenant.shows(APISERVICES, name, "ServiceNotFound")
        until(listed)
        result = explain()
    finally:
        tenant.delete(APISERVICES, name)
        until(lambda: not listed())
    assert result.returncode == 1
    assert "cannot list the API group dead.example.com/v1" in result.stderr
    assert f"apiservices/{name} It is unavailable (ServiceNotFound)" in words(result)
    assert "Its Service default/absent does not exist." in words(result)


@pytest.fixture
def guard(sandbox, tenant):
    text = tenure("manifests", "--namespace-guard").stdout

    def may_force():
        return succeeds(finalize, Tenant(tenant.api, "default"), dryRun="All")

    sandbox.kubectl("apply", "--validate=strict", "-f-", input=text)
    until(lambda: not may_force())
    yield may_force
    sandbox.kubectl("delete", "-f-", input=text)
    until(may_force)


def test_the_guard_stops_the_usual_recipes_until_it_is_overridden(sandbox, tenant, guard):
    name, advice = tenant.namespace, f"tenure namespace explain {tenant.namespace}"
    hold(tenant)
    with pytest.raises(ApiError, match=f"{advice}.* --namespace-controller=admin"):
        finalize(tenant)
    tenant.delete(NAMESPACES, name)

    fetched = tenant.get(NAMESPACES, name)
    del fetched["metadata"]["resourceVersion"]
    raw = ["replace", "--raw", NAMESPACES.path(None, name, "finalize"), "-f-"]
    for body in (
        fetched | {"spec": {"finalizers": []}},
        fetched | {"spec": {}},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
    ):
        with pytest.raises(TenureError, match=advice):
            sandbox.kubectl(*raw, input=json.dumps(body))
    with pytest.raises(ApiError, match=advice):
        finalize(tenant, metadata={"annotations": {OVERRIDE: name}})
    for body in ({"spec": {"finalizers": []}}, {"metadata": {"finalizers": None}}):
        patch(tenant, NAMESPACES, name, body)
    sandbox.kubectl("delete", "namespace", name, "--force", "--grace-period=0", "--wait=false")
    assert tenant.get(NAMESPACES, name)["spec"]["finalizers"] == ["kubernetes"]

    sandbox.kubectl("annotate", "namespace", name, f"{OVERRIDE}=true")
    with pytest.raises(ApiError, match=f"{OVERRIDE}={name}"):
        finalize(tenant)
    sandbox.kubectl("annotate", "--overwrite", "namespace", name, f"{OVERRIDE}={name}")
    finalize(tenant)
    assert not tenant.get(NAMESPACES, name)


def test_the_guard_lets_controllers_finish(tenant, guard):
    finalize(tenant, ["kubernetes", HELD])
    finalize(tenant, ["kubernetes"])
    tenant.create(CONFIGMAPS, "plain")
    tenant.delete(NAMESPACES, tenant.namespace)
    tenant.gone(NAMESPACES, tenant.namespace)
    assert not tenant.list(CONFIGMAPS)


def test_the_guard_admits_the_usernames_that_are_given(sandbox, guard):
    users = ["--namespace-controller=admin", "--namespace-controller=o'd\"d\\é"]
    sandbox.kubectl("apply", "-f-", input=tenure("manifests", "--namespace-guard", *users).stdout)
    assert until(guard)
    assert "add --namespace-guard" in error_line(tenure("manifests", *users))
    empty = tenure("manifests", "--namespace-guard", "--namespace-controller=")
    assert "not a username" in error_line(empty)


def test_the_guard_is_printed_alone_or_after_the_installation():
    alone = tenure("manifests", "--namespace-guard").stdout
    assert len(list(yaml.safe_load_all(alone))) == 2
    both = tenure("manifests", "--namespace-guard", "--image", IMAGE).stdout
    assert both == tenure("manifests", "--image", IMAGE).stdout + alone
