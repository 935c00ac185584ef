"""Bindings and their Secrets."""

import pytest
from support.catalog import SECRETS, message
from support.waiting import until

from tenure.catalog.api.kinds import BINDINGS, INSTANCES


@pytest.fixture(autouse=True)
def instance(tenant, broker, request):
    broker.catalog["services"][0]["bindings_retrievable"] = getattr(request, "param", False)
    request.getfixturevalue("manager")
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")


def password(broker):
    (binding,) = broker.bindings.values()
    return binding["credentials"]["password"]


@pytest.mark.parametrize("polls", [0, 2], ids=["sync", "async"])
def test_a_bindings_whole_life(tenant, broker, polls):
    broker.polls = polls
    tenant.bind("app", "db", secretTransforms=[{"renameKey": {"from": "port", "to": "PORT"}}])
    binding = tenant.shows(BINDINGS, "app", "InjectedBindResult")
    assert tenant.secret("app") == {"password": password(broker), "PORT": "5432"}
    assert password(broker) not in str(binding)

    tenant.delete(INSTANCES, "db")
    tenant.shows(INSTANCES, "db", "DeprovisionBlockedByExistingCredentials")
    tenant.delete(BINDINGS, "app")
    tenant.gone(INSTANCES, "db")
    assert not (broker.instances or broker.bindings or tenant.secret("app"))
    assert [broker.count(each) for each in ("bind", "unbind", "deprovision")] == [1, 1, 1]


@pytest.mark.parametrize(("instance", "binds"), [(False, 3), (True, 2)], indirect=["instance"])
def test_a_repeated_bind_without_credentials_never_leaves_an_empty_secret(tenant, broker, binds):
    broker.fail("bind", (200, "garbled", "applied"), (200, {}))
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")
    assert tenant.secret("app")["password"] == password(broker)
    assert broker.count("bind") == binds


def test_an_instance_edited_to_a_missing_plan_can_still_be_unbound(tenant, broker):
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")
    tenant.edit(INSTANCES, "db", clusterServicePlanExternalName="huge")
    tenant.shows(INSTANCES, "db", "ReferencesNonexistentServicePlan")
    tenant.delete(BINDINGS, "app")
    tenant.delete(INSTANCES, "db")
    tenant.gone(INSTANCES, "db")
    assert broker.last("unbind").query["plan_id"] == f"{broker.name}-small"
    assert not (broker.instances or broker.bindings)


def test_other_peoples_secrets_are_neither_written_deleted_nor_read(tenant, broker):
    tenant.create(SECRETS, "mine", stringData={"a": "b"})
    tenant.bind("clash", "db", secretName="mine")
    elsewhere = {"addKeysFrom": {"secretRef": {"namespace": "kube-system", "name": "mine"}}}
    tenant.bind("spy", "db", secretTransforms=[elsewhere])
    for name, cause in (("clash", "not this binding's"), ("spy", "own namespace")):
        assert cause in message(tenant.shows(BINDINGS, name, "ErrorInjectingBindResult"))
        tenant.delete(BINDINGS, name)
        tenant.gone(BINDINGS, name)
    assert tenant.secret("mine") == {"a": "b"}
    assert not broker.count("bind")


def test_credentials_that_cannot_be_stored_are_revoked(tenant, broker):
    missing = {"addKey": {"key": "uri", "jsonPathExpression": "{.uri}"}}
    tenant.bind("app", "db", secretTransforms=[missing])
    binding = tenant.shows(BINDINGS, "app", "OrphanMitigationSuccessful")
    assert message(binding, "Failed") == "the credentials have nothing at {.uri}"
    assert not (broker.bindings or tenant.secret("app"))


@pytest.mark.parametrize("instance", [True], indirect=True)
def test_a_deleted_secret_comes_back(tenant, broker):
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")
    tenant.delete(SECRETS, "app")
    assert until(lambda: tenant.secret("app"))["password"] == password(broker)
    assert broker.count("bind") == 1


def test_a_namespace_deleted_during_an_async_bind_goes(tenant, broker, api):
    broker.polls = 1
    broker.fault = lambda c: (200, {"state": "in progress"}) if c.operation == "poll" else None
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Binding")
    api.request("DELETE", f"/api/v1/namespaces/{tenant.namespace}")
    until(lambda: "deletionTimestamp" in tenant.get(BINDINGS, "app")["metadata"])
    broker.fault = lambda c: None
    until(lambda: not broker.instances)


def test_a_repeated_bind_answered_201_without_credentials(tenant, broker):
    broker.fail("bind", (200, "garbled", "applied"), (201, {}))
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")
    assert tenant.secret("app")


def test_a_retried_unbind_quotes_no_password(tenant, broker, manager):
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")
    password = tenant.secret("app")["password"]
    broker.fault = lambda c: (500, {"description": f"cannot drop {password}"})
    tenant.delete(BINDINGS, "app")
    until(lambda: broker.count("unbind") >= 3)
    assert password not in str(tenant.get(BINDINGS, "app")) + manager.log


def test_a_binding_id_cannot_be_copied_onto_another_instance(tenant, broker):
    tenant.bind("app", "db")
    victim = tenant.shows(BINDINGS, "app", "Ready")["spec"]["externalID"]
    tenant.provision("other", broker)
    tenant.bind("thief", "other", externalID=victim)
    assert "externalID" in message(tenant.shows(BINDINGS, "thief", "BindCallFailed"))
    assert broker.count("bind") == 1
