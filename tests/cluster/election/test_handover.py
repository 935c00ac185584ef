"""`tenure handover`."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import TENURE, tenure
from support.waiting import until

from tenure import LeadershipLost, lead
from tenure.election.lock.locks import HANDOVER


def hand_over(fleet, *flags):
    return tenure("handover", fleet.lock, "--kubeconfig", fleet.sandbox.kubeconfig, *flags)


@pytest.mark.parametrize("kind", ["leases", "configmapsleases", "endpoints"])
def test_leadership_goes_to_the_target_and_can_come_back(fleet, kind):
    flag = f"--lock-kind={kind}"
    # The offer lasts two retry periods, which must outlast a stall of the test machine.
    fleet.lead("a", flag, "--on-loss=exit", "--retry-period=30s")
    fleet.stand_by("b", flag)
    fleet.stand_by("c", flag, "--retry-period=30s")

    result = hand_over(fleet, "--to", "c")
    first, second = fleet.stint(1), fleet.stint(2)
    assert second.name == "c"
    assert "SIGTERM" in first.pids
    assert result.stdout == f"{fleet.lock}: moved from {first.holder} to {second.holder}\n"

    assert hand_over(fleet, "--to", first.holder).returncode == 0
    assert fleet.stint(3).holder == first.holder


def test_it_waits_for_the_drain_and_any_standby_will_do(fleet):
    first = fleet.lead("a", "--retry-period=30s", habits=["drains"])
    fleet.stand_by("b")
    with ThreadPoolExecutor() as pool:
        moving = pool.submit(hand_over, fleet)
        until(lambda: "SIGTERM" in fleet.stint(1).pids)
        assert "under way" in hand_over(fleet).stderr
        assert not moving.done()
        first.signal(signal.SIGUSR2)
        assert moving.result().returncode == 0
    lease = fleet.get()
    assert (fleet.stint(2).name, lease["spec"]["leaseTransitions"]) == ("b", 1)
    assert HANDOVER not in lease["metadata"]["annotations"]
    assert first.alive


def test_an_absent_target_changes_nothing(fleet):
    fleet.lead("a")
    fleet.stand_by("b")
    result = hand_over(fleet, "--to", "nobody", "--timeout=1s")
    assert result.returncode == 1
    assert "no standby named nobody answered" in result.stderr
    assert "already holds" in hand_over(fleet, "--to", "a").stdout
    assert HANDOVER not in fleet.get()["metadata"]["annotations"]
    assert [list(stint.pids) for stint in fleet.stints()] == [["work"]]


def test_an_interrupted_request_is_withdrawn(fleet):
    fleet.lead("a")
    argv = [*TENURE, "handover", fleet.lock, "--kubeconfig", fleet.sandbox.kubeconfig]
    # As a script's background job, which ignores SIGINT.
    request = fleet.launch(["sh", "-c", 'trap "" INT; exec "$@"', "sh", *argv])
    until(lambda: HANDOVER in fleet.get()["metadata"]["annotations"])
    assert request.stop() == 130
    assert HANDOVER not in fleet.get()["metadata"]["annotations"]


def test_it_reaches_a_standby_that_knows_only_the_legacy_half(fleet):
    fleet.lead("a", "--lock-kind=configmapsleases", "--retry-period=30s")
    fleet.stand_by("b", "--lock-kind=configmaps")
    assert hand_over(fleet, "--to", "b", "--timeout=4s").returncode == 0
    assert fleet.stint(2).name == "b"


def test_sigterm_during_a_handover_is_not_a_second_signal(fleet):
    first = fleet.lead("a", "--retry-period=30s", habits=["drains"])
    fleet.stand_by("b")
    fleet.launch([*TENURE, "handover", fleet.lock, "--kubeconfig", fleet.sandbox.kubeconfig])
    until(lambda: "SIGTERM" in fleet.stint(1).pids)
    first.signal(signal.SIGTERM)
    first.signal(signal.SIGHUP)
    until(lambda: "SIGHUP" in fleet.stint(1).pids)
    first.signal(signal.SIGUSR2)
    assert first.wait() == 7
    assert fleet.journal.read_text().count("SIGTERM") == 1


def test_a_target_that_dies_after_accepting_costs_no_lease(fleet):
    first = fleet.lead("a", habits=["drains"])
    second = fleet.stand_by("b")
    with ThreadPoolExecutor() as pool:
        moving = pool.submit(hand_over, fleet, "--to", "b")
        until(lambda: "SIGTERM" in fleet.stint(1).pids)
        second.vanish()
        first.signal(signal.SIGUSR2)
        assert moving.result().returncode == 1
    assert "did not take" in moving.result().stderr
    assert fleet.stint(2).name == "a"


def test_a_holder_that_is_not_tenure_is_left_alone(fleet):
    assert "nobody holds" in hand_over(fleet).stderr
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "job"}}
    fleet.kubectl("create", "-f", "-", input=json.dumps(lease | {"spec": {"holderIdentity": "go"}}))
    before = fleet.get()
    result = hand_over(fleet)
    assert result.returncode == 1
    assert "go is not Tenure" in result.stderr
    assert fleet.get() == before


def test_a_library_leader_hands_over(fleet):
    leadership = lead(fleet.lock, preset="openshift", kubeconfig=fleet.sandbox.kubeconfig)
    with ThreadPoolExecutor() as pool:
        with pytest.raises(LeadershipLost, match="handed over to b_"), leadership as term:
            fleet.stand_by("b")
            moving = pool.submit(hand_over, fleet, "--to", "b")
            term.sleep(120)
        assert moving.result().returncode == 0
    assert fleet.stint(1).token > term.token
