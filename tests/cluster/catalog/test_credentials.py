"""A binding's Secret holds credentials that work, and they can be replaced with no downtime."""

import time

import pytest
from support.catalog import SECRETS, as_first_release_wrote, as_restored
from support.waiting import until

from tenure.catalog.api.kinds import BINDINGS
from tenure.catalog.rules.rotations import written
from tenure.kube.resources import EVENTS


def password(tenant):
    return tenant.secret("app")["password"]


def test_a_binding_is_a_provisioned_service_of_servicebinding_io(manager, tenant, broker):
    assert tenant.order(broker)["status"]["binding"] == {"name": "app"}
    assert tenant.get(SECRETS, "app")["type"] == f"servicebinding.io/{broker.name}"
    typed = [{"addKey": {"key": "type", "stringValue": "postgresql"}}]
    tenant.bind("typed", "db", secretName="login", secretTransforms=typed)
    assert tenant.shows(BINDINGS, "typed", "Ready")["status"]["binding"] == {"name": "login"}
    assert tenant.get(SECRETS, "login")["type"] == "servicebinding.io/postgresql"


def test_an_emptied_secret_is_filled_again_and_keeps_the_users_own_keys(
    tenant, broker, start_manager
):
    broker.offer_fetching()
    start_manager()
    tenant.order(broker)
    whole = tenant.secret("app")
    tenant.patch(SECRETS, "app", {"data": None, "stringData": {"mine": "kept"}})
    until(lambda: tenant.secret("app") == whole | {"mine": "kept"})
    tenant.shows(BINDINGS, "app", "Ready")


def test_an_emptied_secret_is_not_ready_until_it_is_restored_or_rotated(
    manager, tenant, broker, catalog
):
    tenant.order(broker)
    backup = as_restored(tenant.get(SECRETS, "app"))
    tenant.patch(SECRETS, "app", {"data": None})
    tenant.says(BINDINGS, "app", "no longer holds the credentials")
    tenant.delete(SECRETS, "app")
    tenant.says(BINDINGS, "app", "its Secret is gone")
    tenant.restore([(SECRETS, backup)])
    tenant.shows(BINDINGS, "app", "Ready")
    assert tenant.get(SECRETS, "app")["metadata"]["ownerReferences"]

    tenant.patch(SECRETS, "app", {"stringData": {"password": ""}})
    tenant.shows(BINDINGS, "app", "ErrorInjectingBindResult")
    catalog("rotate", "app")
    tenant.shows(BINDINGS, "app", "Ready")
    assert password(tenant) in broker.passwords()


def test_expired_credentials_are_not_ready(manager, tenant, broker, catalog):
    broker.binding_metadata = {"expires_at": "2019-12-31T23:59:59.0Z"}
    tenant.provision("db", broker)
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "CredentialsExpired")
    assert broker.count("bind") == 1

    tenant.edit(BINDINGS, "app", rotation={"beforeExpiry": False})
    broker.binding_metadata = {"expires_at": written(time.time() + 2)}
    catalog("rotate", "app")
    tenant.says(BINDINGS, "app", f"expired at {broker.binding_metadata['expires_at']}")
    assert broker.count("bind") == 2


def test_the_first_releases_expired_credentials_are_found_and_renewed(
    tenant, broker, start_manager
):
    broker.offer_fetching()
    manager = start_manager()
    tenant.order(broker)
    manager.vanish()
    as_first_release_wrote(tenant)
    old, (held,) = password(tenant), broker.bindings.values()
    held["metadata"] = {"expires_at": "2019-12-31T23:59:59.0Z"}
    start_manager()
    until(lambda: password(tenant) != old)
    tenant.shows(BINDINGS, "app", "Ready")


