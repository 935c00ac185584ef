"""Where the real scheduler puts an operator's replicas."""

import sys

import pytest
from support import processes
from support.catalog import Tenant
from support.pods import SLOWLY, is_ready
from support.waiting import until

from tenure.kube.resources import PODS

ZONE = "topology.kubernetes.io/zone"
PROGRAM = """
import tenure

manager = tenure.Manager("spread")


@manager.controller("configmaps")
async def reconcile(obj, ctx):
    pass


manager.main()
"""


@pytest.mark.parametrize(
    ("zones", "cordoned", "replicas", "apart"),
    [("", [], 3, 3), ("aab", [], 2, 2), ("", ["node-0", "node-1"], 2, 1)],
    ids=["nodes", "zones", "one usable node"],
)
def test_replicas_stay_apart_through_deletions_and_rollouts(
    upgraded, tmp_path, zones, cordoned, replicas, apart
):
    masters, _ = upgraded
    (program := tmp_path / "spread.py").write_text(PROGRAM)
    image = masters.sandbox.load_python(tmp_path, tag="localhost/spread:1")
    places = {f"node-{index}": place for index, place in enumerate(zones or range(3))}
    tenant = Tenant(masters.api, "spread")

    def settled():
        pods = tenant.list(PODS)
        return [is_ready(pod) for pod in pods] == [True] * replicas and pods

    def assert_apart():
        masters.kubectl("rollout", "status", "-n", "spread", "deployment/spread")
        assert len({places[pod["spec"]["nodeName"]] for pod in until(settled, SLOWLY)}) == apart

    try:
        for node, zone in zip(places, zones, strict=False):
            masters.kubectl("label", "node", node, f"{ZONE}={zone}")
        for node in cordoned:
            masters.kubectl("cordon", node)
        flags = [f"--image={image}", f"--replicas={replicas}", "-nspread", "--create-namespace"]
        manifests = processes.run([sys.executable, program, "manifests", *flags]).stdout
        masters.kubectl("apply", "-f-", input=manifests)
        assert_apart()
        for _ in range(apart):
            tenant.delete(PODS, until(settled)[0]["metadata"]["name"])
            assert_apart()
            masters.kubectl("rollout", "restart", "-n", "spread", "deployment/spread")
            assert_apart()
    finally:
        masters.kubectl("uncordon", *places)
        masters.kubectl("label", "nodes", "--all", f"{ZONE}-")
        masters.kubectl("delete", "deployment", "-n", "spread", "spread", "--cascade=foreground")
