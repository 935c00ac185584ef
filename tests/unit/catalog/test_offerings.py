"""From a broker's catalog to classes and plans."""

import hashlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.catalog.api.names import object_name
from tenure.catalog.brokers.offerings import LARGEST_ENTRY, MOST_ENTRIES, read_catalog
from tenure.catalog.osb.client import is_local
from tenure.catalog.rules.problems import Blocked


def plan(name, **fields):
    return {"id": f"{name}-id", "name": name, "description": name} | fields


def service(name, *plans, **fields):
    return plan(name, bindable=True, plans=list(plans)) | fields


def read(*services, kind="ClusterServiceBroker", **restrictions):
    spec = {"catalogRestrictions": restrictions}
    broker = {"kind": kind, "metadata": {"name": "cloud"}, "spec": spec}
    return read_catalog(broker, {"services": list(services)})


def entries(listing):
    return [entry for each in listing.offerings for entry in (each.service, *each.plans)]


def names(listing):
    return [entry["spec"]["externalName"] for entry in entries(listing)]


@pytest.mark.parametrize(
    ("external_id", "name"),
    [
        ("4f6e6cf6-ffdd", "4f6e6cf6-ffdd"),
        ("azure", "az7azure"),
        ("A_é", "z41zz5fzze9z"),
        ("-a.", "z2dzaz2ez"),
        ("a.-b", "a.z2dzb"),
        ("a-.b", "a-z2ezb"),
        ("a--b...c", "a--b.z2ez.c"),
        ("a" * 63, "a" * 63),
    ],
)
def test_an_id_is_escaped_as_the_original_did(external_id, name):
    assert object_name(external_id) == name


@pytest.mark.parametrize(("head", "kept"), [("a" * 30, "a" * 30), ("a" * 29 + ".", "a" * 29)])
def test_a_long_id_ends_in_its_digest(head, kept):
    external_id = head + "b" * 34
    assert object_name(external_id) == f"{kept}-{hashlib.md5(external_id.encode()).hexdigest()}"


@settings(derandomize=True, deadline=None)
@given(st.text("az.-Z9/é", min_size=1, max_size=80))
def test_every_id_gives_a_valid_name(external_id):
    label, name = "[a-z0-9]([-a-z0-9]*[a-z0-9])?", object_name(external_id)
    assert len(name) <= 63
    assert re.fullmatch(rf"{label}(\.{label})*", name)


def test_a_plan_has_its_fields_and_hashed_labels():
    schemas = {"service_binding": {"create": {"parameters": {"type": "object"}}}}
    small = plan("small", bindable=False, maximum_polling_duration=9, schemas=schemas, new=1)
    _, stored = entries(read(service("db", small), kind="ServiceBroker"))
    assert stored["spec"] == {
        "serviceBrokerName": "cloud",
        "serviceClassRef": {"name": "db-id"},
        "externalName": "small",
        "externalID": "small-id",
        "description": "small",
        "free": True,
        "bindable": False,
        "maximumPollingDuration": 9,
        "serviceBindingCreateParameterSchema": {"type": "object"},
    }
    label = stored["metadata"]["labels"]["servicecatalog.k8s.io/spec.serviceClassRef.name"]
    assert label == hashlib.sha224(b"db-id").hexdigest()


def test_a_class_takes_the_brokers_spelling_of_its_flags():
    offered = service("db", plan("a"), plan_updateable=True, bindings_retrievable=True, tags=None)
    spec = entries(read(offered))[0]["spec"]
    assert (spec["planUpdatable"], spec["bindingRetrievable"], "tags" in spec) == (
        True,
        True,
        False,
    )


OFFERED = (service("db", plan("small"), plan("large", free=False)), service("mq", plan("tiny")))


@pytest.mark.parametrize(
    ("restrictions", "left"),
    [
        ({"serviceClass": ["spec.externalName=mq"]}, "mq tiny"),
        ({"serviceClass": ["name in (db-id, x)", "spec.externalID != x"]}, "db small large"),
        ({"servicePlan": ["spec.free==false"]}, "db large"),
        ({"servicePlan": ["spec.externalName notin (tiny,x), spec.free=true"]}, "db small"),
        ({"servicePlan": ["spec.clusterServiceClass.name!=db-id"]}, "mq tiny"),
    ],
)
def test_restrictions_choose_the_entries(restrictions, left):
    listing = read(*OFFERED, **restrictions)
    assert names(listing) == left.split()
    kept = [e["spec"]["externalName"] for e in entries(read(*OFFERED)) if listing.has(e)]
    assert kept == left.split()


@pytest.mark.parametrize("text", ["spec.externalname=db", "spec.free=true", "name in db", "name"])
def test_a_restriction_that_cannot_be_meant_is_refused(text):
    with pytest.raises(Blocked, match="is not valid; use ="):
        read(*OFFERED, serviceClass=[text])


@pytest.mark.parametrize(
    "damage",
    [{"free": "no"}, {"id": None}, {"name": ""}, {"description": "x" * LARGEST_ENTRY}],
    ids=["type", "id", "name", "size"],
)
def test_a_bad_plan_hides_no_other_and_is_not_taken_for_gone(damage):
    listing = read(service("db", plan("small") | damage, plan("large")), OFFERED[1])
    assert names(listing) == ["db", "large", "mq", "tiny"]
    assert len(listing.problems) == 1
    assert all(map(listing.has, entries(read(*OFFERED))))


@pytest.mark.parametrize("damage", [{"tags": "sql"}, {"id": 7}, {"plans": None}])
def test_a_bad_service_keeps_its_class_and_plans(damage):
    listing = read(OFFERED[0] | damage, OFFERED[1])
    assert names(listing) == ["mq", "tiny"]
    assert listing.problems[0].startswith("service db: ")
    assert all(map(listing.has, entries(read(*OFFERED))))


def test_a_bad_entry_does_not_keep_others_that_left():
    listing = read(service("db", plan("small", free=0)), "nonsense")
    assert [listing.has(e) for e in entries(read(*OFFERED))] == [True, True, False, False, False]


def test_the_first_of_two_with_one_id_is_listed():
    listing = read(service("db", plan("a"), plan("b", id="a-id")), service("x", id="db-id"))
    assert names(listing) == ["db", "a"]
    assert [problem.partition(":")[0] for problem in listing.problems] == ["plan b", "service x"]


def test_too_many_entries_are_refused():
    with pytest.raises(Blocked, match="over 10000"):
        read(service("db", *[plan("a")] * MOST_ENTRIES))


@pytest.mark.parametrize(
    ("address", "local"),
    [
        *((a, True) for a in ("127.9.0.1", "::1", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1%lo")),
        *((a, False) for a in ("10.0.0.1", "2001:db8::1")),
    ],
)
def test_loopback_and_link_local_addresses_are_local(address, local):
    assert is_local(address) is local
