"""The manager in real pods on three masters, with a broker, for tests and for a benchmark."""

import json
import os
import time
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from support.building import FIRST_RELEASE, ROOT, build
from support.catalog import Api, Tenant
from support.debian import path_with_node_programs
from support.fleet import tenure
from support.waiting import succeeds, until
from tenure import get_condition
from tenure.catalog.api.kinds import CLUSTER, INSTANCES
from tenure.kube.resources import PODS
from tenure.sandbox import Sandbox

HOME, MANAGER = "tenure-system", "tenure-controller-manager"
OLD, NEW = "localhost/tenure:first", "localhost/tenure:this"
# Faults hit master 0, so the broker and the tests' own requests stay on the last master.
SAFE = 2
SLOWLY = 240


class Masters:
    """A sandbox with three masters, both releases' images, and the sample broker."""

    def __init__(self, sandbox, folder):
        self.sandbox, self._numbers = sandbox, count()
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(self.kubectl("config", "view", "--minify", "--raw"))
        self.api = Api(self.kubeconfig)
        self.shop, self.system = Tenant(self.api, "default"), Tenant(self.api, HOME)
        build(sandbox, OLD, FIRST_RELEASE)
        build(sandbox, NEW)
        self.python = sandbox.load_python(ROOT / "examples")
        broker = ["tenure", "catalog", "sample-broker", "--listen=:8080"]
        self.start("broker", self.python, *broker, securityContext={"runAsUser": 1234})
        self.kubectl("expose", "pod", "broker", "--port=8080")

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl(f"--context=master-{SAFE}", *args, **options)

    def tenure(self, *args):
        result = tenure(*args, "--kubeconfig", self.kubeconfig)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, name, image, *command, **container):
        container |= {"name": "main", "image": image, "command": command}
        spec = {"containers": [container], "restartPolicy": "Never", "nodeName": f"node-{SAFE}"}
        self.shop.create(PODS, name, metadata={"name": name, "labels": {"run": name}}, spec=spec)

    def output_of(self, image, *command, **container):
        self.start(name := f"job-{next(self._numbers)}", image, *command, **container)
        until(lambda: self.shop.get(PODS, name)["status"]["phase"] in ("Succeeded", "Failed"))
        return self.kubectl("logs", name)

    def apply(self, image):
        """Apply the manifests that this image prints, and register the broker."""
        flags = ["--image", image, "--controllers=catalog,deployer"]
        self.kubectl("apply", "-f-", input=self.output_of(image, "tenure", "manifests", *flags))
        self.register_broker()

    def register_broker(self):
        address = self.kubectl("get", "service", "broker", "-ojsonpath={.spec.clusterIP}")
        brokers, spec = Tenant(self.api, None), {"url": f"http://{address}:8080"}
        until(
            lambda: (
                brokers.get(CLUSTER.brokers, "sample")
                or succeeds(brokers.create, CLUSTER.brokers, "sample", spec=spec)
            )
        )

    def managers(self):
        return {pod["spec"].get("nodeName"): pod for pod in self.system.list(PODS)}

    def all_run(self, image):
        return [
            (pod["spec"]["containers"][0]["image"], is_ready(pod)) for pod in self.system.list(PODS)
        ] == [(image, True)] * 3

    def leader(self):
        rows = json.loads(self.tenure("leaders", "-n", HOME, "-o", "json"))
        return next((row for row in rows if row["state"] == "active"), {})

    def lead_on_master_0(self):
        until(lambda: self.all_run(NEW), SLOWLY)
        name = self.managers()["node-0"]["metadata"]["name"]
        flags = [f"{HOME}/{MANAGER}", "--to", name, "--kubeconfig", self.kubeconfig]
        until(lambda: tenure("handover", *flags).returncode == 0, SLOWLY)
        self.order()
        return name

    def order(self):
        """Order a database, and return the seconds until it was ready."""
        name, began = f"db-{next(self._numbers)}", time.monotonic()
        spec = {
            "clusterServiceClassExternalName": "sample-db",
            "clusterServicePlanExternalName": "quick",
        }

        def done():
            # A write can hang for 7 s while etcd elects a leader, and may or may not land.
            if not (found := self.shop.get(INSTANCES, name)):
                body = {"apiVersion": INSTANCES.api_version, "kind": INSTANCES.kind, "spec": spec}
                body["metadata"] = {"name": name}
                found = self.api.request("POST", INSTANCES.path("default"), body=body, timeout=1)
            ready.append(is_ready(found))

        ready = [False]
        until(lambda: succeeds(done) and ready[-1], SLOWLY)
        return time.monotonic() - began

    def upgrade(self):
        """Move to this release while ordering without a pause. Return each order's time."""
        self.apply(NEW)
        times = [self.order()]
        until(lambda: times.append(self.order()) or self.all_run(NEW), SLOWLY)
        return times

    def kill(self, node, pattern):
        """SIGKILL the processes of a node whose command line has `pattern`."""
        family = self.sandbox._nodes.first_process(node).children(recursive=True)
        (victim,) = (each for each in family if pattern in " ".join(cmdline_of(each)))
        victim.kill()

    def restarts(self):
        pods = self.managers().items()
        return {node: pod["status"]["containerStatuses"][0]["restartCount"] for node, pod in pods}

    def replace_manager(self):
        """Give master 0 a new pod, whose kubelet has no crash to hold against it."""
        self.system.delete(PODS, name := self.managers()["node-0"]["metadata"]["name"])
        self.system.gone(PODS, name)

    def token(self, pod):
        path = "/var/run/secrets/kubernetes.io/serviceaccount/token"
        return self.kubectl("exec", "-n", HOME, pod, "--", "cat", path)

    def rotate_tokens(self):
        """A token lasts ten minutes at least, so void them all, and restart each kubelet."""
        self.kubectl("delete", "serviceaccount", "-n", HOME, MANAGER)
        self.kubectl("create", "serviceaccount", "-n", HOME, MANAGER)
        for node in range(3):
            self.kill(node, "kubelet --config")

    def is_refused(self, token):
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        answer = self.api.request("POST", path, body=review | {"spec": {"token": token}})
        return not answer["status"].get("authenticated")

    def assert_nothing_was_done_twice(self):
        ids = [each["spec"]["externalID"] for each in self.shop.list(INSTANCES)]
        # The kubelet may be starting again.
        until(lambda: succeeds(self.kubectl, "logs", "broker"))
        done = [line for line in self.kubectl("logs", "broker").splitlines() if "provision" in line]
        assert sorted(done) == sorted(f"provision {each}" for each in ids)


def cmdline_of(process):
    return process.as_dict(["cmdline"])["cmdline"] or [] if process.is_running() else []


def is_ready(obj):
    ready = get_condition(obj.get("status"), "Ready") or {}
    return ready.get("status") == "True" and "deletionTimestamp" not in obj["metadata"]


@contextmanager
def three_masters(folder, *, installed=True):
    """Yield `Masters`, on which the first release runs if it is to be `installed`."""
    with (
        patch.dict(os.environ, PATH=path_with_node_programs()),
        Sandbox(masters=3, nodes=3) as sandbox,
    ):
        masters = Masters(sandbox, folder)
        try:
            if installed:
                masters.apply(OLD)
                until(lambda: masters.all_run(OLD), SLOWLY)
            yield masters
        finally:
            masters.api.close()
