"""Small Kubernetes objects. Times are seconds after `EPOCH`."""

import json

from tenure.election.core.record import timestamp
from tenure.election.lock.annotation import LEADER

EPOCH = 1709287200  # 2024-03-01T10:00:00Z


def at(seconds):
    return timestamp(EPOCH + seconds)


def meta(kind, name, namespace, api_version="v1", **metadata):
    scope = {"namespace": namespace} if namespace else {}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | scope | metadata}


def lease(name, holder, renewed=0, namespace="ns", acquired=-600, transitions=1, **metadata):
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": 15,
        "acquireTime": at(acquired),
        "renewTime": at(renewed),
        "leaseTransitions": transitions,
    }
    return meta("Lease", name, namespace, "coordination.k8s.io/v1", **metadata) | {"spec": spec}


def configmap(name, namespace="ns", **metadata):
    return meta("ConfigMap", name, namespace, **metadata)


def legacy(name, holder, renewed=0, namespace="ns", kind="ConfigMap", **fields):
    record = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": at(renewed)}
    return meta(kind, name, namespace, annotations={LEADER: json.dumps(record | fields)})


def pod(name, namespace="ns", node="worker-1", args=(), ip=None, phase="Running", meta_=(), **spec):
    container = {"name": "main", "image": "none", "args": list(args)}
    return meta("Pod", name, namespace, **dict(meta_)) | {
        "spec": {"nodeName": node, "containers": [container]} | spec,
        "status": {"phase": phase} | ({"podIP": ip} if ip else {}),
    }


def node(name, *addresses):
    status = {"addresses": [{"type": "InternalIP", "address": each} for each in addresses]}
    return meta("Node", name, None) | {"status": status}
