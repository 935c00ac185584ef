"""Faults between a replica and the API. The `fleet` fixture asserts that no two terms overlap."""

import json
import time

import pytest
from support.fleet import SHORT, Fleet, dead, timings
from support.variants import variants
from support.waiting import succeeds, until

from tenure.sandbox import Sandbox

OUTAGES = {
    "black hole": lambda relay: relay.black_hole(),
    "refused connections": lambda relay: relay.refuse(),
    "502 page": lambda relay: relay.error_page(502),
    "404 page": lambda relay: relay.error_page(404),
    "200 page": lambda relay: relay.error_page(200),
}


@pytest.mark.parametrize("outage", variants(OUTAGES, always="black hole"))
def test_a_leader_that_is_cut_off_stops_first_and_rejoins(fleet, relay, outage):
    first = fleet.lead("a", *SHORT, habits=["stubborn", "daemon"], kubeconfig=relay.kubeconfig)
    second = fleet.stand_by("b", *SHORT)
    OUTAGES[outage](relay)
    assert fleet.stint(2).name == "b"
    assert "SIGTERM" in fleet.stint(1).pids
    assert all(map(dead, fleet.stint(1).pids.values()))
    first.logs(f"failed to renew lease {fleet.lock}: ")
    assert "\x1b" not in first.log

    relay.heal()
    second.stop()
    assert fleet.stint(3).name == "a"


def test_short_outages_change_nothing_and_crash_no_standby(fleet, relay):
    first = fleet.lead("a", kubeconfig=relay.kubeconfig)
    second = fleet.stand_by("b", kubeconfig=relay.kubeconfig)
    for outage in OUTAGES.values():
        errors, faults = first.log.count("ERROR"), len(relay.faulted)
        outage(relay)
        until(lambda e=errors, f=faults: first.log.count("ERROR") > e or relay.faulted[f + 2 :])
        relay.heal()
        fleet.renewals(1)
    assert len(fleet.stints()) == 1
    first.stop()
    assert fleet.stint(2).name == "b"
    assert second.alive


@pytest.mark.parametrize("fault", ["hang", "lose reply", "cut reply"])
def test_one_failed_renewal_costs_nothing(fleet, relay, fault):
    first = fleet.lead("a", kubeconfig=relay.kubeconfig)
    relay.watches_stalled = True
    relay.fail_next_write(fault)
    until(lambda: relay.faulted)
    fleet.renewals(3)
    assert len(fleet.stints()) == 1
    assert "failed to renew" not in first.log


def test_an_acquisition_whose_reply_is_lost_is_read_back(fleet, relay):
    fleet.lead("earlier").stop()
    relay.watches_stalled = True
    relay.fail_next_write("cut reply")
    fleet.lead("a", kubeconfig=relay.kubeconfig)
    assert relay.faulted == ["cut reply"]
    assert fleet.get()["spec"]["leaseTransitions"] == 1


def test_a_stalled_watch_is_noticed_and_replaced(fleet, relay):
    first = fleet.lead("a")
    fleet.stand_by("b", kubeconfig=relay.kubeconfig)
    until(lambda: relay.count("WATCH") == 1)
    relay.watches_stalled = True
    until(lambda: relay.count("WATCH") > 1)
    first.stop()
    assert fleet.stint(2).name == "b"


def test_events_that_hang_delay_nothing(fleet, relay):
    relay.fault = lambda request: "hang" if request.path.endswith("/events") else None
    first = fleet.lead("a", kubeconfig=relay.kubeconfig)
    fleet.stand_by("b", kubeconfig=relay.kubeconfig)
    assert first.stop() == 0
    assert fleet.stint(2).name == "b"
    assert "could not record" not in first.log
    assert "gave up waiting to record the event" in first.log


def test_on_loss_exit(fleet, relay):
    first = fleet.lead("a", *SHORT, "--on-loss=exit", kubeconfig=relay.kubeconfig)
    relay.refuse()
    assert first.wait() == 1
    assert "connection refused" in first.log


def test_a_vanished_leader_is_waited_out_even_by_its_namesake(fleet):
    first = fleet.lead("same", *SHORT)
    fleet.stand_by("same", *SHORT)
    fleet.renewals(2)
    assert len(fleet.stints()) == 1
    first.vanish()
    assert fleet.stint(2).holder != fleet.stint(1).holder


def test_deleting_the_lock_is_no_release(fleet, relay):
    fleet.lead("a", *SHORT, habits=["stubborn"], kubeconfig=relay.kubeconfig)
    fleet.stand_by("b", *SHORT)
    relay.black_hole()
    deleted_at = time.monotonic()
    fleet.kubectl("delete", "lease", "job", "--wait=false")
    assert fleet.stint(2).first > deleted_at + 5


def test_a_leader_ends_its_term_when_its_lock_is_deleted(fleet):
    first = fleet.lead("a", *SHORT)
    fleet.kubectl("delete", "lease", "job", "--wait=false")
    first.logs("the lock was deleted")
    assert fleet.stint(2).token > fleet.stint(1).token


@pytest.mark.parametrize("damage", ["delete", "replace"])
def test_a_leader_that_is_still_stopping_keeps_newcomers_out(fleet, damage):
    first = fleet.lead("a", "--grace=10m", habits=["stubborn"])
    blank = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "job"}}
    # A replace loses to a renewal now and then.
    until(lambda: succeeds(fleet.kubectl, damage, "-f", "-", input=json.dumps(blank)))
    first.logs("nobody leads for 600s")
    fleet.start("b").logs("nobody leads for 600s")
    assert [stint.name for stint in fleet.stints()] == ["a"]
    assert not dead(fleet.stint(1).pids["work"])


@pytest.mark.parametrize("holder", ["", "intruder\x1b[2J\nERROR forged"], ids=["blank", "other"])
def test_a_foreign_edit_ends_the_term_and_starts_no_other_early(fleet, holder):
    first = fleet.lead("a", *SHORT, "--on-loss=exit", habits=["stubborn"])
    second = fleet.stand_by("b", *SHORT)
    patch = {"spec": {"holderIdentity": holder, "leaseDurationSeconds": 1}}
    fleet.kubectl("patch", "lease", "job", "--type=merge", "-p", json.dumps(patch))
    first.logs("another writer changed the lock")
    assert fleet.stint(2).name == "b"
    assert "\x1b" not in first.log + second.log
    assert "\nERROR forged" not in first.log + second.log


@pytest.mark.full
def test_an_api_server_restart_changes_nothing(tmp_path):
    patient = timings(200, 150, 0.5)
    with Sandbox() as sandbox:
        fleet = Fleet(sandbox, "default", tmp_path)
        try:
            first = fleet.lead("a", *patient)
            second = fleet.stand_by("b", *patient)
            sandbox.stop_master(0)
            second.logs("connection refused")
            sandbox.start_master(0)
            fleet.renewals(1)
            assert len(fleet.stints()) == 1
            first.stop()
            assert fleet.stint(2).name == "b"
        finally:
            fleet.close()
    fleet.assert_one_at_a_time()
