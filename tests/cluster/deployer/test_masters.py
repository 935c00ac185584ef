"""The deployer in clusters of its own: with two masters, and with OpenShift's API."""

import json

import pytest
from support.fleet import LONG, error_line, tenure
from support.installing import manager_command
from support.shop import hook
from support.waiting import until

from tenure.deployer.names import CONFIGS, CONTROLLERS
from tenure.kube.resources import APISERVICES, PODS
from tenure.sandbox import Sandbox

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def tenure_sandbox():
    with Sandbox(masters=2) as sandbox:
        yield sandbox


@pytest.fixture
def start(fleet, installed, tmp_path):
    def start(*flags, master=0):
        config = json.loads(installed.read_text())
        config["clusters"][0]["cluster"]["server"] = fleet.sandbox.servers[master]
        (path := tmp_path / f"master-{master}").write_text(json.dumps(config))
        return fleet.launch([*manager_command(installed), *LONG, f"--kubeconfig={path}", *flags])

    return start


def test_a_leader_killed_in_each_phase_leaves_one_finished_rollout(fleet, shop, start, tmp_path):
    gate = "touch at-{0}; until test -e go-{0}; do sleep 0.05; done"
    hooks = {when: hook(gate.format(when)) for when in ("pre", "mid", "post")}
    shop.kubelet.holds = lambda pod: True
    # A quota that admits no pod holds the rollout at New.
    fleet.kubectl("create", "quota", "none", "--hard=pods=0")
    until(lambda: fleet.get("resourcequota", "none").get("status"))
    leader = start()
    shop.deploy(strategy={"type": "Recreate", "recreateParams": hooks})
    until(lambda: "exceeded quota" in shop.condition("Progressing").get("message", ""))
    leader.vanish()
    fleet.kubectl("delete", "quota", "none")

    leader = start(master=1)
    shop.reaches(1, "Pending")
    leader.vanish()
    shop.kubelet.holds = lambda pod: False
    for master, when in zip((0, 1, 0), hooks, strict=True):
        until((tmp_path / f"at-{when}").exists)
        leader = start(master=master)
        leader.logs("successfully acquired")
        shop.reaches(1, "Running")
        leader.vanish()
        (tmp_path / f"go-{when}").touch()
    until(lambda: shop.get(PODS, "web-1-deploy")["status"]["phase"] == "Succeeded")
    start()
    shop.reaches(1, "Complete")
    assert shop.kubelet.runs == ["web-1-deploy", *(f"web-1-hook-{when}" for when in hooks)]
    assert shop.settles(v1=2)


def test_leaders_on_different_masters_write_identical_pods(fleet, shop, start):
    shop.kubelet.holds = lambda pod: True
    written = []
    for master in (0, 1):
        leader = start(master=master)
        shop.deploy()
        pod = until(lambda: shop.get(PODS, "web-1-deploy"))
        leader.vanish()
        # The API server names the token's volume at random.
        del pod["spec"]["volumes"], pod["spec"]["containers"][0]["volumeMounts"]
        written.append([pod["spec"], pod["metadata"]["labels"], pod["metadata"]["annotations"]])
        for resource, name in ((CONFIGS, "web"), (CONTROLLERS, "web-1"), (PODS, "web-1-deploy")):
            fleet.kubectl("delete", resource.name, name, "--ignore-not-found")
    assert written[0] == written[1]
    assert "MASTER" not in json.dumps(written)
    assert "127.0.0.1" not in json.dumps(written)


def test_it_refuses_to_start_beside_openshift():
    # In the others' sandbox, the CRD owns this APIService.
    with Sandbox() as sandbox:
        spec = {
            "group": CONFIGS.group,
            "version": "v1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
        }
        spec["service"] = {"namespace": "default", "name": "absent"}
        service = {"apiVersion": APISERVICES.api_version, "kind": APISERVICES.kind, "spec": spec}
        service["metadata"] = {"name": f"v1.{CONFIGS.group}"}
        sandbox.kubectl("create", "-f", "-", input=json.dumps(service))
        flags = ["--controllers=deployer", "--deployer-image=x", "--kubeconfig", sandbox.kubeconfig]
        assert "OpenShift's own API" in error_line(tenure("manager", *flags))
