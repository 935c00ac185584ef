"""A restored or imported object takes over what its broker has, and destroys none of it."""

import copy

import pytest
from support.catalog import SECRETS, Tenant, as_first_release_wrote, message, register
from support.waiting import until

from tenure.catalog.api.kinds import ACCEPT_EMPTY, BINDINGS, DELETE_ANYWAY, INSTANCES, NAMESPACED
from tenure.cli import main
from tenure.kube.resources import NAMESPACES

fetching = pytest.mark.parametrize("fetchable", [False, True], ids=["repeated", "fetched"])


@pytest.fixture
def elsewhere(tenant):
    """Another namespace, which has another uid, as it would in a new cluster."""
    name = tenant.create(NAMESPACES, f"{tenant.namespace}-restored")["metadata"]["name"]
    yield Tenant(tenant.api, name)
    tenant.delete(NAMESPACES, name)


@pytest.fixture
def lost(tenant, broker, start_manager):
    """Orders `db` and `app`, and returns a backup of them once they and their manager are lost."""

    def lose(*, first_release=False):
        manager = start_manager()
        tenant.order(broker, parameters={"size": 1})
        manager.vanish()
        if first_release:
            as_first_release_wrote(tenant)
        backup = tenant.back_up()
        tenant.lose()
        return backup

    return lose


@pytest.fixture
def claim(tenure_sandbox):
    def run(tenant, *args):
        flags = ["-n", tenant.namespace, f"--kubeconfig={tenure_sandbox.kubeconfig}"]
        assert main(["catalog", "claim", *args, *flags]) == 0

    return run


def contents(broker):
    """What a customer would lose."""
    return {key: each["data"] for key, each in broker.instances.items()}, broker.passwords()


def accept_empty(tenant):
    """Do as the message of a lost instance says."""
    gone = tenant.shows(INSTANCES, "db", "InstanceGoneAtBroker")
    key, _, value = message(gone).rpartition(" ")[2].partition("=")
    assert key == ACCEPT_EMPTY
    tenant.patch(INSTANCES, "db", {"metadata": {"annotations": {key: value}}})


def deletions(broker):
    return broker.count("deprovision") + broker.count("unbind")


@pytest.mark.parametrize(
    ("fetchable", "first_release"),
    [
        pytest.param(True, False, id="current-fetched"),
        pytest.param(False, True, id="first-release-repeated"),
        pytest.param(False, False, id="current-repeated", marks=pytest.mark.full),
        pytest.param(True, True, id="first-release-fetched", marks=pytest.mark.full),
    ],
)
def test_a_restore_is_ready_by_itself_through_a_503_and_can_be_deleted(
    lost, elsewhere, broker, start_manager, claim, fetchable, first_release
):
    broker.offer_fetching(fetchable)
    backup = lost(first_release=first_release)
    before, failed = contents(broker), set()

    def fail_each_once(call):
        if (call.operation, call.binding) not in failed:
            failed.add((call.operation, call.binding))
            return 503, {}
        return None

    broker.fault = fail_each_once
    elsewhere.restore(backup)
    start_manager()
    binding = elsewhere.shows(BINDINGS, "app", "Ready")
    assert "taken over" in message(elsewhere.get(INSTANCES, "db"))
    assert (contents(broker), deletions(broker), len(failed)) == (before, 0, 3 - fetchable)
    assert {elsewhere.secret("app")["password"]} == broker.passwords()
    (owner,) = elsewhere.get(SECRETS, "app")["metadata"]["ownerReferences"]
    assert owner["uid"] == binding["metadata"]["uid"]

    # A backup of the first release does not say which cluster it is from.
    assert ("inherited" in binding["status"]) == first_release
    claim(elsewhere, "--all", "--confirm")
    elsewhere.delete(BINDINGS, "app")
    elsewhere.delete(INSTANCES, "db")
    elsewhere.gone(INSTANCES, "db")
    assert not (broker.instances or broker.bindings or elsewhere.secret("app"))


def test_a_restore_repeats_the_first_request_exactly(lost, elsewhere, broker, start_manager):
    backup = lost()
    first = [broker.last(each).body for each in ("provision", "bind")]
    elsewhere.restore(backup)
    start_manager()
    elsewhere.shows(BINDINGS, "app", "Ready")
    assert [broker.last(each).body for each in ("provision", "bind")] == first
    assert (broker.count("provision"), broker.count("bind")) == (2, 2)


