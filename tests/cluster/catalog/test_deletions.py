"""When a deletion reaches the broker, and in whose name."""

import json

import pytest
from support.catalog import SECRETS, message
from support.waiting import until

from tenure import ApiError
from tenure.catalog.api.kinds import BINDINGS, INSTANCES, PROTECTED

IN_PROGRESS = 200, {"state": "in progress"}


def test_what_is_retained_stays_at_the_broker_and_can_be_imported(manager, tenant, broker, catalog):
    tenant.order(broker, deletionPolicy="Retain")
    (identifier,) = broker.instances
    tenant.edit(BINDINGS, "app", deletionPolicy="Retain")
    catalog("unbind", "db")
    assert f"the broker keeps {identifier}" in catalog("deprovision", "db").out
    assert not tenant.get(SECRETS, "app")["metadata"].get("ownerReferences")
    assert {tenant.secret("app")["password"]} == broker.passwords()
    catalog("import", "db", "--class", broker.name, "--plan=small", f"--external-id={identifier}")
    assert (list(broker.instances), broker.count("deprovision")) == ([identifier], 0)


def test_a_protected_instance_is_not_deleted_even_past_the_policy(manager, tenant, broker, catalog):
    tenant.provision("db", broker, deletionProtection=True)
    tenant.shows(INSTANCES, "db", "Ready")
    with pytest.raises(ApiError, match="is protected"):
        tenant.delete(INSTANCES, "db")
    for action in (["deprovision", "db"], ["abandon", "instance", "db", "--confirm"]):
        assert "is protected" in catalog(*action, status=2).err

    broker.down()
    tenant.edit(INSTANCES, "db", deletionProtection=False)
    until(lambda: PROTECTED not in tenant.get(INSTANCES, "db")["metadata"]["labels"])
    tenant.delete(INSTANCES, "db")
    tenant.edit(INSTANCES, "db", deletionProtection=True)
    tenant.shows(INSTANCES, "db", "DeletionBlocked")
    broker.up()
    assert not broker.count("deprovision")
    tenant.edit(INSTANCES, "db", deletionProtection=False)
    tenant.gone(INSTANCES, "db")
    assert not broker.instances


def test_abandon_says_what_the_broker_keeps_and_needs_no_manager(manager, tenant, broker, catalog):
    tenant.order(broker)
    broker.down()
    tenant.delete(INSTANCES, "db")
    manager.vanish()
    assert "give one of" in catalog("abandon", "instance", status=2).err
    assert "not allowed with" in catalog("abandon", "-A", "--confirm", status=2).err
    before = tenant.list(INSTANCES) + tenant.list(BINDINGS)
    said = catalog("abandon", "instance", "db").out
    assert all(
        each in said for each in (*broker.instances, *broker.bindings, broker.url, "dry run")
    )
    assert tenant.list(INSTANCES) + tenant.list(BINDINGS) == before

    assert broker.url in catalog("abandon", "instance", "db", "--confirm").out
    until(lambda: not tenant.list(INSTANCES) + tenant.list(BINDINGS))
    assert {tenant.secret("app")["password"]} == broker.passwords()
    assert not tenant.get(SECRETS, "app")["metadata"].get("ownerReferences")


def test_a_delete_names_the_user_who_asked_and_never_another(
    manager, tenant, broker, catalog, fleet
):
    me = json.loads(fleet.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]["username"]
    alice = {"userInfo": {"username": "alice"}}
    broker.fail("provision", (500, {}))
    for name in ("by-kubectl", "db"):
        tenant.provision(name, broker, **alice)
        tenant.shows(INSTANCES, name, "Ready")
    tenant.delete(INSTANCES, "by-kubectl")
    tenant.gone(INSTANCES, "by-kubectl")
    assert [call.user for call in broker.calls if call.operation == "deprovision"] == [None, None]

    tenant.bind("app", "db", **alice)
    tenant.shows(BINDINGS, "app", "Ready")
    broker.polls = 1
    catalog("unbind", "db")
    catalog("deprovision", "db")
    asked = {
        each: broker.last(each).user["username"]
        for each in ("bind", "unbind", "deprovision", "poll")
    }
    assert asked == {"bind": "alice", "unbind": me, "deprovision": me, "poll": me}


def test_a_deletion_halts_a_provision_where_the_broker_allows(manager, tenant, broker):
    broker.polls = 10**6
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Provisioning")
    broker.fail("deprovision", (410, {}))
    tenant.delete(INSTANCES, "db")
    until(lambda: broker.count("deprovision") >= 3)
    assert tenant.get(INSTANCES, "db") and broker.instances

    broker.polls, broker.halts = 1, True
    tenant.gone(INSTANCES, "db")
    assert not broker.instances


@pytest.mark.parametrize("finished", [True, False], ids=["succeeded", "still-running"])
def test_past_the_polling_limit_only_the_brokers_word_ends_a_provision(
    tenant, broker, start_manager, finished
):
    broker.polls, broker.halts = 1, True
    broker.plan("small")["maximum_polling_duration"] = 1
    broker.fault = lambda call: (503, {}) if call.operation == "poll" else None
    start_manager()
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "ErrorPollingLastOperation")
    long_ago = {"status": {"operationStartTime": "2020-01-01T00:00:00Z"}}
    tenant.patch(INSTANCES, "db", long_ago, "status")
    polls = broker.count("poll")
    until(lambda: broker.count("poll") >= polls + 2)
    assert not broker.count("deprovision")

    broker.fail("poll", *([] if finished else [IN_PROGRESS]))
    if finished:
        tenant.shows(INSTANCES, "db", "Ready")
    else:
        failed = tenant.shows(INSTANCES, "db", "OrphanMitigationSuccessful")
        assert "did not finish within 1s" in message(failed)
    assert len(broker.instances) == finished


def test_a_secret_that_is_to_stay_has_no_owner_that_could_take_it_along(
    manager, tenant, broker, catalog
):
    def owned():
        return [
            s["metadata"]["name"]
            for s in tenant.list(SECRETS)
            if s["metadata"].get("ownerReferences")
        ]

    tenant.order(broker)
    for number in range(8):
        tenant.bind(f"app-{number}", "db", deletionPolicy="Retain" if number else "Delete")
        tenant.shows(BINDINGS, f"app-{number}", "Ready")
    assert owned() == ["app", "app-0"]
    tenant.edit(BINDINGS, "app-0", deletionPolicy="Retain")
    until(lambda: owned() == ["app"])
    for number in range(8):
        tenant.edit(BINDINGS, f"app-{number}", deletionPolicy="Delete")
    until(lambda: len(owned()) == 9)
    catalog("abandon", "--all", "--confirm")
    until(lambda: not tenant.list(BINDINGS))
    assert (len(tenant.list(SECRETS)), owned()) == (9, [])
