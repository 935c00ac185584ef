"""What a status shows of the parameters: all that the broker has, and nothing of a secret."""

import hashlib
import json
from urllib.parse import quote_plus

import pytest
from support.catalog import SECRETS, relist
from support.waiting import until

from tenure.catalog.api.kinds import INSTANCES

PASSWORD = "correct horse/battery"
SOURCE = [{"secretKeyRef": {"name": "given", "key": "json"}}]


def plain(value):
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()


def give(tenant, password):
    tenant.patch(SECRETS, "given", {"stringData": {"json": json.dumps({"password": password})}})


def edited(tenant, **spec):
    tenant.edit(INSTANCES, "db", **spec)
    return tenant.settled(INSTANCES, "db")["status"]


def test_a_status_neither_shows_a_secret_nor_confirms_a_guess(start_manager, tenant, broker):
    manager = start_manager()
    url = f"https://cloud.example/db?password={quote_plus(PASSWORD)}&tab=a%2Fb"
    broker.fail("provision", (201, {"dashboard_url": url}, "applied"))
    tenant.create(SECRETS, "given")
    give(tenant, PASSWORD)
    tenant.provision("db", broker, parametersFrom=SOURCE, watchParametersFrom=True)
    instance = tenant.shows(INSTANCES, "db", "Ready")
    whole = plain({"password": PASSWORD})
    salted = plain([instance["spec"]["externalID"], PASSWORD])
    for leak in ("horse", whole, salted):
        assert leak not in json.dumps(instance)
    assert instance["status"]["dashboardURL"].startswith("https://cloud.example/db?password=<red")

    # What 0.1.0 stored ends up the same, and the broker hears nothing of it.
    manager.vanish()
    old = {"parameterChecksum": whole, "secretChecksums": {"password": salted}}
    stored = {"status": {"externalProperties": old, "dashboardURL": url}}
    tenant.patch(INSTANCES, "db", stored, "status")
    start_manager("--check-interval=100ms")
    until(lambda: tenant.get(INSTANCES, "db")["status"] == instance["status"])
    give(tenant, "swordfish99")
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    updates = [call.body["parameters"] for call in broker.calls if call.operation == "update"]
    assert updates == [{"password": "swordfish99"}]


def test_the_stored_cause_of_a_refused_update_is_sealed_and_the_update_not_repeated(
    start_manager, tenant, broker
):
    manager = start_manager()
    tenant.create(SECRETS, "given")
    give(tenant, PASSWORD)
    tenant.provision("db", broker, watchParametersFrom=True)
    tenant.shows(INSTANCES, "db", "Ready")
    broker.fault = lambda call: (400, {}) if call.operation == "update" else None
    status = edited(tenant, parametersFrom=SOURCE)
    manager.vanish()
    plan = status["externalProperties"]["requestedPlan"]
    old = plain([plan, {}, None, plain({"password": PASSWORD})])[:16]
    tenant.patch(INSTANCES, "db", {"status": {"updateCause": old}}, "status")
    start_manager()
    until(lambda: tenant.get(INSTANCES, "db")["status"]["updateCause"] == status["updateCause"])
    tenant.settled(INSTANCES, "db")
    assert broker.count("update") == 1


def test_a_removed_parameter_stays_in_the_status_while_the_broker_has_it(manager, tenant, broker):
    def held():
        (instance,) = broker.instances.values()
        return instance["asked"]["parameters"]

    tenant.provision("db", broker, parameters={"size": 1, "region": "eu"})
    tenant.shows(INSTANCES, "db", "Ready")
    for change, removed in [
        ({"region": None}, ["region"]),
        ({"size": 2}, ["region"]),
        (None, ["region", "size"]),
        ({"region": "eu"}, ["size"]),
    ]:
        shown = edited(tenant, parameters=change)["externalProperties"]
        assert (shown["parameters"], shown["removedParameters"]) == (held(), removed)
    assert broker.count("update") == 1


@pytest.mark.parametrize("allowed", [False, True])
def test_an_update_with_only_a_context_needs_the_brokers_consent(manager, tenant, broker, allowed):
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    broker.service["allow_context_updates"] = allowed
    relist(tenant, broker)
    assert edited(tenant, updateRequests=1)["lastConditionState"] == "Ready"
    assert ("plan_id" in broker.last("update").body) != allowed
