"""An older copy of the lock is put back, or etcd is restored. No two terms may overlap."""

import json
import sys
import time

import pytest
from support.fleet import SHORT, Fleet, tenure
from support.waiting import succeeds, until

from tenure.election.lock.locks import MARK
from tenure.sandbox import Sandbox

VERBS = {
    "replace": ["replace"],
    "apply": ["apply"],
    "server-side": ["apply", "--server-side", "--force-conflicts"],
}
OPERATOR = """
import sys, tenure
manager = tenure.Manager("default/operator", namespace="default")
@manager.controller("configmaps")
async def reconcile(obj, ctx):
    print("did reconcile", obj["metadata"]["name"], obj.get("data", {}).get("at"), flush=True)
manager.main(sys.argv[1:])
"""


def backup(fleet, kind="lease"):
    return json.loads(fleet.kubectl("get", kind, "job", "-o", "json", "--show-managed-fields"))


def put_back(fleet, copy, verb):
    """Return a time before the copy was stored."""
    del copy["metadata"]["resourceVersion"]
    if verb != "replace":
        del copy["metadata"]["managedFields"]
    before = time.monotonic()
    # A replace loses to a renewal now and then.
    until(lambda: succeeds(fleet.kubectl, *VERBS[verb], "-f", "-", input=json.dumps(copy)))
    return before


@pytest.mark.parametrize(
    ("kind", "verb", "cut_off"),
    [("lease", "replace", True), ("lease", "apply", False), ("configmap", "server-side", True)],
)
def test_a_released_copy_is_no_release(fleet, relay, kind, verb, cut_off):
    flags = [*SHORT, f"--lock-kind={kind}s"]
    fleet.lead("first", *flags).stop()
    copy = backup(fleet, kind)
    fleet.lead("a", *flags, habits=["stubborn"], kubeconfig=relay.kubeconfig)
    standby = fleet.stand_by("b", *flags)
    if cut_off:
        relay.black_hole()
    before = put_back(fleet, copy, verb)
    assert fleet.stint(3).first > before + 5
    assert "put back an older copy" in standby.log or "set back at" in standby.log
    until(lambda: "LockSetBack" in fleet.kubectl("get", "events"))


def test_a_copy_that_names_a_standby_gives_it_nothing(fleet, relay):
    standby = fleet.lead("b", *SHORT)
    copy = backup(fleet)
    fleet.stand_by("a", *SHORT, habits=["stubborn"], kubeconfig=relay.kubeconfig)
    assert tenure("handover", fleet.lock, "--kubeconfig", fleet.sandbox.kubeconfig).returncode == 0
    assert fleet.stint(2).name == "a"
    relay.black_hole()
    before = put_back(fleet, copy, "replace")
    assert fleet.stint(3).first > before + 5
    assert "kubectl-replace put back an older copy" in standby.log


def test_a_newcomer_knows_a_copy_even_of_what_the_first_release_wrote(fleet, relay):
    fleet.lead("first", *SHORT).stop()
    copy = backup(fleet)
    mark = json.loads(copy["metadata"]["annotations"][MARK])
    del mark["replaces"]
    copy["metadata"]["annotations"][MARK] = json.dumps(mark)
    fleet.lead("a", *SHORT, habits=["stubborn"], kubeconfig=relay.kubeconfig)
    relay.black_hole()
    before = put_back(fleet, copy, "apply")
    fleet.lead("b", *SHORT)
    assert fleet.stint(3).first > before + 5


def test_edits_beside_the_record_do_not_slow_a_release(fleet):
    first = fleet.lead("a")
    second = fleet.stand_by("b")
    fleet.kubectl("annotate", "lease", "job", "example.com/note=1")
    fleet.kubectl("label", "lease", "job", "team=billing")
    first.stop()
    assert fleet.stint(2).name == "b"
    assert "older copy" not in first.log + second.log


@pytest.mark.full
def test_replicas_carry_on_after_etcd_is_restored(tmp_path):
    def store(name, at):
        data = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"at": at}}
        fleet.kubectl("apply", "-f", "-", input=json.dumps(data | {"metadata": {"name": name}}))

    with Sandbox() as sandbox:
        fleet = Fleet(sandbox, "default", tmp_path)
        try:
            flags = [*SHORT, "--kubeconfig", sandbox.kubeconfig]
            operator = fleet.launch([sys.executable, "-c", OPERATOR, *flags])
            fleet.lead("first", *SHORT).stop()
            store("settings", "snapshot")
            operator.logs("did reconcile settings snapshot")
            sandbox._snapshot(tmp_path / "snapshot")

            store("settings", "later")
            operator.logs("did reconcile settings later")
            # More revisions than the restart will use up.
            items = [
                {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"filler-{number}"}}
                for number in range(150)
            ]
            filler = {"apiVersion": "v1", "kind": "List", "items": items}
            fleet.kubectl("create", "-f", "-", input=json.dumps(filler))
            replicas = [fleet.lead("a", *SHORT, listen=True), fleet.stand_by("b", *SHORT)]
            reconciled = operator.log.count("did reconcile settings snapshot")
            sandbox._restore(tmp_path / "snapshot")

            for replica in (*replicas, operator):
                replica.logs("has gone back in time")
            assert 'tenure_election_restores_total{name="job"} 1' in replicas[0].get("/metrics")[1]
            assert fleet.stint(3).token > fleet.stint(2).token
            until(lambda: "EtcdRestored" in fleet.kubectl("get", "events"))
            until(lambda: operator.log.count("did reconcile settings snapshot") > reconciled)
            store("new", "afterwards")
            operator.logs("did reconcile new afterwards")
        finally:
            fleet.close()
    fleet.assert_one_at_a_time()
