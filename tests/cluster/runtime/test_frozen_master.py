"""A master that goes silent and closes nothing: the sandbox's side of it, and a manager's."""

import json
import re
import sys
from pathlib import Path

import pytest
from support import fleet as fleets
from support.balancer import Balancer
from support.relay import write_kubeconfig
from support.waiting import succeeds, until

from tenure.sandbox import Sandbox, state

OPERATOR = str(Path(fleets.__file__).with_name("marking_operator.py"))
FROZEN = 1
# Below the 70 s of silence after which a watch is reopened in any case.
SOON = 55
# Long enough that only a failure to leave the frozen server, and no load, can end a term.
PATIENT = fleets.timings(30, 20, 1)


@pytest.fixture(scope="module")
def tenure_sandbox():
    with Sandbox(masters=3) as sandbox:
        yield sandbox
        # Leaving the block must work with a master frozen.
        sandbox.freeze_master(FROZEN)
        processes = state.load(sandbox.directory).processes.values()
    assert not any(process.running() for process in processes)


@pytest.fixture(autouse=True)
def _thaw(tenure_sandbox):
    yield
    for index in range(3):
        tenure_sandbox.thaw_master(index)


@pytest.fixture
def balancer(tenure_sandbox):
    with Balancer(tenure_sandbox.servers, pinned=FROZEN) as balancer:
        yield balancer


@pytest.fixture(params=["one address", "several servers"])
def route(request, tenure_sandbox, balancer, tmp_path):
    """The flags of a replica whose every connection goes to the master that will be frozen."""
    if request.param == "one address":
        path = write_kubeconfig(tmp_path / "kubeconfig", tenure_sandbox, server=balancer.url)
        return [f"--kubeconfig={path}"]
    servers = tenure_sandbox.servers[FROZEN:] + tenure_sandbox.servers[:FROZEN]
    return [f"--kubeconfig={tenure_sandbox.kubeconfig}", *(f"--server={url}" for url in servers)]


def start(fleet, name, *flags):
    return fleet.launch([sys.executable, OPERATOR, fleet.namespace, f"--identity={name}", *flags])


def create(fleet, kind, name, *flags):
    """Create an object, though the first attempts may be lost in etcd's election."""
    hurried = "--request-timeout=2s"
    until(
        lambda: (
            succeeds(fleet.kubectl, "create", kind, name, *flags, hurried)
            or succeeds(fleet.kubectl, "get", kind, name, hurried)
        )
    )


def term_that_reconciles(fleet, replica, name):
    create(fleet, "configmap", name)
    pattern = rf"reconciled {name} as \w+ in term (\d+)\."
    return int(until(lambda: re.search(pattern, replica.log), SOON)[1])


def test_a_leader_keeps_its_term_and_works_on_when_its_master_freezes(
    tenure_sandbox, fleet, balancer, route
):
    leader = start(fleet, "ada", *route, *PATIENT)
    term = term_that_reconciles(fleet, leader, "before")
    balancer.pinned = None
    tenure_sandbox._move_etcd_leader(FROZEN)
    tenure_sandbox.freeze_master(FROZEN)

    assert term_that_reconciles(fleet, leader, "after") == term
    fleet.renewals(2)
    assert leader.log.count("successfully acquired") == 1
    assert leader.stop() == 0


def test_a_successor_works_when_the_leader_dies_with_the_master_that_both_used(
    tenure_sandbox, fleet, balancer, route
):
    leader = start(fleet, "ada", *route, "--preset=fast")
    term = term_that_reconciles(fleet, leader, "before")
    standby = start(fleet, "bob", *route, "--preset=fast")
    standby.logs("is led by")
    balancer.pinned = None
    tenure_sandbox.freeze_master(FROZEN)
    leader.vanish()

    assert term_that_reconciles(fleet, standby, "after") > term


def test_the_sandbox_carries_on_without_its_first_master(tenure_sandbox, fleet):
    sandbox = tenure_sandbox
    sandbox._move_etcd_leader(0)
    sandbox.freeze_master(0)

    status = fleets.tenure("sandbox", "status", "--dir", sandbox.directory, "-o", "json")
    frozen = [each["name"] for each in json.loads(status.stdout)["processes"] if each["frozen"]]
    assert (status.returncode, frozen) == (1, ["etcd-0", "master-0"])
    ask_frozen = ("--context=master-0", "--request-timeout=1s", "get", "--raw=/livez/ping")
    assert not succeeds(sandbox.kubectl, *ask_frozen)
    create(fleet, "deployment", "web", "--image=web")
    until(lambda: fleet.kubectl("get", "pods", "-o", "name"))
    assert "web" in sandbox.etcdctl("get", f"/registry/deployments/{fleet.namespace}/web")

    sandbox.thaw_master(0)
    assert fleet.kubectl("--context=master-0", "get", "deployment/web", "-o", "name")
    until(
        lambda: succeeds(sandbox.kubectl, "get", "-nkube-system", "lease/kube-controller-manager")
    )
    assert fleets.tenure("sandbox", "status", "--dir", sandbox.directory).returncode == 0
