"""The five kinds of lock, and the flags that admins know from Go components."""

import json

import pytest
from support.fleet import SHORT, tenure
from support.waiting import until

from tenure import lead
from tenure.election.lock.annotation import LEADER

OBJECTS = {
    "leases": ["Lease"],
    "configmaps": ["ConfigMap"],
    "endpoints": ["Endpoints"],
    "configmapsleases": ["ConfigMap", "Lease"],
    "endpointsleases": ["Endpoints", "Lease"],
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_events_appear_on_every_object_of_the_lock(fleet, kind):
    with lead(fleet.lock, lock_kind=kind, kubeconfig=fleet.sandbox.kubeconfig) as term:
        for each in OBJECTS[kind]:
            event = f"{term.identity} became leader"
            until(lambda e=event, o=each: e in fleet.kubectl("describe", o, "job"))


def test_gos_flags_are_other_spellings_and_the_settings_are_logged(fleet):
    spelt = {
        "lease-duration": "137s",
        "renew-deadline": "107s",
        "retry-period": "26s",
        "resource-lock": "configmaps",
        "resource-name": "job",
        "resource-namespace": fleet.namespace,
    }
    flags = [f"--leader-elect-{name}={value}" for name, value in spelt.items()]
    result = tenure(
        "run", "--leader-elect", *flags, "--kubeconfig", fleet.sandbox.kubeconfig, "--", "true"
    )
    assert result.returncode == 0
    assert (
        f"on configmaps {fleet.lock}: lease duration 137s, renew deadline 107s, retry period 26s; "
        "a leader survives an API outage of 78.6s"
    ) in result.stderr
    assert json.loads(fleet.get("configmap")["metadata"]["annotations"][LEADER])["renewTime"]


def test_without_an_election_the_command_runs_alone():
    result = tenure("run", "--leader-elect=false", "--", "sh", "-c", "echo $TENURE_TOKEN; exit 3")
    assert (result.returncode, result.stdout) == (3, "0\n")
    assert "leader election is off" in result.stderr


def test_an_unreadable_record_is_held_until_it_is_removed(fleet, relay):
    fleet.kubectl("create", "configmap", "job", "--from-literal=kept=yes")
    fleet.kubectl("annotate", "configmap", "job", f"{LEADER}=master-1")
    replica = fleet.start("a", *SHORT, "--lock-kind=configmaps", kubeconfig=relay.kubeconfig)
    replica.logs(f"treating {fleet.lock} as held: the record on its ConfigMap cannot be read")
    until(lambda: relay.count("GET") > 2)
    assert relay.count("PUT") == 0

    fleet.kubectl("annotate", "configmap", "job", f"{LEADER}-")
    assert fleet.stint(1).name == "a"
    assert fleet.get("configmap")["data"] == {"kept": "yes"}


def test_a_missing_legacy_object_does_not_bypass_a_live_lease(fleet):
    first = fleet.lead("a")
    fleet.stand_by("b", "--lock-kind=endpointsleases")
    fleet.renewals(2)
    assert fleet.kubectl("get", "endpoints", "-o", "name") == ""
    first.stop()
    assert fleet.stint(2).name == "b"
