"""A forced namespace, from cause to cure. Orphans are cluster-wide, so this has its own sandbox."""

import json
import stat

import pytest
from support.broker import Broker
from support.catalog import SECRETS, Api, Tenant
from support.fleet import LONG, Replica, tenure
from support.installing import install, manager_command
from support.relay import Relay
from support.waiting import succeeds, until

from tenure.admin.namespaces.orphans import REPAIR_LABEL
from tenure.catalog.api.kinds import CLUSTER, FINALIZER, INSTANCES
from tenure.kube.resources import CONFIGMAPS, CRDS, NAMESPACES, Resource
from tenure.sandbox import Sandbox

HELD = "example.com/held"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def tenant(sandbox, request):
    tenant = Tenant(Api(sandbox.kubeconfig), request.node.name[-40:].replace("_", "-").strip("-"))
    tenant.create(NAMESPACES, tenant.namespace)
    yield tenant
    tenant.api.close()


@pytest.fixture
def run(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return lambda *args: tenure(*args, "--kubeconfig", sandbox.kubeconfig, cwd=tmp_path)


def force(tenant):
    tenant.delete(NAMESPACES, tenant.namespace)
    body = {"metadata": {"name": tenant.namespace}, "spec": {"finalizers": []}}
    tenant.api.request("PUT", NAMESPACES.path(None, tenant.namespace, "finalize"), body=body)
    tenant.gone(NAMESPACES, tenant.namespace)


@pytest.mark.full
def test_from_a_failed_deprovision_to_a_finished_migration(sandbox, tenant, run, tmp_path, request):
    kubeconfig, broker = install(sandbox, tmp_path), Broker("paid")
    request.addfinalizer(broker.close)
    manager = Replica(
        [*manager_command(kubeconfig), *LONG, "--broker-retry=50ms"], tmp_path / "log"
    )
    request.addfinalizer(manager.vanish)
    tenant.create(CLUSTER.brokers, broker.name, spec={"url": broker.url})
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")

    # The cause: the broker is down, the namespace sticks, and somebody forces it.
    broker.down()
    tenant.delete(NAMESPACES, tenant.namespace)
    tenant.shows(INSTANCES, "db", "DeprovisionCallFailed")
    explained = run("namespace", "explain", tenant.namespace).stdout
    assert FINALIZER in explained
    assert "connection refused" in " ".join(explained.split())
    force(tenant)

    # The symptom, long after.
    migrate = ["migrate", "storage", "--include", INSTANCES.name, "--confirm"]
    failed = run(*migrate)
    assert failed.returncode == 1
    assert f'namespaces "{tenant.namespace}" not found; it is an orphan' in failed.stdout
    assert "orphan" in run("doctor").stdout
    found = run("orphans", "-o", "json")
    orphan = {"apiVersion": INSTANCES.api_version, "kind": INSTANCES.kind, "name": "db"}
    assert orphan | {"namespace": tenant.namespace, "finalizers": [FINALIZER]} in json.loads(
        found.stdout
    )
    assert found.returncode == 1

    # The cure waits for the broker, and does not abandon the service.
    waiting = run("orphans", "--repair", "--confirm", "--timeout=1s")
    assert waiting.returncode == 1
    assert f"db still waits for {FINALIZER}" in waiting.stdout
    assert broker.instances
    broker.up()
    assert run("orphans", "--repair", "--confirm", "--timeout=100s").returncode == 0
    assert not broker.instances
    assert (run(*migrate).returncode, run("orphans").returncode) == (0, 0)
    assert [each["rule"] for each in json.loads(run("doctor", "-ojson").stdout)] == ["no-deputies"]


def test_a_repair_saves_revives_nothing_and_drops_only_what_is_named(
    sandbox, tenant, run, tmp_path
):
    tenant.create(SECRETS, "key", stringData={"a": "b"})
    sandbox.kubectl(
        "-n", tenant.namespace, "create", "rolebinding", "old", "--clusterrole=admin", "--user=x"
    )
    tenant.create(
        CONFIGMAPS, "", metadata={"name": "held", "finalizers": [HELD, "example.com/other"]}
    )
    binding = ["-n", tenant.namespace, "create", "rolebinding", "held", "--role=x", "--user=x"]
    sandbox.kubectl(*binding)
    hold = json.dumps({"metadata": {"finalizers": ["example.com/other"]}})
    sandbox.kubectl(
        "-n", tenant.namespace, "patch", "rolebinding", "held", "--type=merge", "-p", hold
    )
    force(tenant)
    assert (
        "no object has the finalizer typo"
        in run("orphans", "--repair", "--drop-finalizer=typo").stdout
    )

    planned = run("orphans", "--repair", "--drop-finalizer", HELD)
    assert f"dropping {HELD} abandons" in planned.stdout
    assert tenant.secret("key") == {"a": "b"}
    assert not list(tmp_path.glob("*.json"))

    repair = ["orphans", "--repair", "--confirm", "--drop-finalizer", HELD]
    assert run(*repair, "--timeout=0s", "--backup=saved.json").returncode == 1
    backup = tmp_path / "saved.json"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert {"key", "old", "held"} <= {
        o["metadata"]["name"] for o in json.loads(backup.read_text())["items"]
    }
    assert not tenant.secret("key")
    (left,) = json.loads(sandbox.kubectl("-n", tenant.namespace, "get", "rolebindings", "-ojson"))[
        "items"
    ]
    assert (left["metadata"]["name"], left.get("subjects")) == ("held", None)
    assert {o["name"] for o in json.loads(run("orphans", "-ojson").stdout)} == {"held"}
    assert tenant.get(CONFIGMAPS, "held")["metadata"]["finalizers"] == ["example.com/other"]

    assert "name a new file" in run(*repair, "--backup=saved.json").stderr
    assert run(*repair, "--drop-finalizer=example.com/other").returncode == 0
    assert not tenant.get(NAMESPACES, tenant.namespace)


def test_a_repair_keeps_the_data_of_volumes_and_snapshots(sandbox, tenant, run, tmp_path, request):
    claims = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
    volumes = Resource("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
    group = "snapshot.storage.k8s.io"
    snapshots = Resource(group, "v1", "volumesnapshots", "VolumeSnapshot")
    contents = Resource(group, "v1", "volumesnapshotcontents", "VolumeSnapshotContent", False)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for each in (snapshots, contents):
        spec = {
            "group": group,
            "scope": "Namespaced" if each.namespaced else "Cluster",
            "names": {"plural": each.plural, "kind": each.kind},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        approval = {"api-approved.kubernetes.io": "unapproved, a test's stand-in"}
        tenant.create(CRDS, "", metadata={"name": each.name, "annotations": approval}, spec=spec)
        until(lambda each=each: succeeds(tenant.list, each))
    tenant.create(snapshots, "nightly")
    reference = {"namespace": tenant.namespace, "name": "nightly"}
    tenant.create(
        contents, "copy", spec={"volumeSnapshotRef": reference, "deletionPolicy": "Delete"}
    )
    size, common = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    for name in ("data", "unrelated"):
        spec = common | {"capacity": size, "persistentVolumeReclaimPolicy": "Delete"}
        tenant.create(
            volumes, name, spec=spec | {"csi": {"driver": "a.test", "volumeHandle": name}}
        )
    tenant.create(
        claims, "db", spec=common | {"resources": {"requests": size}, "volumeName": "data"}
    )
    until(lambda: tenant.get(volumes, "data")["status"]["phase"] == "Bound")
    force(tenant)

    def policy(name):
        return tenant.get(volumes, name)["spec"]["persistentVolumeReclaimPolicy"]

    assert "persistentvolumes/data is first set to Retain" in run("orphans", "--repair").stdout
    assert policy("data") == "Delete"

    relay = Relay(sandbox, tmp_path / "relay")
    request.addfinalizer(relay.close)
    relay.fault = lambda request: 500 if request.path == volumes.path(name="data") else None
    repair = ["orphans", "--repair", "--confirm", "--timeout=100s"]
    refused = tenure(*repair, "--kubeconfig", relay.kubeconfig, cwd=tmp_path)
    assert "cannot keep persistentvolumes/data" in refused.stderr
    assert not relay.count("DELETE")

    assert run(*repair).returncode == 0
    until(lambda: tenant.get(volumes, "data")["status"]["phase"] == "Released")
    assert (policy("data"), policy("unrelated")) == ("Retain", "Delete")
    assert tenant.get(contents, "copy")["spec"]["deletionPolicy"] == "Retain"


def test_an_interrupted_repairs_namespace_is_deleted_unless_it_is_in_use(sandbox, tenant, run):
    sandbox.kubectl("label", "namespace", tenant.namespace, f"{REPAIR_LABEL}={tenant.namespace}")
    tenant.create(SECRETS, "default-token-prod")
    assert "left alone" in run("orphans", "--repair", "--confirm").stdout
    tenant.delete(SECRETS, "default-token-prod")
    assert run("orphans", "--repair", "--confirm").returncode == 0
    assert not tenant.get(NAMESPACES, tenant.namespace)


def test_a_namespace_made_during_the_scan_is_no_alarm(sandbox, tenant, tmp_path, request):
    relay = Relay(sandbox, tmp_path / "relay")
    request.addfinalizer(relay.close)
    late = Tenant(tenant.api, "late")

    def create_late(request):
        if request.path == CONFIGMAPS.path():
            late.create(NAMESPACES, "late")
            late.create(CONFIGMAPS, "fresh")

    relay.fault = create_late
    assert tenure("orphans", "-o", "json", "--kubeconfig", relay.kubeconfig).stdout == "[]\n"
    assert late.get(CONFIGMAPS, "fresh")


def test_a_group_that_cannot_be_listed_is_named_and_stops_a_repair(sandbox, tenant, run):
    tenant.create(CONFIGMAPS, "left")
    force(tenant)
    spec = {
        "group": "dead.example.com",
        "version": "v1",
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
    }
    spec |= {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": spec}
    service["metadata"] = {"name": "v1.dead.example.com"}
    sandbox.kubectl("create", "-f", "-", input=json.dumps(service))
    try:
        until(lambda: "dead.example.com" in sandbox.kubectl("get", "--raw", "/apis"))
        result = run("orphans", "--repair", "--confirm")
        assert result.returncode == 2
        assert "cannot list the API group dead.example.com/v1" in result.stderr
        assert tenant.get(CONFIGMAPS, "left")
        until(lambda: "unavailable-api: v1.dead.example.com" in run("doctor").stdout)
    finally:
        sandbox.kubectl("delete", "apiservice", "v1.dead.example.com")
    until(lambda: run("orphans", "--repair", "--confirm").returncode == 0)
