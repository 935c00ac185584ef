"""Brokers, their classes and plans, and their authentication Secrets."""

import base64
import copy
import ssl
from ipaddress import ip_address

import trustme
from support.catalog import SECRETS, Tenant, message, register, relist
from support.waiting import until

from tenure import Manager
from tenure.catalog.api.kinds import BINDINGS, BROKER_AUTH, CLUSTER, INSTANCES, NAMESPACED
from tenure.catalog.api.names import object_name
from tenure.catalog.osb.client import LARGEST_CATALOG
from tenure.catalog.shared.catalog import Catalog, Options
from tenure.catalog.shared.reach import reach_of
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import EVENTS, PODS, Resource
from tenure.testing.namespace import TrialNamespace

BROKERS, CLASSES, PLANS = CLUSTER.brokers, CLUSTER.classes, CLUSTER.plans
SERVICES = Resource("", "v1", "services", "Service")
FETCH_FAILED = "ErrorFetchingCatalog"


def name(broker, plan=None):
    return object_name(f"{broker.name}-{plan}" if plan else broker.name)


def removed(entry):
    return entry.get("status", {}).get("removedFromBrokerCatalog", False)


def auth(tenant, scheme, secret):
    return {scheme: {"secretRef": {"namespace": tenant.namespace, "name": secret}}}


def fails_with(tenant, broker, text, resource=BROKERS):
    def says():
        obj = tenant.get(resource, broker.name)
        return "status" in obj and text in message(obj) and obj

    assert until(says)["status"]["lastConditionState"].startswith("Error")


def test_a_catalog_is_listed_once_and_left_alone_by_the_next_leader(
    manager, start_manager, tenant, broker, new_broker
):
    listed = tenant.shows(BROKERS, broker.name, "FetchedCatalog")
    service, plan = tenant.get(CLASSES, name(broker)), tenant.get(PLANS, name(broker, "small"))
    assert listed["status"]["lastConditionState"] == "Ready"
    assert "Authorization" not in broker.last("catalog").headers
    assert service["spec"]["planUpdatable"]
    assert plan["spec"]["free"]
    assert plan["metadata"]["ownerReferences"][0]["uid"] == listed["metadata"]["uid"]

    manager.vanish()
    start_manager()
    tenant.shows(BROKERS, register(tenant, new_broker()).name, "Ready")
    assert broker.count("catalog") == 1
    assert tenant.get(BROKERS, broker.name) == listed

    relist(tenant, broker)
    assert broker.count("catalog") == 2
    assert (tenant.get(CLASSES, name(broker)), tenant.get(PLANS, name(broker, "small"))) == (
        service,
        plan,
    )


def test_relisting_follows_the_spec_and_a_hung_broker_delays_none(manager, tenant, new_broker):
    hung = new_broker()
    hung.fault = lambda call: "hang"
    for number in range(10):
        tenant.create(BROKERS, f"{hung.name}-{number}", spec={"url": hung.url})
    until(lambda: hung.count("catalog") == 10)
    manual = register(tenant, new_broker(), relistBehavior="Manual", relistDuration="1s")
    tenant.shows(BROKERS, manual.name, "Ready")
    timed = register(tenant, new_broker(), relistDuration="1s")
    until(lambda: timed.count("catalog") >= 3)
    assert (manual.count("catalog"), hung.count("catalog")) == (1, 10)


def test_entries_that_leave_are_kept_while_used_and_restored_by_the_next_leader(
    manager, start_manager, tenant, broker
):
    tenant.provision("db", broker)
    tenant.shows(INSTANCES, "db", "Ready")
    small = name(broker, "small")
    tenant.edit(PLANS, small, defaultProvisionParameters={"size": 3})
    whole, broker.catalog = broker.catalog, {"services": []}
    relist(tenant, broker)
    tenant.gone(PLANS, name(broker, "large"))
    assert removed(tenant.get(PLANS, small))
    assert removed(tenant.get(CLASSES, name(broker)))

    manager.vanish()
    start_manager()
    whole["services"][0]["plans"][0]["description"] = "back"
    broker.catalog = whole
    relist(tenant, broker)
    plan = tenant.get(PLANS, small)
    assert not removed(plan)
    assert not removed(tenant.get(CLASSES, name(broker)))
    assert plan["spec"]["description"] == "back"
    assert plan["spec"]["defaultProvisionParameters"] == {"size": 3}

    relist(tenant, broker, catalogRestrictions={"servicePlan": ["spec.externalName=large"]})
    assert removed(tenant.get(PLANS, small))
    tenant.delete(INSTANCES, "db")
    tenant.gone(PLANS, small)
    assert tenant.get(PLANS, name(broker, "large"))