def test_a_conflict_that_is_reported_late_is_an_adoption(lost, tenant, broker, start_manager):
    backup = lost()
    before, broker.conflicts_late = contents(broker), True
    tenant.restore(backup)
    start_manager()
    tenant.shows(BINDINGS, "app", "Ready")
    assert (contents(broker), deletions(broker)) == (before, 0)


def test_a_restored_instance_that_fails_is_left_alone(lost, tenant, broker, start_manager):
    backup = lost()
    broker.fault = lambda call: {
        "provision": (202, {}),
        "poll": (200, {"state": "failed", "description": "out of disks"}),
    }.get(call.operation)
    tenant.restore(backup)
    start_manager()
    assert "nothing was cleaned up" in message(tenant.shows(INSTANCES, "db", "Failed"))
    broker.fail("provision", (409, {}))
    tenant.edit(INSTANCES, "db", updateRequests=1)
    tenant.says(INSTANCES, "db", "has failed")
    tenant.edit(INSTANCES, "db", updateRequests=2)
    # The broker accepted a request to create it, so what it has now may be a new one.
    accept_empty(tenant)
    tenant.shows(BINDINGS, "app", "Ready")
    assert not deletions(broker)


def test_credentials_that_are_lost_with_the_secret_are_replaced_and_not_revoked(
    lost, tenant, broker, start_manager
):
    broker.reveals_once = True
    backup = lost()
    old = broker.passwords()
    tenant.restore([each for each in backup if each[0] is not SECRETS])
    start_manager()
    tenant.shows(BINDINGS, "app", "Ready")
    assert broker.passwords() == old | {tenant.secret("app")["password"]} != old
    tenant.delete(BINDINGS, "app")
    tenant.gone(BINDINGS, "app")
    assert not broker.bindings


@fetching
def test_a_restore_of_what_the_broker_has_lost_is_gone_until_a_new_one_is_asked_for(
    lost, tenant, broker, start_manager, fetchable
):
    broker.offer_fetching(fetchable)
    backup = lost()
    broker.instances.clear()
    broker.bindings.clear()
    tenant.restore(backup)
    start_manager()
    tenant.says(BINDINGS, "app", "is gone at its broker")
    assert not broker.instances
    accept_empty(tenant)
    tenant.shows(BINDINGS, "app", "Ready")
    assert "new, empty one" in message(tenant.get(INSTANCES, "db"))
    assert {tenant.secret("app")["password"]} == broker.passwords()


@pytest.mark.parametrize("answered", [True, False], ids=["201", "lost-reply"])
def test_an_empty_instance_that_the_request_had_to_make_is_not_ready_after_any_restore(
    lost, tenant, broker, start_manager, answered
):
    backup = lost()
    broker.instances.clear()
    broker.bindings.clear()

    def unhelpful(call):
        if call.operation == "provision" and not (answered or broker.instances):
            return 503, {}, "applied"
        return (501, {}) if call.operation == "poll" else None

    broker.fault = unhelpful
    for _ in range(2):
        tenant.restore(backup)
        manager = start_manager()
        tenant.settled(INSTANCES, "db")
        tenant.shows(INSTANCES, "db", "InstanceGoneAtBroker")
        tenant.says(BINDINGS, "app", "is gone at its broker")
        manager.vanish()
        backup = tenant.back_up()
        tenant.lose()
    tenant.restore(backup)
    start_manager()
    accept_empty(tenant)
    tenant.shows(BINDINGS, "app", "Ready")


def test_an_old_backup_does_not_change_the_plan_back(lost, tenant, broker, start_manager):
    broker.offer_fetching()
    backup, large = lost(), broker.plan("large")["id"]
    (held,) = broker.instances.values()
    held["asked"]["plan_id"] = large
    tenant.restore(backup)
    start_manager()
    tenant.says(INSTANCES, "db", "its plan there is large")
    tenant.edit(INSTANCES, "db", parameters={"size": 2})
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    assert held["asked"] == {"plan_id": large, "parameters": {"size": 2}}


@fetching
def test_an_edit_that_a_backup_caught_is_carried_out(
    lost, tenant, broker, start_manager, fetchable
):
    broker.offer_fetching(fetchable)
    backup = lost()
    edit = {"clusterServicePlanExternalName": "large", "parameters": {"size": 50}}
    dict(backup)[INSTANCES]["spec"] |= edit
    tenant.restore(backup)
    start_manager()
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    (held,) = broker.instances.values()
    assert held["asked"] == {"plan_id": broker.plan("large")["id"], "parameters": {"size": 50}}


