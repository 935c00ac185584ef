"""The real image and the real manifests, under real kubelets."""

import json
from datetime import datetime

from support.pods import HOME, MANAGER, NEW
from support.waiting import succeeds, until

from tenure.catalog.api.kinds import INSTANCES, NAMESPACED
from tenure.kube.resources import LEASES

COMMAND = "tenure manager"


def test_an_upgrade_during_orders_does_nothing_twice(upgraded):
    masters, times = upgraded
    assert masters.all_run(NEW) and len(times) >= 3
    masters.assert_nothing_was_done_twice()


def test_each_master_has_a_manager_and_a_pod_reads_its_secret(masters):
    assert sorted(masters.managers()) == ["node-0", "node-1", "node-2"]
    leader = masters.leader()
    assert (leader["name"], leader["node"]) == (MANAGER, "node-0")
    assert json.loads(masters.tenure("doctor", "-n", HOME, "-o", "json")) == []
    database = masters.shop.list(INSTANCES)[0]["metadata"]["name"]
    masters.tenure("catalog", "bind", database, "--secret-name", "login")
    secret = [{"secretRef": {"name": "login"}}]
    assert masters.output_of(NEW, "sh", "-c", "echo $host", envFrom=secret) == "db.example.com\n"


def test_only_its_own_namespace_can_register_a_service_as_its_broker(masters):
    address = masters.kubectl("get", "service", "broker", "-ojsonpath={.spec.clusterIP}")
    for tenant, said in ((masters.shop, "is listed"), (masters.system, "of its own namespace")):
        tenant.create(NAMESPACED.brokers, "own", spec={"url": f"http://{address}:8080"})
        tenant.says(NAMESPACED.brokers, "own", said)
        tenant.delete(NAMESPACED.brokers, "own")
        tenant.gone(NAMESPACED.brokers, "own")


def test_work_goes_on_when_the_leaders_master_loses_power(masters):
    before = masters.restarts()
    masters.sandbox.freeze_master(0)
    masters.order()
    assert masters.leader()["node"] != "node-0"
    masters.sandbox.thaw_master(0)
    until(lambda: masters.restarts() == before | {"node-0": before["node-0"] + 1})
    (status,) = masters.managers()["node-0"]["status"]["containerStatuses"]
    assert "the process stood still" in status["lastState"]["terminated"]["message"]


def test_a_leader_keeps_its_term_when_another_master_loses_power(masters):
    before = masters.leader()
    masters.sandbox.freeze_master(1)
    try:
        masters.order()
        assert masters.leader()["acquireTime"] == before["acquireTime"]
    finally:
        masters.sandbox.thaw_master(1)


def test_a_replica_that_is_cut_off_gives_way_and_logs_little(masters):
    pod = masters.leader()["pod"]
    masters.sandbox.cut_node(0)
    masters.order()
    masters.sandbox.restore_node(0)
    until(lambda: succeeds(masters.kubectl, "logs", "-n", HOME, pod))
    log = masters.kubectl("logs", "-n", HOME, pod)
    assert "failed to renew lease" in log and log.count(" ERROR ") < 15


def test_a_container_is_killed_once_and_again(masters):
    masters.replace_manager()
    masters.lead_on_master_0()
    old = masters.system.get(LEASES, MANAGER)["spec"]
    masters.kill(0, COMMAND)
    masters.order()
    # The restart takes the lock or frees it, so nobody waits out the lease.
    new = masters.system.get(LEASES, MANAGER)["spec"]
    waited = datetime.fromisoformat(new["acquireTime"]) - datetime.fromisoformat(old["renewTime"])
    assert new["holderIdentity"] != old["holderIdentity"]
    assert waited.total_seconds() < old["leaseDurationSeconds"]
    masters.lead_on_master_0()
    assert masters.restarts()["node-0"] == 1
    masters.kill(0, COMMAND)
    masters.order()
    until(lambda: masters.restarts()["node-0"] == 2)


def test_a_token_rotates_with_no_restart(masters):
    masters.replace_manager()
    old, before = masters.token(masters.lead_on_master_0()), masters.restarts()
    masters.rotate_tokens()
    until(lambda: masters.is_refused(old))
    masters.order()
    assert masters.restarts() == before
