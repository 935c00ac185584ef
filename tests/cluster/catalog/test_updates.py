"""What an update sends, what causes one, and whether Ready is true afterwards."""

import json

import pytest
from support.catalog import SECRETS, message, relist
from support.waiting import until

from tenure.catalog.api.kinds import BINDINGS, CLUSTER, INSTANCES

SOURCE = [{"secretKeyRef": {"name": "given", "key": "json"}}]


def ready(tenant, broker, name="db", **spec):
    tenant.provision(name, broker, **spec)
    return tenant.shows(INSTANCES, name, "Ready")["spec"]["externalID"]


def sent(tenant, broker, **spec):
    tenant.edit(INSTANCES, "db", **spec)
    assert tenant.settled(INSTANCES, "db")["status"]["lastConditionState"] == "Ready"
    return broker.last("update").body.get("parameters")


def give(tenant, **values):
    tenant.patch(SECRETS, "given", {"stringData": {"json": json.dumps(values)}})


def test_an_update_sends_only_what_has_changed(manager, tenant, broker):
    tenant.create(SECRETS, "given")
    give(tenant, password="hunter2hunter2", key="constant")
    ready(tenant, broker, parameters={"size": 1, "region": "eu"}, parametersFrom=SOURCE)
    assert sent(tenant, broker, parameters={"size": 2}) == {"size": 2}
    give(tenant, password="swordfish99", key="constant")
    assert sent(tenant, broker, updateRequests=1) == {"password": "swordfish99"}

    update = {"parameters": {"required": ["region"]}}
    broker.plan("small")["schemas"] = {"service_instance": {"update": update}}
    relist(tenant, broker)
    assert sent(tenant, broker, parameters={"size": 3}) == {"size": 3, "region": "eu"}
    relist(tenant, broker, sendAllParameters=True)
    assert sent(tenant, broker, parameters={"size": 4}).keys() == {
        "size",
        "region",
        "password",
        "key",
    }


def test_a_changed_secret_updates_only_those_who_chose_that(start_manager, tenant, broker):
    start_manager("--check-interval=100ms")
    tenant.create(SECRETS, "given")
    give(tenant, password="hunter2hunter2")
    ready(tenant, broker, "manual", parametersFrom=SOURCE)
    watching = ready(tenant, broker, parametersFrom=SOURCE, watchParametersFrom=True)

    broker.fail("update", (400, {"description": "too weak"}))
    give(tenant, password="password")
    tenant.shows(INSTANCES, "db", "Failed")
    give(tenant, password="hunter2hunter2")
    tenant.shows(INSTANCES, "db", "Ready")
    give(tenant, password="swordfish99")
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    updates = [(c.instance, c.body["parameters"]) for c in broker.calls if c.operation == "update"]
    assert updates == [(watching, {"password": each}) for each in ("password", "swordfish99")]


def test_maintenance_is_offered_and_done_only_by_the_users_choice(start_manager, tenant, broker):
    def versions():
        return [broker.instances[each]["maintenance_info"]["version"] for each in identifiers]

    broker.plan("small")["maintenance_info"] = {"version": "1.0.0"}
    start_manager()
    identifiers = (
        ready(tenant, broker),
        ready(tenant, broker, "eager", maintenance={"automatic": True}),
    )
    broker.plan("small")["maintenance_info"] = {"version": "2.0.0"}
    relist(tenant, broker)
    tenant.shows(INSTANCES, "eager", "InstanceUpdatedSuccessfully")
    until(lambda: tenant.get(INSTANCES, "db")["status"].get("availableMaintenance") == "2.0.0")
    sent(tenant, broker, parameters={"size": 2})
    assert versions() == ["1.0.0", "2.0.0"]

    assert sent(tenant, broker, maintenance={"version": "2.0.0"}) is None
    assert broker.last("update").body["previous_values"]["maintenance_info"] == {"version": "1.0.0"}
    until(lambda: "availableMaintenance" not in tenant.get(INSTANCES, "db")["status"])
    assert (versions(), broker.count("update")) == (["2.0.0", "2.0.0"], 3)


def test_a_provision_with_a_stale_version_gets_the_new_one(start_manager, tenant, broker):
    broker.plan("small")["maintenance_info"] = {"version": "1.0.0"}
    start_manager()
    tenant.shows(CLUSTER.brokers, broker.name, "Ready")
    broker.plan("small")["maintenance_info"] = {"version": "2.0.0"}
    ready(tenant, broker)
    assert broker.last("provision").body["maintenance_info"] == {"version": "2.0.0"}


def test_an_unusable_instance_is_not_ready_until_an_update_repairs_it(manager, tenant, broker):
    ready(tenant, broker, parameters={"size": 1})
    broker.fail("update", (422, {"instance_usable": False}))
    tenant.edit(INSTANCES, "db", parameters={"size": 2})
    tenant.shows(INSTANCES, "db", "Failed")
    tenant.edit(INSTANCES, "db", parameters={"size": 1})
    status = tenant.settled(INSTANCES, "db")["status"]
    assert status["lastConditionState"] == "InstanceUnusable"
    sent(tenant, broker, updateRequests=1)


@pytest.mark.parametrize("by_sync", [False, True], ids=["interval", "sync"])
def test_an_instance_that_is_gone_at_the_broker_is_not_ready(
    start_manager, tenant, broker, by_sync
):
    def look():
        if by_sync:
            relist(tenant, broker)

    broker.offer_fetching()
    start_manager(*([] if by_sync else ["--check-interval=100ms"]))
    tenant.order(broker)
    for unclear in ((503, {}), (404, "<html>")):
        broker.fault, fetches = (
            lambda call, f=unclear: f if call.instance else None,
            broker.count("fetch"),
        )
        look()
        until(lambda fetches=fetches: broker.count("fetch") > fetches)
    assert "as specified" in message(tenant.get(INSTANCES, "db"))

    held = dict(broker.instances)
    broker.instances.clear()
    broker.fault = lambda call: None
    look()
    for resource, name in ((INSTANCES, "db"), (BINDINGS, "app")):
        tenant.shows(resource, name, "InstanceGoneAtBroker")
    broker.instances.update(held)
    look()
    tenant.shows(BINDINGS, "app", "Ready")
    assert broker.count("provision") == 1


def test_an_update_shows_that_an_instance_is_gone_where_it_cannot_be_fetched(
    manager, tenant, broker
):
    ready(tenant, broker)
    broker.fault = lambda call: (404, {})
    tenant.edit(INSTANCES, "db", parameters={"size": 2})
    tenant.shows(INSTANCES, "db", "UpdateInstanceCallFailed")
    tenant.edit(INSTANCES, "db", parameters=None)
    tenant.shows(INSTANCES, "db", "InstanceGoneAtBroker")
