"""Finding leaders: 1,000 locks among 10,000 ConfigMaps and 5,000 pods, and 1 GB of logs."""

import json
import os
import time
from statistics import median

from benchmarks.filling import create
from benchmarks.process import TENURE, measure
from benchmarks.report import duration, progress, table
from tenure.election.core.record import Record, timestamp
from tenure.election.lock.annotation import LEADER, record_fields
from tenure.kube.resources import CONFIGMAPS, LEASES, PODS
from tenure.sandbox import Sandbox
from tenure.sandbox.binaries import kubernetes

TRIALS = 3
# The least that an admin needs: the locks in full, and the pods with their nodes.
KUBECTL = (["leases,configmaps,endpoints", "-A", "-o", "json"], ["pods", "-A", "-o", "wide"])


def fill(kubeconfig) -> None:
    now = timestamp(time.time())

    def fields(number):
        return record_fields(Record(f"pod-{number}_0b6f3c1e", 3600, now, now, 1))

    def configmap(number):
        notes = {LEADER: json.dumps(fields(number))} if number < 500 else {}
        return {
            "metadata": {"name": f"cm-{number}", "annotations": notes},
            "data": {"a": "x" * 1024},
        }

    def lease(number):
        spec = fields(number) | {"acquireTime": now, "renewTime": now}
        return {"metadata": {"name": f"lease-{number}"}, "spec": spec}

    def pod(number):
        spec = {"nodeName": f"node-{number % 50}", "containers": [{"name": "a", "image": "none"}]}
        return {"metadata": {"name": f"pod-{number}"}, "spec": spec}

    create(kubeconfig, CONFIGMAPS, map(configmap, range(10_000)))
    create(kubeconfig, LEASES, map(lease, range(500, 1000)))
    create(kubeconfig, PODS, map(pod, range(5000)))


def log_rows(folder) -> list[list[str]]:
    prefix = "2026-03-01T10:00:00.123456789Z I0301 10:00:00.123456       1 "
    noise = f'{prefix}controller.go:114] "Reconciled" kind="Database" name="orders" took="12ms"\n'
    renewal = f"{prefix}leaderelection.go:283] successfully renewed lease ns/a\n"
    megabyte = (noise * 99 + renewal) * (10**6 // (100 * len(noise)) + 1)
    rows = []
    for megabytes in (100, 1000):
        path = folder / "controller.log"
        with path.open("w") as log:
            log.writelines([megabyte] * megabytes)
        cost = measure([*TENURE, "history", "-o", "json", "--from", path])
        path.unlink()
        assert json.loads(cost.output)[0]["terms"]
        rows.append(
            [f"{megabytes:,} MB of logs", duration(cost.seconds), f"{cost.mebibytes:.0f} MiB"]
        )
    return rows


def run(trials: int) -> None:
    with Sandbox() as sandbox:
        progress("creating 15,500 objects")
        fill(sandbox.kubeconfig)
        env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig)}
        env["KUBECACHEDIR"] = str(sandbox.directory / "kubectl-cache")
        kubectl = kubernetes("1.34") / "kubectl"
        ours, theirs = [], []
        for _ in range(trials):
            cost = measure([*TENURE, "leaders", "-o", "json"], env=env)
            assert sum(bool(row["node"]) for row in json.loads(cost.output)) == 1000
            ours.append([cost])
            theirs.append([measure([kubectl, "get", *args], env=env) for args in KUBECTL])
        rows = [
            [
                name,
                duration(median(sum(cost.seconds for cost in trial) for trial in costs)),
                f"{median(max(cost.mebibytes for cost in trial) for trial in costs):.0f} MiB",
            ]
            for name, costs in (("tenure leaders", ours), ("kubectl get, twice", theirs))
        ]
        rows += log_rows(sandbox.directory)
    print(table(["Run", "Time", "Peak memory"], rows))
