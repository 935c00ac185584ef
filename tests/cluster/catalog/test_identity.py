"""Plans and brokers are known by what they are, and not by their names or addresses."""

import copy

import pytest
from support.catalog import SECRETS, register, relist
from support.waiting import until

from tenure.catalog.api.kinds import BINDINGS, BROKER_AUTH, CLUSTER, INSTANCES, NAMESPACED
from tenure.catalog.api.names import object_name
from tenure.kube.resources import NAMESPACES

BROKERS = CLUSTER.brokers


def plan_at(broker):
    (held,) = broker.instances.values()
    return held["asked"]["plan_id"].removeprefix(f"{broker.name}-")


def resize(tenant, size):
    tenant.edit(INSTANCES, "db", parameters={"size": size})
    assert tenant.settled(INSTANCES, "db")["status"]["lastConditionState"] == "Ready"


def delete_both(tenant):
    tenant.delete(BINDINGS, "app")
    tenant.delete(INSTANCES, "db")


def test_a_plan_changes_only_when_the_user_changes_it(manager, tenant, broker):
    tenant.order(broker)
    free, paid = broker.plan("small"), broker.plan("large")
    free["name"] = service = broker.service["name"] = "renamed"
    relist(tenant, broker)
    resize(tenant, 1)
    paid["name"] = "small"
    relist(tenant, broker)
    resize(tenant, 2)
    assert (plan_at(broker), broker.count("update")) == ("small", 2)

    tenant.edit(INSTANCES, "db", clusterServicePlanExternalName=service)
    tenant.settled(INSTANCES, "db")
    assert broker.count("update") == 2
    tenant.edit(INSTANCES, "db", clusterServicePlanExternalName="small")
    until(lambda: plan_at(broker) == "large")


@pytest.mark.parametrize("twin", [False, True], ids=["other-catalog", "same-catalog"])
def test_another_broker_at_the_url_cannot_make_us_forget(manager, tenant, broker, new_broker, twin):
    tenant.order(broker)
    other = new_broker()
    if twin:
        other.catalog = copy.deepcopy(broker.catalog)
    relist(tenant, broker, url=other.url)
    tenant.delete(BINDINGS, "app")
    tenant.says(BINDINGS, "app", f"add {broker.url} to its previousURLs")
    tenant.edit(BINDINGS, "app", deletionPolicy="Retain")
    tenant.delete(INSTANCES, "db")
    tenant.says(INSTANCES, "db", "put the broker's url back")
    assert bool(other.count("deprovision")) == twin

    broker.bindings.clear()
    relist(tenant, broker, url=broker.url)
    tenant.gone(INSTANCES, "db")
    assert not broker.instances


@pytest.mark.parametrize("polls", [0, 2], ids=["sync", "async"])
def test_a_broker_that_has_truly_moved_needs_only_its_new_url(
    manager, tenant, broker, new_broker, polls
):
    tenant.order(broker)
    moved = new_broker(same_as=broker)
    moved.polls = polls
    broker.down()
    relist(tenant, broker, url=moved.url)
    delete_both(tenant)
    tenant.gone(INSTANCES, "db")
    assert not (broker.instances or broker.bindings)


def test_the_admins_word_settles_what_a_moved_broker_no_longer_has(
    manager, tenant, broker, new_broker
):
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    broker.instances.clear()
    relist(tenant, broker, url=new_broker(same_as=broker).url)
    tenant.delete(INSTANCES, "db")
    tenant.says(INSTANCES, "db", "may still hold it")
    tenant.edit(BROKERS, broker.name, previousURLs=[broker.url + "/"])
    tenant.gone(INSTANCES, "db")


@pytest.mark.parametrize("new_first", [False, True], ids=["deleted-first", "created-first"])
def test_instances_move_to_a_renamed_broker(manager, tenant, broker, new_first):
    tenant.order(broker)
    renamed, small = f"{broker.name}-renamed", object_name(broker.plan("small")["id"])
    tenant.edit(CLUSTER.plans, small, defaultProvisionParameters={"size": 3})
    if not new_first:
        tenant.delete(BROKERS, broker.name)
        tenant.shows(BROKERS, broker.name, "DeletionBlocked")
    tenant.create(BROKERS, renamed, spec={"url": broker.url})
    if new_first:
        tenant.says(BROKERS, renamed, f"held by the broker {broker.name}")
        tenant.delete(BROKERS, broker.name)
    tenant.gone(BROKERS, broker.name)
    for resource, name in ((INSTANCES, "db"), (BINDINGS, "app")):
        assert tenant.get(resource, name)["status"]["placement"]["brokerName"] == renamed
    assert tenant.get(CLUSTER.plans, small)["spec"]["defaultProvisionParameters"] == {"size": 3}
    resize(tenant, 2)
    delete_both(tenant)
    tenant.gone(INSTANCES, "db")
    assert not (broker.instances or broker.bindings)


