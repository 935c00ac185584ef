"""The log reader, on what real electors write."""

import pytest
from support.go import OBJECTS, install_releases, side_by_side

from tenure.inspection.analysis.elections import elections
from tenure.inspection.evidence import Evidence, Source, What
from tenure.inspection.sources.logs.reader import LogReader
from tenure.inspection.sources.logs.years import settle_years


@pytest.fixture
def releases():
    install_releases()


def election_in(**replicas):
    evidence = Evidence()
    for pod, replica in replicas.items():
        reader = LogReader(evidence, Source(f"{pod}.log"), pod=pod)
        reader.feed(replica.log)
        assert reader.close()
    settle_years(evidence)
    (election,) = elections(evidence)
    return election


@pytest.mark.full
def test_logs_of_three_go_releases_name_the_leader(releases, tenure_sandbox, namespace, tmp_path):
    def scenario(fleet, kind):
        a = fleet.start_go(kind)
        holder = a.leads()
        b = fleet.start_go(kind).stands_by()
        both = election_in(a=a, b=b)
        assert (both.lock, both.holder, both.pod_name) == (fleet.lock, holder, "a")
        assert both.kind in (kind, *OBJECTS[kind])
        assert election_in(a=a).holder == election_in(b=b).holder == holder

    cases = {kind: [kind] for kind in ("endpoints", "configmapsleases", "leases")}
    side_by_side(tenure_sandbox, namespace, tmp_path, scenario, cases)


def test_tenures_own_logs_tell_of_a_clean_handover(fleet):
    a, b = fleet.lead("a"), fleet.stand_by("b", "--log-format=json")
    first = fleet.stint(1).holder
    assert election_in(b=b).holder == first
    a.stop()
    second = fleet.stint(2).holder
    election = election_in(a=a, b=b)
    assert (election.kind, election.holder, election.pod_name) == ("leases", second, "b")
    turns = [h for h in election.events if h.what in (What.ACQUIRED, What.STOPPED)]
    assert [(h.what, h.holder, h.cause) for h in turns] == [
        (What.ACQUIRED, first, None),
        (What.STOPPED, first, "clean stop"),
        (What.ACQUIRED, second, None),
    ]


def test_tenures_own_log_says_that_rbac_locks_it_out(fleet, account):
    replica = fleet.start("a", kubeconfig=account())
    replica.wait()
    error = next(h for h in election_in(a=replica).events if h.what is What.ERROR)
    assert error.cause == "forbidden"
    assert f"{fleet.namespace}:limited cannot" in error.detail
