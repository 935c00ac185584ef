"""A lock is judged by the API server's clock, whatever its holder's clock says."""

import pytest
from support.objects import at, lease, legacy, meta

from tenure.election.lock.annotation import LEADER

RENEWAL = {"f:spec": {"f:renewTime": {}}}
RECORD = {"f:metadata": {"f:annotations": {f"f:{LEADER}": {}}}}
NOW = lease("other", "x")


def written(lock, seconds, fields=RENEWAL, operation="Update"):
    entry = {"operation": operation, "time": at(seconds), "fieldsV1": fields}
    return lock | {"metadata": lock["metadata"] | {"managedFields": [entry]}}


def patroni(renewed):
    notes = {"leader": "a", "ttl": "30", "renewTime": at(renewed)}
    return meta("Endpoints", "job", "ns", annotations=notes)


CASES = {
    "slow and alive": ([written(lease("job", "a", -600), -1)], "active"),
    "slow by less than a lease": ([written(lease("job", "a", -20), -10)], "active"),
    "slow and dead": ([written(lease("job", "a", -600), -60)], "expired"),
    "fast and alive": ([written(lease("job", "a", 600), -1)], "active"),
    "fast and dead": ([written(lease("job", "a", 600), -60)], "expired"),
    "a fast node": (
        [lease("job", "a", -1), written(lease("n", "n", 600, "kube-node-lease"), 0)],
        "active",
    ),
    "a slow annotation": ([written(legacy("job", "a", -600), -1, RECORD)], "active"),
    "a slow Patroni": (
        [written(patroni(-600), -1, {"f:renewTime": {}, "f:subsets": {}})],
        "active",
    ),
    "a slow rival": ([lease("job", "b"), written(legacy("job", "a", -600), -1, RECORD)], "split"),
    "a new label": ([written(lease("job", "a", -600), -1, {"f:labels": {}})], "expired"),
    "new data": ([written(legacy("job", "a", -600), -1, RECORD | {"f:data": {}})], "expired"),
    "an undated apply": ([written(lease("job", "a", -1), -600, operation="Apply")], "active"),
}


@pytest.mark.parametrize(("objects", "state"), CASES.values(), ids=CASES)
def test_the_state_follows_the_servers_clock(tenure, objects, state):
    rows = tenure("leaders", [*objects, NOW]).json
    assert {row["name"]: row["state"] for row in rows} == {"job": state, "other": "active"}
    rules = {each["rule"] for each in tenure("doctor", [*objects, NOW]).json}
    assert bool(rules - {"skewed-clock"}) == (state != "active")


def test_a_live_holder_whose_clock_is_off_by_more_than_its_lease_is_a_finding(tenure):
    (finding,) = tenure("doctor", [*CASES["slow and alive"][0], NOW]).json
    assert (finding["rule"], finding["rootCause"]) == ("skewed-clock", "clock-skew")
    assert tenure("doctor", [*CASES["slow by less than a lease"][0], NOW]).json == []


def test_without_the_servers_time_the_doctor_says_so_and_changes_nothing(tenure):
    (finding,) = tenure("doctor", [lease("job", "a", -600, resourceVersion="7"), NOW]).json
    assert finding["summary"].startswith("Unless its holder's clock is slow")
    assert finding["fix"].split("\n")[1:] == [
        "kubectl -n ns get leases job -o yaml --show-managed-fields"
    ]
