"""The procedures of docs/catalog-recovery.md, which need a second cluster that may be ruined."""

import copy

import pytest
from support import processes
from support.catalog import SECRETS, Api, Tenant, as_restored, register
from support.fleet import LONG, Replica, tenure
from support.installing import install, manager_command
from support.waiting import until

from tenure.catalog.api.kinds import (
    BINDINGS,
    CLUSTER,
    DEPROVISION_ALL,
    GROUP,
    INSTANCES,
)
from tenure.cli import main
from tenure.kube.resources import CRDS, EVENTS, NAMESPACES
from tenure.sandbox import Sandbox

pytestmark = pytest.mark.full


class Cluster:
    """A sandbox of this file's own, in which the catalog is installed and runs."""

    def __init__(self, sandbox, folder, namespace):
        self.sandbox, self.tenant = sandbox, Tenant(Api(sandbox.kubeconfig), namespace)
        self.tenant.create(NAMESPACES, namespace)
        kubeconfig = install(sandbox, folder, "--controllers=catalog")
        argv = [*manager_command(kubeconfig), *LONG, "--broker-retry=50ms"]
        self.manager = Replica(argv, folder / "manager.log")

    def catalog(self, *args):
        assert main(["catalog", *args, f"--kubeconfig={self.sandbox.kubeconfig}"]) == 0

    def crds(self):
        return {crd["metadata"]["name"] for crd in self.tenant.list(CRDS)}

    def delete_crds(self, *names):
        for name in names:
            self.tenant.delete(CRDS, name)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """The managers share a folder, so that each replaces the last at once."""
    with Sandbox() as sandbox:
        yield sandbox, tmp_path_factory.mktemp("second")


@pytest.fixture
def second(place, namespace):
    cluster = Cluster(*place, namespace)
    yield cluster
    cluster.manager.vanish()
    cluster.tenant.api.close()
    print(cluster.manager.log)
    assert "Traceback" not in cluster.manager.log


def with_token(tenant, broker):
    broker.authorization = "Bearer sesame"
    tenant.create(SECRETS, "auth", stringData={"token": "sesame"})
    reference = {"secretRef": {"namespace": tenant.namespace, "name": "auth"}}
    return register(tenant, broker, authInfo={"bearer": reference})


def test_a_manager_does_not_start_without_a_policy_that_the_crds_bring(place):
    sandbox, folder = place
    argv = manager_command(install(sandbox, folder, "--controllers=catalog"))
    name = f"parameters-from.{GROUP}"
    sandbox.kubectl("delete", "validatingadmissionpolicybinding", name)
    refused = processes.run(argv)
    assert refused.returncode and f"{name} is missing" in refused.stderr
    assert "Traceback" not in refused.stderr and "acquired lease" not in refused.stderr
    sandbox.kubectl("apply", "-f-", input=tenure("manifests", "--crds").stdout)
    manager = Replica([*argv, *LONG], folder / "mended.log")
    try:
        manager.logs("successfully acquired")
    finally:
        manager.vanish()


def test_services_move_to_another_cluster_and_outlive_its_uninstall(
    manager, tenant, new_broker, catalog, second
):
    broker, there = with_token(tenant, new_broker()), second.tenant
    tenant.order(broker, parameters={"size": 1}, userInfo={"username": "alice"})
    (held,) = broker.instances.values()
    data, secret = held["data"], tenant.secret("app")

    backup = tenant.back_up(SECRETS, BINDINGS, INSTANCES)
    backup.append((CLUSTER.brokers, as_restored(tenant.get(CLUSTER.brokers, broker.name))))
    catalog("abandon", "--all", "--confirm")
    there.restore(backup)
    there.shows(BINDINGS, "app", "Ready")
    until(lambda: not tenant.list(INSTANCES) + tenant.list(BINDINGS))
    there.edit(INSTANCES, "db", parameters={"size": 2})
    there.says(INSTANCES, "db", "this change waits")
    second.catalog("claim", "--all", "-n", there.namespace, "--confirm")
    there.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    assert there.secret("app") == tenant.secret("app") == secret

    second.delete_crds(*second.crds())
    for resource, name in ((BINDINGS, "app"), (INSTANCES, "db")):
        there.says(resource, name, "its CRD is being deleted")
    second.manager.vanish()
    second.catalog("abandon", "--all-namespaces", "--confirm")
    until(lambda: not second.crds())
    assert (held["data"], there.secret("app"), len(broker.bindings)) == (data, secret, 1)
    assert broker.count("deprovision") + broker.count("unbind") == 0
    assert "finalizers" not in there.get(SECRETS, "auth")["metadata"]