def test_bad_entries_are_reported_and_hide_no_others(start_manager, tenant, new_broker):
    start_manager("--allow-local-brokers")
    brokers, first, second = NAMESPACED.brokers, new_broker(), new_broker()
    for each in (first, second):
        tenant.shows(brokers, register(tenant, each, brokers).name, "Ready")
    services = second.catalog["services"]
    services[0]["plans"][0]["free"] = "yes"
    services[0]["plans"].append({"id": "new", "name": "new"})
    # The API refuses to give it a second controller.
    large, owner = (tenant.get(NAMESPACED.plans, name(each, "large")) for each in (second, first))
    reference = {key: owner["metadata"][key] for key in ("name", "uid")} | {"kind": owner["kind"]}
    large["metadata"]["ownerReferences"][0] |= reference
    path = NAMESPACED.plans.path(tenant.namespace, name(second, "large"))
    tenant.api.request("PUT", path, body=large)
    services[:0] = copy.deepcopy(first.catalog["services"])

    listed = relist(tenant, second, brokers)
    assert listed["status"]["lastConditionState"] == "Ready"
    assert "plan small: Expected `bool" in message(listed)
    assert f"held by the broker {first.name}" in message(listed)
    assert "HTTP 422" in message(listed)
    assert tenant.get(NAMESPACED.plans, "new")
    assert not removed(tenant.get(NAMESPACED.plans, name(second, "large")))
    assert not removed(tenant.get(NAMESPACED.plans, name(second, "small")))
    assert tenant.get(NAMESPACED.classes, name(first))["spec"]["serviceBrokerName"] == first.name
    until(lambda: any(e["reason"] == "ErrorSyncingCatalog" for e in tenant.list(EVENTS)))


def test_a_failed_fetch_says_why_and_removes_nothing(manager, tenant, broker, new_broker):
    tenant.shows(BROKERS, broker.name, "Ready")
    plan = tenant.get(PLANS, name(broker, "small"))
    faults = {
        "redirects are not followed": (302, "moved"),
        "over 16 MiB": (200, " " * (LARGEST_CATALOG + 1)),
        "not a JSON object": (200, "<html>"),
        "no list of services": (200, {}),
        "out of order": (500, {"description": "out of order"}),
    }
    for number, (text, fault) in enumerate(faults.items(), 1):
        broker.fault = lambda call, fault=fault: fault
        tenant.edit(BROKERS, broker.name, relistRequests=number)
        fails_with(tenant, broker, text)
    broker.fault = lambda call: None
    tenant.shows(BROKERS, broker.name, "Ready")
    assert tenant.get(PLANS, name(broker, "small")) == plan


def test_events_on_a_failing_broker_cause_no_calls(start_manager, tenant, api, new_broker):
    start_manager("--broker-retry=1m")
    broker = new_broker()
    broker.fault = lambda call: (503, {})
    tenant.shows(BROKERS, register(tenant, broker).name, FETCH_FAILED)
    for number in range(10):
        obj = tenant.get(BROKERS, broker.name)
        obj["metadata"]["labels"] = {"touched": str(number)}
        api.request("PUT", BROKERS.path(name=broker.name), body=obj)
    tenant.shows(BROKERS, register(tenant, new_broker()).name, "Ready")
    assert broker.count("catalog") == 1


def test_credentials_are_sent_and_never_shown(manager, tenant, new_broker):
    basic, bearer = new_broker(), new_broker()
    basic.authorization = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    bearer.authorization = "Bearer t0ken"
    bearer.fault = lambda call: (403, {"description": "t0ken has expired"})
    register(tenant, basic, authInfo=auth(tenant, "basic", "basic"))
    fails_with(tenant, basic, "with username and password")
    tenant.create(SECRETS, "basic", stringData={"username": "me", "password": "hunter2"})
    tenant.create(SECRETS, "bearer", stringData={"token": "t0ken\n"})
    register(tenant, bearer, authInfo=auth(tenant, "bearer", "bearer"))
    fails_with(tenant, bearer, "<redacted> has expired")
    bearer.fault = lambda call: None
    for each in (basic, bearer):
        tenant.shows(BROKERS, each.name, "Ready")
    assert "t0ken" not in manager.log

    assert tenant.get(SECRETS, "basic")["metadata"]["finalizers"] == [BROKER_AUTH]
    tenant.delete(BROKERS, basic.name)
    until(lambda: not {"labels", "finalizers"} & tenant.get(SECRETS, "basic")["metadata"].keys())
    # Its broker is still there, but is owed nothing.
    tenant.delete(SECRETS, "bearer")
    tenant.gone(SECRETS, "bearer")
    assert "finalizers" not in tenant.get(SECRETS, "basic")["metadata"]


def test_a_private_authority_is_trusted_only_through_the_ca_bundle(manager, tenant, new_broker):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    broker = register(tenant, new_broker(tls=context))
    fails_with(tenant, broker, "certificate verify failed")
    assert not broker.calls
    relist(tenant, broker, caBundle=base64.b64encode(authority.cert_pem.bytes()).decode())
    assert tenant.get(CLASSES, name(broker))


