"""A leader whose reconcilers compute, or block its event loop, keeps its terms and answers."""

import sys
import time

import pytest
from support.crew import OPERATOR, Crew, gauge
from support.fleet import timings
from support.ports import free_port
from support.waiting import until

# Long enough for a renew deadline to pass, and for every watch to be reopened.
BUSY_FOR = 13


def start(crew, name, work):
    port, fleet = free_port(), crew.fleet
    argv = [sys.executable, OPERATOR.with_name("busy_operator.py"), crew.journal, "--shards=12"]
    argv += [f"--lock={fleet.lock}", *timings(15, 10, 2), f"--identity={name}"]
    argv += [f"--kubeconfig={fleet.sandbox.kubeconfig}", f"--listen=127.0.0.1:{port}"]
    return fleet.launch(argv, port=port, env=crew.env | {"WORK": work})


@pytest.mark.full
@pytest.mark.parametrize("work", ["compute", "block"])
def test_a_busy_leader_keeps_its_terms_answers_probes_and_shares_with_a_newcomer(fleet, work):
    leader = start(crew := Crew(fleet), "a", work)
    until(crew.lines)
    began, probes = time.monotonic(), []
    while (asked := time.monotonic()) < began + BUSY_FOR:
        assert leader.get("/healthz")[0] == 200
        probes.append(time.monotonic() - asked)
        time.sleep(0.2)
    terms = {(key, token) for _, _, token, key, _ in crew.lines()}
    assert len(terms) == len(dict(terms))
    assert " WARNING " not in leader.log and "reconnecting" not in leader.log
    # The manifests' probes wait for this long.
    assert max(probes) < 5

    newcomer = start(crew, "b", work)
    # Only one, because on a loaded machine most reconciles are too long to hand their bucket over.
    until(lambda: gauge(newcomer, "tenure_buckets_held"))
    assert " WARNING " not in leader.log + newcomer.log
    crew.check()
