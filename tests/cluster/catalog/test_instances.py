"""Instances, from provision to deprovision."""

import base64
import json

import pytest
from support.catalog import SECRETS, message
from support.waiting import until

from tenure.catalog.api.kinds import CLUSTER, FINALIZER, INSTANCES

pytestmark = pytest.mark.usefixtures("manager")


@pytest.mark.parametrize("polls", [0, 2], ids=["sync", "async"])
def test_an_instances_whole_life(tenant, broker, polls):
    broker.polls = polls
    tenant.provision("db", broker, parameters={"size": 1})
    instance = tenant.shows(INSTANCES, "db", "ProvisionedSuccessfully")
    identifier, status = instance["spec"]["externalID"], instance["status"]
    assert instance["metadata"]["finalizers"] == [FINALIZER]
    assert (status["provisionStatus"], status["deprovisionStatus"]) == ("Provisioned", "Required")
    call = broker.last("provision")
    assert (call.instance, call.headers["X-Broker-API-Version"]) == (identifier, "2.17")
    assert call.body["context"]["instance_name"] == "db"
    assert call.body["organization_guid"] != call.body["space_guid"]

    tenant.edit(INSTANCES, "db", clusterServicePlanExternalName="large")
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    assert "parameters" not in broker.last("update").body
    if polls:
        assert broker.last("poll").query["plan_id"] == f"{broker.name}-small"
        assert broker.last("poll").query["operation"].endswith("/&")
    tenant.edit(INSTANCES, "db", parameters=None)
    tenant.settled(INSTANCES, "db")
    assert broker.instances[identifier]["asked"]["plan_id"] == f"{broker.name}-large"

    tenant.delete(INSTANCES, "db")
    tenant.gone(INSTANCES, "db")
    assert not broker.instances
    assert broker.last("deprovision").query["plan_id"] == f"{broker.name}-large"
    assert [broker.count(each) for each in ("provision", "update", "deprovision")] == [1, 1, 1]


def test_the_broker_gets_every_key_of_the_originating_identity(tenant, broker, fleet):
    me = json.loads(fleet.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]["username"]
    tenant.provision("db", broker, userInfo={"username": me})
    tenant.shows(INSTANCES, "db", "Ready")
    platform, value = broker.last("provision").headers["X-Broker-API-Originating-Identity"].split()
    user = {"username": me, "uid": "", "groups": [], "extra": {}}
    assert (platform, json.loads(base64.b64decode(value))) == ("kubernetes", user)


def test_a_provision_refused_with_400_is_final_until_edited_and_can_be_deleted(tenant, broker):
    broker.fault = lambda call: (
        (400, {"description": "no"}) if call.operation == "provision" else None
    )
    tenant.provision("db", broker)
    assert message(tenant.shows(INSTANCES, "db", "Failed")) == "the broker answered 400: no"
    tenant.edit(INSTANCES, "db", parameters={"size": 2})
    until(lambda: tenant.get(INSTANCES, "db")["status"]["reconciledGeneration"] == 3)
    tenant.delete(INSTANCES, "db")
    tenant.gone(INSTANCES, "db")
    assert (broker.count("provision"), broker.count("deprovision")) == (2, 0)


@pytest.mark.parametrize("fault", [(500, {}, "applied"), (201, "<html>", "applied")])
def test_an_orphan_is_mitigated_before_the_next_attempt(tenant, broker, fault):
    broker.fail("provision", fault)
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    operations = [call.operation for call in broker.calls if call.instance]
    assert operations == ["provision", "deprovision", "provision"]


def test_a_failed_async_provision_is_deprovisioned_and_not_repeated(tenant, broker):
    broker.polls, broker.ending = 1, "failed"
    tenant.provision("db", broker)
    instance = tenant.shows(INSTANCES, "db", "OrphanMitigationSuccessful")
    assert message(instance, "Failed") == "the broker reports that it failed: out of disks"
    assert not broker.instances
    tenant.delete(INSTANCES, "db")
    tenant.gone(INSTANCES, "db")
    assert (broker.count("provision"), broker.count("deprovision")) == (1, 1)


