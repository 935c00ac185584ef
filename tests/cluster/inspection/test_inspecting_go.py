"""`leaders` and `history` on real Go leaders of three releases, live and from what was saved."""

import json

import pytest
from support.fleet import tenure
from support.go import GoCandidate, install_releases
from support.waiting import until

KINDS = ("configmaps", "endpoints", "configmapsleases", "endpointsleases", "leases")


@pytest.fixture
def releases():
    install_releases()


@pytest.mark.full
def test_every_kind_of_go_leader_is_found(releases, fleet, tmp_path):
    kubeconfig, namespace = fleet.sandbox.kubeconfig, fleet.namespace
    for kind in KINDS:
        log = tmp_path / f"{kind}.log"
        fleet.replicas.append(GoCandidate(kubeconfig, f"{namespace}/{kind}", log, kind))
    holders = [candidate.leads() for candidate in fleet.replicas]
    expected = sorted(
        (kind, kind, holder, "active") for kind, holder in zip(KINDS, holders, strict=True)
    )

    def rows(*flags, **options):
        found = json.loads(tenure("leaders", "-o", "json", *flags, **options).stdout)
        return [(row["name"], row["kind"], row["holder"], row["state"]) for row in found]

    assert rows("-n", namespace, "--kubeconfig", kubeconfig) == expected
    saved = fleet.kubectl("get", "leases,configmaps,endpoints", "-o", "yaml")
    assert rows("--from", "-", input=saved) == expected


def test_history_shows_a_live_handover(fleet):
    first = fleet.lead("a")
    fleet.stand_by("b")
    first.stop()
    until(lambda: len(fleet.kubectl("get", "events", "-o", "name").split()) == 3)
    result = tenure("history", fleet.lock, "-o", "json", "--kubeconfig", fleet.sandbox.kubeconfig)
    old, new = json.loads(result.stdout)[0]["terms"]
    assert [old["holder"], new["holder"]] == [stint.holder for stint in fleet.stints()]
    assert (old["ongoing"], new["ongoing"]) == (False, True)
    assert old["end"]
