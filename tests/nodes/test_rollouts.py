"""DeploymentConfigs whose pods really run, or really fail to."""

import pytest
from support.catalog import Tenant
from support.fleet import tenure
from support.pods import NEW, SAFE, SLOWLY
from support.waiting import until

from tenure import get_condition
from tenure.deployer.names import CONFIGS, CONTROLLERS, phase_of
from tenure.kube.resources import PODS

SECURITY = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Project(Tenant):
    """A namespace under restricted Pod Security, with the config `web`."""

    def deploy(self, strategy, node=SAFE, **container):
        command = ["sh", "-c", "echo serving $VERSION; exec sleep 9999"]
        base = {"name": "web", "image": NEW, "command": command, "securityContext": SECURITY}
        spec = {"containers": [base | container], "terminationGracePeriodSeconds": 0}
        spec["nodeSelector"] = {"kubernetes.io/hostname": f"node-{node}"}
        config = {"replicas": 2, "strategy": strategy, "template": {"spec": spec}}
        if self.get(CONFIGS, "web"):
            self.edit(CONFIGS, "web", **config)
        else:
            self.create(CONFIGS, "web", spec=config)

    def rollout(self, *args):
        flags = ["-n", self.namespace, "--kubeconfig", self.kubeconfig]
        return tenure("rollout", *args, "dc/web", *flags)

    def message(self):
        status = self.get(CONFIGS, "web").get("status")
        return (get_condition(status, "Progressing") or {}).get("message", "")

    def sizes(self):
        return [(phase_of(each), each["spec"]["replicas"]) for each in self.list(CONTROLLERS)]


@pytest.fixture
def project(upgraded, request):
    masters, _ = upgraded
    name = f"project-{abs(hash(request.node.name)) % 10**8}"
    masters.kubectl("create", "namespace", name)
    masters.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
    masters.kubectl("create", "-n", name, "serviceaccount", "deployer")
    role = ["--clusterrole=tenure-deployer", f"--serviceaccount={name}:deployer"]
    masters.kubectl("create", "-n", name, "rolebinding", "deployer", *role)
    project = Project(masters.api, name)
    project.kubeconfig, project.masters = masters.kubeconfig, masters
    yield project
    print(project.message(), masters.kubectl("get", "-n", name, "pods,events"))
    masters.kubectl("delete", "namespace", name, "--wait=false")


def hook(*command):
    return {"failurePolicy": "Ignore", "execNewPod": {"command": command}}


def version(name):
    return [{"name": "VERSION", "value": name}]


def test_a_custom_script_stops_halfway_and_a_rollout_is_undone(project):
    script = "set -e; openshift-deploy --until=50%; echo Halfway; openshift-deploy; echo Finished"
    strategy = {
        "rollingParams": {"pre": hook("echo", "hello")},
        "customParams": {"image": NEW, "command": ["sh", "-c", script]},
    }
    for number, name in enumerate(("one", "two"), 1):
        project.deploy(strategy, env=version(name))
        assert project.rollout("status").returncode == 0
        first, second = project.rollout("logs", f"--version={number}").stdout.split("Halfway")
        assert f"scaling web-{number} to 1" in first and f"web-{number} to 2" not in first
        assert f"scaling web-{number} to 2" in second and second.endswith("Finished\n")
    assert "version 1, as version 3" in project.rollout("undo").stdout
    assert project.rollout("status").returncode == 0
    assert project.rollout("logs").stdout == "serving one\n"


NEVER = {"exec": {"command": ["sh", "-c", "exit 1"]}, "periodSeconds": 1}
FAULTS = {
    "cannot get the image localhost/absent:1": {"image": "localhost/absent:1"},
    "cannot be scheduled: 0/3 nodes": {"resources": {"requests": {"cpu": "9999"}}},
    "has not passed the probe": {"readinessProbe": NEVER},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_the_condition_says_why_a_rollout_waits_and_why_it_failed(project, cause):
    # The hook has the template's image and resources, but not its probe.
    strategy = {"rollingParams": {"timeoutSeconds": 12, "pre": hook("echo")}}
    project.deploy(strategy, imagePullPolicy="Never", **FAULTS[cause])
    result = project.rollout("status")
    *waiting, failed = result.stdout.splitlines()
    assert result.returncode == 1 and cause in waiting[-1] and cause in failed
    assert failed.endswith("logs web-1-deploy")
    project.delete(PODS, "web-1-deploy")
    until(lambda: cause in (now := project.message()) and "logs" not in now)


def test_a_rollout_ends_when_its_deployers_node_dies_and_stays_ended(project):
    sandbox = project.masters.sandbox
    project.deploy({})
    assert project.rollout("status").returncode == 0
    # The deployer pod goes where the template's pods go. It stops the old pods, and then waits.
    recreate = {"timeoutSeconds": 10, "mid": hook("sleep", "9999")}
    project.deploy({"type": "Recreate", "recreateParams": recreate}, node=1)
    until(lambda: (project.get(PODS, "web-2-hook-mid") or {}).get("status", {}).get("podIP"))
    assert project.sizes() == [("Complete", 0), ("Running", 0)]
    sandbox.freeze_node(1)
    try:
        until(lambda: project.sizes() == [("Complete", 0), ("Failed", 0)], SLOWLY)
        until(lambda: "node-1, which has stopped reporting" in project.message())
        assert "once pod web-2-hook-mid has stopped" in project.rollout("status").stdout
    finally:
        sandbox.restore_node(1)
    project.gone(PODS, "web-2-deploy")
    until(lambda: project.sizes() == [("Complete", 2), ("Failed", 0)], SLOWLY)
