"""Replicas that cannot do all their work, and work that runs in threads."""

import signal
import sys

import pytest
from support.fleet import LONG, SHORT
from support.ports import free_port
from support.waiting import until

# A ConfigMap named `blocks` is reconciled in a thread, until the file `gate` exists.
OPERATOR = """
import asyncio, os, sys, time, tenure
namespace, gate, *flags = sys.argv[1:]
manager = tenure.Manager(f"{namespace}/job", namespace=namespace)

def block():
    while not os.path.exists(gate):
        time.sleep(0.02)

async def reconcile(obj, ctx):
    os.write(1, f"did {obj['kind']} {obj['metadata']['name']}\\n".encode())
    if obj["metadata"]["name"] == "blocks":
        await asyncio.to_thread(block)

manager.controller("configmaps", workers=1, stuck_after=0.5)(reconcile)
manager.controller(manager.cache("secrets"))(reconcile)
manager.main(flags)
"""
MANY_LOCKS = """
import asyncio, sys, tenure
async def hold(number):
    async with tenure.lead(f"{sys.argv[1]}/l{number}", kubeconfig=sys.argv[2], preset="openshift"):
        print("won", flush=True)
        await asyncio.Future()
async def main():
    await asyncio.gather(*map(hold, range(200)))
try:
    asyncio.run(main())
except KeyboardInterrupt:
    pass
"""


@pytest.fixture
def start(fleet):
    def start(name, *flags, kubeconfig=None):
        port = free_port()
        argv = [sys.executable, "-c", OPERATOR, fleet.namespace, fleet.folder / "gate", *flags]
        argv += ["--identity", name, "--kubeconfig", kubeconfig or fleet.sandbox.kubeconfig]
        return fleet.launch([*argv, "--listen", f"127.0.0.1:{port}"], port=port)

    return start


def forbid(relay, *plurals):
    relay.fault = lambda request: 403 if request.path.endswith(plurals) else None


def test_a_partly_able_replica_works_until_an_able_one_takes_over(fleet, start, relay):
    fleet.kubectl("create", "configmap", "c")
    fleet.kubectl("create", "secret", "generic", "s")
    forbid(relay, "secrets")
    partial = [start(name, *SHORT, kubeconfig=relay.kubeconfig) for name in "ab"]
    leader = until(lambda: next((r for r in partial if "did ConfigMap c" in r.log), None))
    status, reason = leader.get("/readyz")
    assert (status, reason.startswith("cannot run secrets: ")) == (503, True)
    assert 'tenure_controller_able{controller="secrets"} 0.0' in leader.get("/metrics")[1]

    def offered():
        return "tenure.dev/handover" in fleet.get()["metadata"]["annotations"]

    transitions = fleet.get()["spec"]["leaseTransitions"]
    until(offered)
    until(lambda: not offered())
    assert fleet.get()["spec"]["leaseTransitions"] == transitions
    start("c", *SHORT).logs("did Secret s")
    assert sum(each.log.count("successfully acquired") for each in partial) == 1
    assert "handing" in leader.log


def test_a_leader_whose_caches_fail_steps_down_and_comes_back(fleet, start, relay):
    operator = start("a", *SHORT, "--on-loss=exit", kubeconfig=relay.kubeconfig)
    operator.logs("successfully acquired")
    # Paused, so that it cannot reconnect before the fault is in place.
    operator.signal(signal.SIGSTOP)
    relay.refuse()
    relay.heal()
    forbid(relay, "secrets", "configmaps")
    operator.signal(signal.SIGCONT)
    operator.logs("stepping down")
    until(lambda: fleet.get()["spec"]["holderIdentity"] == "")
    until(lambda: "ReplicaUnable" in fleet.kubectl("get", "events"))
    assert operator.get("/readyz")[0] == 503
    assert 'tenure_replica_able{name="job"} 0.0' in operator.get("/metrics")[1]
    assert operator.log.count("successfully acquired") == 1

    fleet.kubectl("create", "configmap", "late")
    relay.heal()
    operator.logs("did ConfigMap late")
    until(lambda: operator.get("/readyz")[0] == 200)


@pytest.mark.parametrize("ends", [True, False])
def test_the_lock_is_not_released_beside_a_reconcilers_thread(fleet, start, ends):
    fleet.kubectl("create", "configmap", "blocks")
    operator = start("a", *LONG, "--grace=0s", *([] if ends else ["--renew-deadline=599s"]))
    operator.logs("all 1 workers have been stuck")
    assert "in a thread at" in operator.log
    assert "block (<string>:" in operator.log
    assert operator.get("/readyz")[0] == 503
    operator.signal(signal.SIGTERM)
    if ends:
        fleet.renewals(2)
        (fleet.folder / "gate").touch()
    assert operator.wait() == (0 if ends else 1)
    assert (fleet.get()["spec"]["holderIdentity"] == "") is ends


def test_ctrl_c_releases_every_lock_of_many(fleet):
    argv = [sys.executable, "-c", MANY_LOCKS, fleet.namespace, fleet.sandbox.kubeconfig]
    program = fleet.launch(["env", "--default-signal=INT", *argv])
    until(lambda: program.log.count("won") == 200)
    program.signal(signal.SIGINT)
    assert program.wait() == 0
    assert fleet.kubectl("get", "leases", "-o", "jsonpath={..holderIdentity}").split() == []