@pytest.mark.parametrize("first_release", [False, True], ids=["current", "first-release"])
def test_a_restore_that_is_deleted_before_any_manager_saw_it_leaves_nothing(
    lost, elsewhere, broker, start_manager, claim, first_release
):
    elsewhere.restore(lost(first_release=first_release))
    if first_release:
        claim(elsewhere, "instance", "db", "--confirm")
    elsewhere.delete(INSTANCES, "db")
    elsewhere.delete(BINDINGS, "app")
    start_manager()
    elsewhere.gone(INSTANCES, "db")
    assert not (broker.instances or broker.bindings)


def test_a_copy_beside_its_original_waits_and_takes_over_only_when_that_goes(
    manager, tenant, elsewhere, broker
):
    tenant.order(broker)
    before, backup = contents(broker), tenant.back_up()
    for doomed, heir in ((elsewhere, tenant), (tenant, elsewhere)):
        elsewhere.restore(copy.deepcopy(backup))
        for resource, name in ((INSTANCES, "db"), (BINDINGS, "app")):
            elsewhere.says(resource, name, "another object has this externalID")
        for resource, name in ((BINDINGS, "app"), (INSTANCES, "db"), (SECRETS, "app")):
            if doomed.get(resource, name):
                doomed.delete(resource, name)
            doomed.gone(resource, name)
        heir.shows(BINDINGS, "app", "Ready")
        assert (contents(broker), deletions(broker)) == (before, 0)


def test_objects_of_the_first_release_go_on_unchanged(tenant, broker, start_manager):
    manager, source = start_manager(), [{"secretKeyRef": {"name": "given", "key": "json"}}]
    tenant.create(SECRETS, "given", stringData={"json": '{"password": "hunter2hunter2"}'})
    tenant.order(broker, parameters={"size": 1, "region": "eu"}, parametersFrom=source)
    manager.vanish()
    as_first_release_wrote(tenant)
    tenant.patch(SECRETS, "app", {"stringData": {"mine": "added"}})
    calls, secret = len(broker.calls), tenant.secret("app")
    start_manager()
    for resource, name in ((INSTANCES, "db"), (BINDINGS, "app")):
        until(lambda r=resource, n=name: tenant.get(r, n)["metadata"].get("annotations"))
        assert tenant.get(resource, name)["status"]["lastConditionState"] == "Ready"
    assert (len(broker.calls), tenant.secret("app")) == (calls, secret)
    tenant.patch(SECRETS, "app", {"stringData": {"mine": "edited"}})
    tenant.edit(BINDINGS, "app", rotationRequests=1)
    tenant.shows(BINDINGS, "app", "Rotated")
    assert tenant.secret("app")["mine"] == "edited"
    tenant.edit(INSTANCES, "db", parameters={"size": 2})
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    assert broker.last("update").body["parameters"] == {"size": 2}


@pytest.mark.parametrize("late", [False, True], ids=["409", "failed"])
def test_a_chosen_id_that_is_somebody_elses_is_never_deleted(manager, tenant, broker, late):
    broker.hold("theirs")
    broker.conflicts_late = late
    broker.fail("provision", (503, {}))
    tenant.provision("db", broker, externalID="theirs")
    assert "set spec.adopt" in message(tenant.shows(INSTANCES, "db", "Failed"))
    tenant.delete(INSTANCES, "db")
    if late:
        # The conflict could be with the unanswered request, so only the user can tell.
        tenant.shows(INSTANCES, "db", "DeletionBlocked")
        tenant.edit(INSTANCES, "db", deletionPolicy="Retain")
    tenant.gone(INSTANCES, "db")
    assert (list(broker.instances), deletions(broker)) == (["theirs"], 0)


def test_a_chosen_id_that_an_unanswered_request_created_is_not_forgotten(manager, tenant, broker):
    broker.fault = lambda call: (503, {}, "applied") if call.operation == "provision" else None
    tenant.provision("db", broker, externalID="mine")
    tenant.says(INSTANCES, "db", "nothing was cleaned up")
    tenant.delete(INSTANCES, "db")
    broker.fault = lambda call: None
    tenant.gone(INSTANCES, "db")
    assert not broker.instances