def drill(tenant, broker, second):
    """Restore the namespace and its broker in the second cluster, and leave the first alive."""
    backup = tenant.back_up()
    backup.append((CLUSTER.brokers, as_restored(tenant.get(CLUSTER.brokers, broker.name))))
    second.tenant.restore(backup)
    second.tenant.shows(BINDINGS, "app", "Ready")
    return second.tenant


def test_a_drill_works_and_ends_without_touching_the_live_service(manager, tenant, broker, second):
    broker.plan("small")["binding_rotatable"] = True
    tenant.order(broker, parameters={"size": 1}, deletionProtection=True)
    live, (held,) = broker.passwords(), broker.instances.values()
    before, there = copy.deepcopy(held), drill(tenant, broker, second)
    assert there.shows(INSTANCES, "db", "NotClaimed")["status"]["lastConditionState"] == "Ready"

    there.bind("extra", "db")
    there.shows(BINDINGS, "extra", "Ready")
    there.edit(BINDINGS, "app", rotationRequests=1, rotation={"gracePeriod": "0s"})
    there.shows(BINDINGS, "app", "Rotated")
    assert "predecessor_binding_id" not in broker.last("bind").body
    there.edit(INSTANCES, "db", parameters={"size": 2})
    there.says(INSTANCES, "db", "this change waits")
    second.catalog("claim", "--all", "-n", there.namespace)

    there.delete(NAMESPACES, there.namespace)
    # These deletions are those of the namespace controller, should the sandbox have none.
    for resource in (INSTANCES, BINDINGS):
        there.api.request("DELETE", resource.path(there.namespace))
    until(lambda: not there.list(INSTANCES) + there.list(BINDINGS))
    assert (broker.passwords(), list(broker.instances.values())) == (live, [before])
    default = Tenant(there.api, "default")
    for kept in (*broker.instances, *broker.bindings):
        until(lambda kept=kept: any(kept in each["message"] for each in default.list(EVENTS)))
        assert kept in second.manager.log


def test_a_restored_object_is_deleted_at_the_broker_only_once_claimed(
    manager, tenant, broker, second, capsys
):
    tenant.order(broker)
    there = drill(tenant, broker, second)
    for resource, name in ((BINDINGS, "app"), (INSTANCES, "db")):
        there.delete(resource, name)
        there.says(resource, name, "To delete it at the broker, run tenure catalog claim")
    second.catalog("claim", "instance", "db", "-n", there.namespace)
    assert "will delete" in capsys.readouterr().out
    assert broker.count("deprovision") + broker.count("unbind") == 0
    second.catalog("claim", "binding", "app", "-n", there.namespace, "--confirm")
    there.gone(BINDINGS, "app")
    assert (len(broker.bindings), len(broker.instances)) == (0, 1)
    second.catalog("claim", "instance", "db", "-n", there.namespace, "--confirm")
    there.gone(INSTANCES, "db")
    assert not broker.instances


def test_deleted_crds_deprovision_when_asked_to_and_hang_on_nothing(second, new_broker):
    there = second.tenant
    broker = with_token(there, new_broker())
    there.order(broker)
    there.delete(SECRETS, "auth")
    for resource in (BINDINGS, INSTANCES):
        there.patch(CRDS, resource.name, {"metadata": {"annotations": {DEPROVISION_ALL: "true"}}})
    second.delete_crds(BINDINGS.name)
    until(lambda: not broker.bindings)
    second.delete_crds(*(second.crds() - {BINDINGS.name, INSTANCES.name}))
    there.shows(CLUSTER.brokers, broker.name, "DeletionBlocked")
    until(lambda: second.crds() == {INSTANCES.name, CLUSTER.brokers.name})

    second.catalog("abandon", "instance", "db", "-n", there.namespace, "--confirm")
    until(lambda: second.crds() == {INSTANCES.name})
    there.gone(SECRETS, "auth")