def test_a_deleted_broker_and_its_deleted_secret_wait_for_what_they_are_owed(
    manager, tenant, new_broker
):
    broker = new_broker()
    broker.authorization = "Bearer t0ken"
    tenant.create(SECRETS, "auth", stringData={"token": "t0ken"})
    register(tenant, broker, authInfo=auth(tenant, "bearer", "auth"))
    tenant.provision("db", broker)
    tenant.bind("app", "db")
    tenant.shows(BINDINGS, "app", "Ready")

    tenant.delete(SECRETS, "auth")
    tenant.delete(BROKERS, broker.name)
    tenant.shows(BROKERS, broker.name, "DeletionBlocked")
    assert tenant.get(PLANS, name(broker, "small"))
    tenant.delete(BINDINGS, "app")
    tenant.gone(BINDINGS, "app")
    assert tenant.get(SECRETS, "auth")
    tenant.delete(INSTANCES, "db")
    tenant.gone(BROKERS, broker.name)
    tenant.gone(SECRETS, "auth")
    assert (broker.instances, broker.bindings) == ({}, {})
    assert not tenant.get(CLASSES, name(broker))
    assert not tenant.get(PLANS, name(broker, "small"))


def test_a_namespaced_broker_on_loopback_needs_the_flag(manager, start_manager, tenant, new_broker):
    brokers, by_address, by_name = NAMESPACED.brokers, new_broker(), new_broker()
    register(tenant, by_address, brokers)
    register(tenant, by_name, brokers, url=by_name.url.replace("127.0.0.1", "localhost"))
    for each in (by_address, by_name):
        fails_with(tenant, each, "--allow-local-brokers", brokers)
        assert not each.calls

    manager.vanish()
    start_manager("--allow-local-brokers")
    for each in (by_address, by_name):
        tenant.shows(brokers, each.name, "Ready")
        assert tenant.get(NAMESPACED.plans, name(each, "small"))


def test_a_tenants_service_does_not_open_an_address_that_its_pods_lack(
    manager, start_manager, tenant, new_broker
):
    brokers, broker = NAMESPACED.brokers, new_broker()
    ports = [{"port": int(broker.url.rpartition(":")[2])}]
    alias = {"type": "ExternalName", "externalName": "localhost", "selector": {"app": "a"}}
    tenant.create(SERVICES, "alias", spec=alias | {"ports": ports})
    fails_with(tenant, register(tenant, broker, brokers), "may not use a local address", brokers)
    assert not broker.calls

    manager.vanish()
    start_manager("--allow-broker-network=127.0.0.1/32")
    tenant.shows(brokers, broker.name, "Ready")


async def test_a_tenant_reaches_only_the_services_that_select_its_own_pods(
    tenure_sandbox, installed, tenant, api
):
    """Nothing is dialled. The manager's own token reads what the API server has stored."""

    def service(who, name, **spec):
        return who.create(SERVICES, name, spec={"ports": [{"port": 80}]} | spec)["spec"][
            "clusterIP"
        ]

    selector = {"selector": {"app": "broker"}}
    own = service(tenant, "own", externalIPs=["10.99.0.1"], **selector)
    by_hand = service(tenant, "by-hand")
    service(tenant, "headless", clusterIP="None", publishNotReadyAddresses=True, **selector)
    pod = {"metadata": {"name": "pod", "labels": selector["selector"]}}
    until(lambda: tenant.get(Resource("", "v1", "serviceaccounts", "ServiceAccount"), "default"))
    tenant.create(PODS, "pod", spec={"containers": [{"name": "a", "image": "a"}]}, **pod)
    tenant.patch(PODS, "pod", {"status": {"podIPs": [{"ip": "10.99.0.2"}]}}, "status")
    service(tenant, "headless-by-hand", clusterIP="None")
    subsets = [{"addresses": [{"ip": "10.99.0.3"}], "ports": [{"port": 80}]}]
    tenant.create(Resource("", "v1", "endpoints", "Endpoints"), "headless-by-hand", subsets=subsets)
    slices = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
    until(lambda: all(f"10.99.0.{n}" in str(tenant.list(slices)) for n in (2, 3)))
    server = Tenant(api, "default").get(SERVICES, "kubernetes")["spec"]["clusterIP"]

    catalog = Catalog(Manager("unused"), Options(1, 1, False, None))
    async with Client(load_config(installed)) as client:
        kube = TrialNamespace(client).kube
        mine, theirs = [
            await reach_of(catalog, kube, {"metadata": {"namespace": name}})
            for name in (tenant.namespace, "default")
        ]
    assert mine.own == {(ip_address(own), 80), (ip_address("10.99.0.2"), 80)}
    assert mine.allows(own, 80) and not mine.allows(own, 22) and not mine.allows(by_hand, 80)
    assert not theirs.allows(own, 80) and not theirs.allows(server, 443)
    assert any(ip_address(server) in network for network in mine.cluster)
