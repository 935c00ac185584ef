"""Nothing is left at a broker when a namespace goes, however it goes."""

from support.catalog import SECRETS
from support.waiting import succeeds, until

from tenure.catalog.api.kinds import BINDINGS, INSTANCES, NAMESPACED
from tenure.kube.resources import NAMESPACES


def test_a_namespace_with_its_own_broker_waits_out_every_outage(tenant, new_broker, start_manager):
    first, broker = start_manager("--allow-local-brokers"), new_broker()
    broker.authorization = "Bearer sesame"
    tenant.create(SECRETS, "auth", stringData={"token": "sesame\n"})
    auth = {"bearer": {"secretRef": {"name": "auth"}}}
    tenant.create(NAMESPACED.brokers, "own", spec={"url": broker.url, "authInfo": auth})
    names = {"serviceClassExternalName": broker.name, "servicePlanExternalName": "small"}
    tenant.create(INSTANCES, "db", spec=names)
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")

    first.vanish()
    broker.down()
    tenant.delete(NAMESPACES, tenant.namespace)
    until(lambda: "deletionTimestamp" in tenant.get(SECRETS, "auth")["metadata"])
    start_manager("--allow-local-brokers")
    tenant.shows(BINDINGS, "app", "UnbindCallFailed")
    broker.up()
    tenant.gone(NAMESPACES, tenant.namespace)
    assert not (broker.instances or broker.bindings)


def test_an_instance_whose_namespace_was_forced_away_is_deprovisioned(
    tenant, broker, start_manager
):
    first = start_manager()
    tenant.provision("db", broker)
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")
    first.vanish()
    tenant.delete(NAMESPACES, tenant.namespace)
    forced = tenant.get(NAMESPACES, tenant.namespace) | {"spec": {"finalizers": []}}
    tenant.api.request("PUT", NAMESPACES.path(None, tenant.namespace, "finalize"), body=forced)
    tenant.gone(NAMESPACES, tenant.namespace)

    broker.polls = 2
    start_manager()
    until(lambda: not broker.instances)
    assert not broker.bindings
    assert tenant.get(INSTANCES, "db")["metadata"]["finalizers"]

    tenant.create(NAMESPACES, tenant.namespace)
    tenant.gone(INSTANCES, "db")
    tenant.gone(BINDINGS, "app")
    assert (broker.count("unbind"), broker.count("deprovision")) == (1, 1)


def test_a_protected_instance_outlasts_its_namespace(tenant, broker, manager):
    tenant.provision("db", broker, deletionProtection=True)
    tenant.shows(INSTANCES, "db", "Ready")
    tenant.delete(NAMESPACES, tenant.namespace)
    forced = tenant.get(NAMESPACES, tenant.namespace) | {"spec": {"finalizers": []}}
    tenant.api.request("PUT", NAMESPACES.path(None, tenant.namespace, "finalize"), body=forced)
    manager.logs("the namespace of the protected")
    tenant.create(NAMESPACES, tenant.namespace)
    until(lambda: succeeds(tenant.edit, INSTANCES, "db", parameters={"size": 2}))
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    assert not broker.count("deprovision")