def test_a_failed_deprovision_keeps_the_finalizer_until_the_broker_is_back(tenant, broker):
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    broker.down()
    tenant.delete(INSTANCES, "db")
    assert "connection refused" in message(tenant.shows(INSTANCES, "db", "DeprovisionCallFailed"))
    broker.fail("deprovision", (400, {}), (404, {}))
    broker.up()
    tenant.gone(INSTANCES, "db")
    assert not broker.instances


def test_a_namesake_is_a_new_instance_and_a_copied_id_is_refused(tenant, broker):
    tenant.provision("db", broker)
    first = tenant.shows(INSTANCES, "db", "Ready")["spec"]["externalID"]
    tenant.provision("thief", broker, externalID=first)
    assert "externalID" in message(tenant.shows(INSTANCES, "thief", "ProvisionCallFailed"))
    tenant.delete(INSTANCES, "thief")
    tenant.gone(INSTANCES, "thief")
    assert list(broker.instances) == [first]

    tenant.delete(INSTANCES, "db")
    tenant.gone(INSTANCES, "db")
    tenant.provision("db", broker)
    second = tenant.shows(INSTANCES, "db", "Ready")["spec"]["externalID"]
    assert list(broker.instances) == [second] != [first]


def test_secret_parameters_are_checked_sent_and_never_shown(tenant, broker, manager, fleet):
    source = [{"secretKeyRef": {"name": "given", "key": "json"}}]
    tenant.provision("db", broker, parameters={"size": "big"}, parametersFrom=source)
    assert "Secret given" in message(tenant.shows(INSTANCES, "db", "ErrorWithParameters"))
    tenant.create(SECRETS, "given", stringData={"json": '{"password": "hunter2hunter2"}'})
    until(lambda: "size: must satisfy type" in message(tenant.get(INSTANCES, "db")))
    assert not broker.count("provision")

    broker.fail("provision", (400, {"description": "hunter2hunter2 is weak"}))
    tenant.edit(INSTANCES, "db", parameters={"size": 1})
    failed = tenant.shows(INSTANCES, "db", "Failed")
    assert message(failed).endswith("<redacted> is weak")
    tenant.edit(INSTANCES, "db", updateRequests=1)
    ready = tenant.shows(INSTANCES, "db", "Ready")
    assert broker.last("provision").body["parameters"] == {"size": 1, "password": "hunter2hunter2"}
    assert ready["status"]["externalProperties"]["parameters"] == {
        "size": 1,
        "password": "<redacted>",
    }
    events = fleet.kubectl("get", "events", "-o", "yaml")
    assert "hunter2" not in json.dumps([failed, ready]) + events + manager.log


def test_an_update_in_doubt_is_undone_when_the_spec_goes_back(tenant, broker):
    tenant.provision("db", broker, parameters={"size": 1})
    identifier = tenant.shows(INSTANCES, "db", "Ready")["spec"]["externalID"]
    broker.fail("update", (500, {"update_repeatable": False}, "applied"))
    tenant.edit(INSTANCES, "db", parameters={"size": 2})
    tenant.shows(INSTANCES, "db", "Failed")
    tenant.edit(INSTANCES, "db", parameters={"size": 1})
    tenant.shows(INSTANCES, "db", "Ready")
    assert broker.instances[identifier]["asked"]["parameters"] == {"size": 1}


def test_a_slow_broker_delays_no_other(tenant, broker, new_broker):
    slow = new_broker()
    slow.fault = lambda call: "hang" if call.operation == "provision" else None
    tenant.create(CLUSTER.brokers, slow.name, spec={"url": slow.url})
    for number in range(40):
        tenant.provision(f"slow-{number}", slow)
    until(lambda: slow.count("provision") == 8)
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    assert slow.count("provision") == 8


def test_a_reverted_update_is_sent_until_it_is_answered(tenant, broker):
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    broker.fault = lambda c: (500, {}, "applied")
    tenant.edit(INSTANCES, "db", clusterServicePlanExternalName="large")
    tenant.shows(INSTANCES, "db", "UpdateInstanceCallFailed")
    left = [(503, {})]
    broker.fault = lambda c: (
        (500, {}) if c.body["plan_id"].endswith("large") else left.pop() if left else None
    )
    tenant.edit(INSTANCES, "db", clusterServicePlanExternalName="small")
    tenant.shows(INSTANCES, "db", "Ready")
    assert [i["asked"]["plan_id"] for i in broker.instances.values()] == [f"{broker.name}-small"]