@fetching
def test_an_imported_instance_is_ours_from_then_on(
    tenant, broker, catalog, start_manager, fetchable
):
    broker.offer_fetching(fetchable)
    data = broker.hold("made-elsewhere", size=5)["data"]
    start_manager()
    until(lambda: broker.count("catalog"))
    catalog("sync", broker.name)
    broker.fail("fetch" if fetchable else "provision", (503, {}))
    offer = "--class", broker.name, "--plan=small"
    assert "taken over" in catalog("import", "db", *offer, "--external-id=made-elsewhere").out
    catalog("bind", "db")
    assert (broker.instances["made-elsewhere"]["data"], deletions(broker)) == (data, 0)

    refusal = catalog("import", "typo", *offer, "--external-id=made-elswhere", status=1).err
    assert ("nothing to adopt" if fetchable else "delete this object") in refusal
    catalog("unbind", "db")
    for name in ("typo", "db"):
        catalog("deprovision", name)
    assert not broker.instances


def test_an_import_that_the_broker_may_have_created_is_neither_ready_nor_deleted(
    manager, tenant, broker
):
    broker.polls = 1
    tenant.provision("db", broker, externalID="mistyped", adopt=True)
    tenant.shows(INSTANCES, "db", "InstanceGoneAtBroker")
    tenant.delete(INSTANCES, "db")
    tenant.says(INSTANCES, "db", DELETE_ANYWAY)
    assert not deletions(broker)


def test_a_chosen_id_that_the_broker_already_had_is_inherited(manager, tenant, broker, catalog):
    broker.hold("live")
    broker.fail("provision", (200, {}))
    tenant.provision("db", broker, externalID="live")
    tenant.shows(INSTANCES, "db", "NotClaimed")
    assert "tenure catalog claim" in catalog("deprovision", "db", status=2).err
    catalog("claim", "instance", "db", "--confirm")
    until(lambda: "inherited" not in tenant.get(INSTANCES, "db")["status"])
    catalog("deprovision", "db")
    assert not broker.instances


@pytest.mark.parametrize("status", [400, 503])
def test_deleting_an_import_that_failed_leaves_the_service(manager, tenant, broker, status):
    broker.hold("live")
    broker.fault = lambda call: (status, {}) if call.operation == "provision" else None
    tenant.provision("db", broker, externalID="live", adopt=True)
    tenant.shows(INSTANCES, "db", "ProvisionCallFailed")
    tenant.delete(INSTANCES, "db")
    if status == 503:
        # That request may have created it, so only the user can tell.
        tenant.says(INSTANCES, "db", DELETE_ANYWAY)
        assert not deletions(broker)
        tenant.patch(INSTANCES, "db", {"metadata": {"annotations": {DELETE_ANYWAY: "true"}}})
    tenant.gone(INSTANCES, "db")
    assert bool(broker.instances) == (status == 400)


def test_a_copy_with_a_broker_object_of_its_own_waits_too(
    tenant, elsewhere, new_broker, start_manager, catalog
):
    start_manager("--allow-local-brokers")
    broker = register(tenant, new_broker(), NAMESPACED.brokers)
    names = {"serviceClassExternalName": broker.name, "servicePlanExternalName": "small"}
    tenant.create(INSTANCES, "db", spec=names)
    catalog("bind", "db")
    backup = tenant.back_up(NAMESPACED.brokers, INSTANCES, BINDINGS)
    catalog("rotate", "db")
    before = contents(broker)
    elsewhere.restore(backup)
    for resource in (BINDINGS, INSTANCES):
        elsewhere.says(resource, "db", "another object has this externalID")
        elsewhere.delete(resource, "db")
        elsewhere.gone(resource, "db")
    assert (contents(broker), deletions(broker)) == (before, 0)


def test_an_unusable_instance_is_still_unusable_after_a_restore(tenant, broker, start_manager):
    manager = start_manager()
    tenant.order(broker)
    broker.fail("update", (422, {"instance_usable": False}))
    tenant.edit(INSTANCES, "db", updateRequests=1)
    until(lambda: "unusable" in str(tenant.get(INSTANCES, "db")["metadata"]["annotations"]))
    manager.vanish()
    backup = tenant.back_up()
    tenant.lose()
    tenant.restore(backup)
    start_manager()
    tenant.shows(INSTANCES, "db", "InstanceUnusable")
