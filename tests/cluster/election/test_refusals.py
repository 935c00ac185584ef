"""An election meets refusals that pass: rights that come late, and a server that is busy."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import tenure
from support.waiting import succeeds, until

from tenure.election.lock.formats import KINDS
from tenure.election.lock.locks import LockObject
from tenure.kube.errors import ApiError


@pytest.fixture
def limited(relay, account):
    """Makes a kubeconfig that reaches the relay as an account with the given verbs on Leases."""

    def make(*verbs):
        path = account(*verbs)
        config = json.loads(path.read_text())
        config["clusters"] = json.loads(relay.kubeconfig.read_text())["clusters"]
        path.write_text(json.dumps(config))
        return path

    return make


def grant_after_a_refusal(fleet, relay, method):
    """A second request shows that the first was refused, as by a server that has just started."""
    until(lambda: relay.count(method) >= 2)
    account = f"--serviceaccount={fleet.namespace}:limited"
    fleet.kubectl("create", "rolebinding", "late", "--clusterrole=cluster-admin", account)


@pytest.mark.parametrize(
    ("verbs", "method"),
    [((), "GET"), (("get", "watch"), "PUT"), (("*",), "PATCH")],
    ids=["read", "write", "pod label"],
)
def test_a_starting_replica_outlasts_a_first_403(fleet, relay, limited, verbs, method):
    kubeconfig, flags = limited(*verbs), []
    if method == "PATCH":
        until(lambda: succeeds(fleet.kubectl, "run", "a", "--image=none"))
        flags = ["--label-pod", "role=leader"]
    with ThreadPoolExecutor() as pool:
        granted = pool.submit(grant_after_a_refusal, fleet, relay, method)
        first = fleet.lead("a", *flags, kubeconfig=kubeconfig)
        granted.result()
    assert "ERROR" not in first.log


def test_a_standby_does_not_cry_wolf_at_a_first_403(fleet, relay, limited):
    first = fleet.lead("a")
    second = fleet.stand_by("b", kubeconfig=limited("get", "watch"))
    grant_after_a_refusal(fleet, relay, "PUT")
    fleet.renewals(2)
    first.stop()
    assert fleet.stint(2).name == "b"
    assert "could not take over" not in second.log


def test_a_handover_outlasts_a_first_403(fleet, relay, limited):
    fleet.lead("a", "--retry-period=30s")
    fleet.stand_by("b")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(tenure, "handover", fleet.lock, "--kubeconfig", limited("get"))
        grant_after_a_refusal(fleet, relay, "PUT")
    assert result.result().returncode == 0
    assert fleet.stint(2).name == "b"


def test_a_starting_replica_outlasts_429_and_503(fleet, relay):
    answers = [429, 503]
    relay.fault = lambda request: answers.pop() if answers and "/leases" in request.path else None
    fleet.lead("a", kubeconfig=relay.kubeconfig)
    assert relay.faulted == [503, 429]


def test_a_second_identical_obstacle_is_reported_again(fleet):
    key = "control-plane.alpha.kubernetes.io/leader"
    fleet.lead("a", "--lock-kind=configmaps")
    standby = fleet.stand_by("b", "--lock-kind=configmaps")
    for count in (1, 2):
        fleet.kubectl("annotate", "--overwrite", "configmap", "job", f"{key}=garbage")
        until(lambda count=count: standby.log.count("as held") == count)
        fleet.kubectl("annotate", "configmap", "job", f"{key}-")


@pytest.mark.parametrize(("kind", "lost_race"), [("leases", True), ("resourcequotas", False)])
def test_a_409_from_a_quota_is_no_lost_race(kind, lost_race):
    error = ApiError(409, {"reason": "Conflict", "details": {"kind": kind}})
    assert LockObject(None, KINDS["leases"][0], "ns", "job").is_conflict(error) == lost_race
