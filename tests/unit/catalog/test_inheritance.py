"""Which ids of a restored object are inherited, by what wrote its record and its status."""

import pytest

from tenure.catalog.api.kinds import CLAIMED_BY, RECORD
from tenure.catalog.rules.inheritance import inherited_ids
from tenure.catalog.rules.origins import Home, Record

PLACEMENT = dict.fromkeys(("brokerName", "className", "serviceID", "planName", "planID"), "x")
PLACEMENT |= {"namespacedBroker": False, "instanceID": "id"}
CREATED = {"placement": PLACEMENT, "origin": "Created", "deprovisionStatus": "Required"}
RESTORED = CREATED | {"origin": "Restored"}


def record(cluster_id="there", namespace_uid="theirs", **fields):
    home = Home(cluster_id, "shop", namespace_uid, "db")
    return {RECORD: Record(1, "id", True, home, PLACEMENT, **fields).encode()}


# The annotations, the status, and whether the id is inherited in the cluster `here`.
CASES = {
    "from another cluster": (record(cluster="there"), None, True),
    "with the same --cluster-id": (record("here", cluster="there"), None, True),
    "with its status": (record(cluster="there"), CREATED, True),
    "from this cluster": (record(cluster="here"), None, False),
    "from a drill in this cluster": (record(cluster="here", inherited=["id"]), CREATED, True),
    "that lost its annotations": ({}, RESTORED | {"inherited": ["id"]}, True),
    "claimed": (record(cluster="there") | {CLAIMED_BY: "here"}, None, False),
    "claimed elsewhere": (record(cluster="there") | {CLAIMED_BY: "there"}, None, True),
    "old record from elsewhere": (record(), None, True),
    "old record from elsewhere, with its status": (record(), CREATED, True),
    "old record from here": (record("here"), None, False),
    "old record from here, under --cluster-id": (record("named", "ours"), None, False),
    "old record that lives here, under --cluster-id": (record("named", "ours"), CREATED, False),
    "old record that was restored before the upgrade": (record(), RESTORED, False),
    "no record": ({}, None, True),
    "no record, and lives here": ({}, {"placement": PLACEMENT}, False),
    "a status of the original catalog": ({}, {"deprovisionStatus": "Required"}, False),
}


@pytest.mark.parametrize(("annotations", "status", "inherited"), CASES.values(), ids=CASES)
def test_only_what_another_cluster_may_use_is_inherited(annotations, status, inherited):
    spec = {"externalID": "id", "clusterServiceClassRef": {"name": "x"}}
    obj = {"metadata": {"uid": "new", "annotations": annotations}, "spec": spec, "status": status}
    assert inherited_ids(obj, "here", "ours") == ["id"] * inherited
