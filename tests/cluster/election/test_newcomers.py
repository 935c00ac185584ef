"""A newcomer meets a lock that is missing, restored, or held in another namespace."""

import json
import sys
import time

import pytest
import yaml
from support.fleet import LONG, SHORT, dead
from support.installing import ACCOUNT, install
from support.waiting import succeeds, until

from tenure.election.lock.locks import MARK

BLANK = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "job"}}
OPERATOR = """
import sys, tenure
manager = tenure.Manager(sys.argv[1])
@manager.controller("limitranges")
async def reconcile(obj, ctx):
    pass
manager.main(sys.argv[2:])
"""
LEADS = "successfully acquired"


@pytest.mark.parametrize("damage", ["delete", pytest.param("replace", marks=pytest.mark.full)])
def test_a_newcomer_waits_out_a_leader_that_it_never_saw(fleet, relay, damage):
    fleet.lead("a", *SHORT, habits=["stubborn"], kubeconfig=relay.kubeconfig)
    relay.black_hole()
    before = time.monotonic()
    until(lambda: succeeds(fleet.kubectl, damage, "-f", "-", input=json.dumps(BLANK)))
    newcomer = fleet.lead("b", *SHORT)
    assert fleet.stint(2).first > before + 5
    assert dead(fleet.stint(1).pids["work"])
    assert "nobody leads for 5s" in newcomer.log


def test_a_lock_that_was_created_blank_or_deleted_after_a_release_is_led_at_once(fleet):
    fleet.kubectl("create", "-f", "-", input=json.dumps(BLANK))
    first = fleet.lead("a")
    first.stop()
    fleet.kubectl("delete", "lease", "job")
    assert "WARN" not in first.log + fleet.lead("b").log


def test_a_newcomer_that_cannot_read_the_past_waits_and_says_why(fleet, account):
    fleet.start("a", kubeconfig=account("get", "create", "update")).logs("cannot tell whether")
    assert not fleet.stints()
    # A replica that may watch ends the wait.
    fleet.lead("b")


def test_tokens_rise_past_a_backup_of_a_busier_cluster(fleet):
    fleet.lead("old").stop()
    backup = json.loads(fleet.kubectl("get", "lease", "job", "-o", "json"))
    mark = json.loads(backup["metadata"]["annotations"][MARK])
    mark |= {"replaces": 70_000_000, "durationSeconds": 1}
    backup["metadata"] = {"name": "job", "annotations": {MARK: json.dumps(mark)}}
    fleet.kubectl("delete", "lease", "job")
    # Velero puts the managed fields back.
    fleet.kubectl("create", "--field-manager=tenure", "-f", "-", input=json.dumps(backup))
    fleet.lead("new", *SHORT).logs("was restored from a backup")
    assert fleet.stint(2).token > 1_070_000_000
    until(lambda: "LockRestored" in fleet.kubectl("get", "events"))


@pytest.fixture
def operator(fleet, tmp_path):
    """Starts a manager with a bare lock name, from a context that has the given namespace."""

    def start(namespace, *flags, kubeconfig=fleet.sandbox.kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        (path := tmp_path / f"context-{len(fleet.replicas)}").write_text(json.dumps(config))
        argv = [sys.executable, "-c", OPERATOR, fleet.namespace, *LONG, "--kubeconfig", path]
        return fleet.launch([*argv, *flags])

    return start


def test_a_second_context_is_refused_and_told_how_to_join(fleet, operator):
    first, lock = operator(fleet.namespace), f"{fleet.namespace}/{fleet.namespace}"
    first.logs(LEADS)
    second = operator("default")
    assert second.wait() == 2
    assert f"To join it, name the lock {lock}." in second.log
    assert LEADS not in second.log
    assert "failed to renew" not in first.log


def test_installations_that_watch_different_namespaces_both_lead(fleet, operator):
    both = [operator(each, "--watch-namespace", each) for each in (fleet.namespace, "default")]
    for replica in both:
        replica.logs(LEADS)


def test_a_laptop_gives_way_to_a_replica_that_sees_only_its_own_lease(fleet, operator, account):
    laptop = operator("default")
    laptop.logs(LEADS)
    config = json.loads((path := account("get", "watch", "create", "update")).read_text())
    config["contexts"][0]["context"]["namespace"] = fleet.namespace
    path.write_text(json.dumps(config))
    blind = fleet.lead("pod", "--lock", fleet.namespace, kubeconfig=path)
    assert laptop.wait() == 2
    assert "already leads" in laptop.log
    assert blind.alive


def test_the_manifests_let_a_pod_see_its_rivals_and_no_other_lease(fleet, tmp_path):
    kubeconfig = install(fleet.sandbox, tmp_path, "-n", fleet.namespace, "--controllers=")
    rivals = ["get", "leases", "-A", f"--field-selector=metadata.name={ACCOUNT}"]
    until(lambda: succeeds(fleet.sandbox.kubectl, "--kubeconfig", kubeconfig, *rivals))
    assert not succeeds(fleet.sandbox.kubectl, "--kubeconfig", kubeconfig, *rivals[:-1])