@pytest.mark.parametrize(
    ("polls", "rotatable"), [(0, False), (2, True)], ids=["sync-anew", "async-predecessor"]
)
def test_a_rotation_keeps_the_old_credentials_for_the_grace_period(
    tenant, broker, start_manager, catalog, polls, rotatable
):
    broker.polls, broker.plan("small")["binding_rotatable"] = polls, rotatable
    start_manager()
    tenant.provision("db", broker)
    tenant.bind("app", "db", parameters={"role": "reader"})
    first = tenant.shows(BINDINGS, "app", "Ready")["spec"]["externalID"]
    old, secret = password(tenant), tenant.get(SECRETS, "app")["metadata"]["uid"]
    assert catalog("rotate", "app").out == "binding app has new credentials\n"
    assert broker.passwords() == {old, password(tenant)} != {old}
    assert broker.last("bind").body.get("predecessor_binding_id") == (first if rotatable else None)
    assert [each["asked"]["parameters"] for each in broker.bindings.values()] == [
        {"role": "reader"}
    ] * 2
    assert f"{first}: valid until" in catalog("describe", "binding", "app").out

    second = password(tenant)
    tenant.edit(BINDINGS, "app", rotation={"gracePeriod": "0s"})
    catalog("rotate", "app")
    until(lambda: second not in broker.passwords())
    assert broker.passwords() == {old, password(tenant)}
    assert tenant.get(SECRETS, "app")["metadata"]["uid"] == secret
    tenant.delete(BINDINGS, "app")
    tenant.gone(BINDINGS, "app")
    assert not broker.bindings


def test_on_a_schedule_the_secret_always_holds_a_password_that_works(manager, tenant, broker):
    tenant.order(broker)
    revoked_in_use = []

    def watch(call):
        if call.operation == "unbind":
            going = broker.bindings[call.binding]["credentials"]["password"]
            revoked_in_use.append(going == password(tenant))

    broker.fault = watch
    tenant.edit(BINDINGS, "app", rotation={"interval": "1s", "gracePeriod": "0s"})
    until(lambda: len(revoked_in_use) >= 2)
    assert not any(revoked_in_use)


def test_credentials_are_renewed_when_the_broker_says_and_the_old_ones_run_out(
    manager, tenant, broker
):
    def first_is_short_lived(call):
        times = {"renew_before": written(time.time() + 4), "expires_at": end}
        broker.binding_metadata = {} if broker.bindings else times

    end, broker.fault = written(time.time() + 86400), first_is_short_lived
    tenant.order(broker)
    status = tenant.shows(BINDINGS, "app", "Rotated")["status"]
    assert [each["unbindAfter"] for each in status["retired"]] == [end]
    assert (status["lastConditionState"], len(broker.bindings)) == ("Ready", 2)


def test_a_rotation_that_fails_keeps_the_credentials_and_leaves_nothing(
    manager, tenant, broker, catalog
):
    tenant.order(broker)
    old = password(tenant)
    broker.fail("bind", (500, {}, "applied"), (400, {"description": f"{old} is the last"}))
    assert "<redacted> is the last" in catalog("rotate", "app", status=1).err
    until(lambda: "retired" not in tenant.get(BINDINGS, "app")["status"])
    assert broker.passwords() == {old} == {password(tenant)}
    assert tenant.get(BINDINGS, "app")["status"]["lastConditionState"] == "Ready"
    catalog("rotate", "app")
    assert password(tenant) != old


def test_a_backup_keeps_every_id_of_a_rotated_binding(
    manager, tenant, broker, catalog, start_manager
):
    broker.reveals_once = True
    tenant.order(broker)
    catalog("rotate", "app")
    current = tenant.get(BINDINGS, "app")["status"]["placement"]["bindingID"]
    until(lambda: f'"bindingID":"{current}"' in str(tenant.get(BINDINGS, "app")["metadata"]))
    manager.vanish()
    backup, passwords, rotated = tenant.back_up(), broker.passwords(), password(tenant)
    tenant.lose()
    tenant.restore(backup)
    start_manager()
    tenant.shows(BINDINGS, "app", "Ready")
    assert (broker.passwords(), password(tenant)) == (passwords, rotated)
    catalog("unbind", "db")
    assert not broker.bindings


def test_an_old_password_that_a_broker_quotes_reaches_no_event(
    manager, tenant, broker, start_manager
):
    def complaints():
        return [e["message"] for e in tenant.list(EVENTS) if e["reason"] == "UnbindCallFailed"]

    tenant.order(broker)
    old = password(tenant)
    broker.fault = lambda c: (
        (500, {"description": f"{old} is busy"}) if c.operation == "unbind" else None
    )
    tenant.edit(BINDINGS, "app", rotationRequests=1, rotation={"gracePeriod": "0s"})
    until(lambda: "<redacted> is busy" in str(complaints()))
    manager.vanish()
    start_manager()
    until(lambda: "withheld" in str(complaints()))
    assert old not in str(complaints())
