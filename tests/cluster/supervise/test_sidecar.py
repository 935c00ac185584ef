"""A sidecar keeps what `/leader` has promised. The lease outlasts each test."""

import signal
import time

import pytest
from support.fleet import TENURE
from support.waiting import until


@pytest.mark.parametrize(
    "ending", ["stop", pytest.param("handover", marks=pytest.mark.full), "restart"]
)
def test_no_successor_leads_before_the_promised_time(fleet, tmp_path, ending):
    state = ["--state-dir", tmp_path / "state"]
    sidecar = fleet.start("a", "--grace=2s", *state, listen=True, command=[])
    sidecar.logs("successfully acquired")
    fleet.stand_by("b", *state)
    promised = []

    def leads():
        asked, answer = time.monotonic(), sidecar.leader()
        if answer["isLeader"]:
            promised.append(asked + answer["remainingSeconds"])
        return answer["isLeader"]

    assert leads()
    if ending == "restart":
        sidecar.vanish()
    elif ending == "stop":
        sidecar.signal(signal.SIGTERM)
        until(lambda: not leads())
    else:
        flags = ["--kubeconfig", fleet.sandbox.kubeconfig]
        fleet.launch([*TENURE, "handover", fleet.lock, "--to=b", *flags])
        until(lambda: not leads())
    assert fleet.stint(1).first > max(promised)
    assert ending != "stop" or sidecar.wait() == 0