def test_a_broker_deleted_by_mistake_comes_back(manager, tenant, broker, catalog):
    tenant.order(broker)
    undelete = "undelete", "broker", broker.name
    assert "is not being deleted" in catalog(*undelete, status=2).err
    plans = {plan["metadata"]["uid"] for plan in tenant.list(CLUSTER.plans)}
    tenant.delete(BROKERS, broker.name)
    tenant.says(BROKERS, broker.name, "tenure catalog undelete broker")
    assert "dry run" in catalog(*undelete).out
    assert "deletionTimestamp" in tenant.get(BROKERS, broker.name)["metadata"]
    catalog(*undelete, "--confirm")
    back = tenant.shows(BROKERS, broker.name, "Ready")
    catalog("provision", "another", "--class", broker.name, "--plan=small")
    owners = {
        plan["metadata"]["uid"]: plan["metadata"]["ownerReferences"][0]["uid"]
        for plan in tenant.list(CLUSTER.plans)
    }
    assert owners == dict.fromkeys(plans, back["metadata"]["uid"])


def test_a_broker_that_answers_412_can_be_asked_for_an_older_version(manager, tenant, new_broker):
    broker = new_broker()
    broker.version = "2.13"
    tenant.says(BROKERS, register(tenant, broker).name, "older osbVersion")
    tenant.edit(BROKERS, broker.name, osbVersion="2.13")
    tenant.order(broker)
    assert broker.last("bind").headers["X-Broker-API-Version"] == "2.13"


@pytest.fixture
def own_broker(tenant, new_broker, start_manager):
    """A namespaced broker with a Secret `auth` and an instance `db`, and their manager."""
    manager, broker = start_manager("--allow-local-brokers"), new_broker()
    broker.authorization = "Bearer old"
    tenant.create(SECRETS, "auth", stringData={"token": "old"})
    register(
        tenant, broker, NAMESPACED.brokers, authInfo={"bearer": {"secretRef": {"name": "auth"}}}
    )
    broker.names = {"serviceClassExternalName": broker.name, "servicePlanExternalName": "small"}
    tenant.create(INSTANCES, "db", spec=broker.names)
    tenant.shows(INSTANCES, "db", "Ready")
    until(lambda: tenant.secret("auth.tenure-copy"))
    return broker, manager


def replace_secret(tenant, token):
    body = {"metadata": {"name": "auth"}, "stringData": {"token": token}}
    replaced = tenant.api.request("PUT", SECRETS.path(tenant.namespace, "auth"), body=body)
    assert "finalizers" not in replaced["metadata"]


def test_a_replaced_secret_never_wedges_its_namespace(own_broker, tenant, start_manager):
    broker, manager = own_broker
    broker.authorization = "Bearer new"
    replace_secret(tenant, "new")
    until(lambda: tenant.get(SECRETS, "auth")["metadata"].get("finalizers") == [BROKER_AUTH])
    until(lambda: tenant.secret("auth.tenure-copy") == {"token": "new"})

    manager.vanish()
    replace_secret(tenant, "new")
    tenant.delete(NAMESPACES, tenant.namespace)
    tenant.gone(SECRETS, "auth")
    start_manager("--allow-local-brokers")
    tenant.gone(NAMESPACES, tenant.namespace)
    assert not broker.instances


def test_a_secret_that_is_deleted_and_applied_again_blocks_no_order(own_broker, tenant):
    broker, _ = own_broker
    tenant.delete(SECRETS, "auth")
    broker.authorization = "Bearer new"
    tenant.patch(SECRETS, "auth", {"stringData": {"token": "new"}})
    relist(tenant, broker, NAMESPACED.brokers)
    tenant.create(INSTANCES, "another", spec=broker.names)
    tenant.shows(INSTANCES, "another", "Ready")

    tenant.api.request("DELETE", INSTANCES.path(tenant.namespace))
    tenant.delete(NAMESPACED.brokers, broker.name)
    until(lambda: not tenant.list(SECRETS))
    assert not broker.instances
