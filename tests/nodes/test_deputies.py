"""Deputies in real pods, whose master loses power. The lease would take over two minutes."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest
from support import processes
from support.building import ROOT
from support.catalog import Tenant
from support.fleet import tenure
from support.pods import SLOWLY, is_ready
from support.waiting import succeeds, until

from tenure.kube.resources import CONFIGMAPS, PODS


@pytest.mark.parametrize("shards", [1, 6])
def test_the_work_goes_on_long_before_the_lease_runs_out(upgraded, tmp_path, shards):
    masters, namespace = upgraded[0], f"deputies-{shards}"
    program = Path(shutil.copy(ROOT / "tests" / "support" / "stamping_operator.py", tmp_path))
    image = masters.sandbox.load_python(tmp_path, tag=f"localhost/stamps:{shards}")
    flags = ["--peers", "--on-masters", "--preset=openshift", f"--shards={shards}", "-n", namespace]
    argv = [sys.executable, program, "manifests", "--image", image, "--create-namespace", *flags]
    manifests = processes.run([*argv, f"--watch-namespace={namespace}"]).stdout
    masters.kubectl("apply", "-f-", input=manifests)
    tenant = Tenant(masters.api, namespace)
    until(lambda: [is_ready(pod) for pod in tenant.list(PODS)] == [True] * 3, SLOWLY)
    (victim,) = (
        p["metadata"]["name"] for p in tenant.list(PODS) if p["spec"]["nodeName"] == "node-0"
    )

    def election():
        return json.loads(masters.tenure("leaders", "-n", namespace, "-o", "json"))[0]

    def stampers(prefix):
        """Create several objects for each bucket, and return the pods that reconcile them."""
        path, count = CONFIGMAPS.path(namespace), 4 * shards
        body = {"metadata": {"generateName": f"{prefix}-", "labels": {"stamp": prefix}}}
        for _ in range(count):
            # A write can hang while etcd elects a leader.
            until(lambda: succeeds(masters.api.request, "POST", path, body=body, timeout=0.5))

        def stamps():
            cached = {"resourceVersion": "0", "labelSelector": f"stamp={prefix}"}
            found = masters.api.request("GET", path, params=cached)["items"]
            by = [each.get("data", {}).get("by") for each in found]
            return len(by) >= count and all(by) and set(by)

        return until(stamps, 60)

    if shards == 1:
        to = "--to", victim, "--kubeconfig", masters.kubeconfig
        until(lambda: tenure("handover", f"{namespace}/stamps", *to).returncode == 0)
    until(lambda: len(election()["deputies"]) == (2 if shards == 1 else 3))
    until(lambda: victim in stampers("before"))
    began = time.monotonic()
    masters.sandbox.freeze_master(0)
    try:
        assert victim not in stampers("after")
        print(f"new work was done {time.monotonic() - began:.1f}s after the freeze")
    finally:
        masters.sandbox.thaw_master(0)
    masters.kubectl("delete", "daemonset", "-n", namespace, "stamps")
