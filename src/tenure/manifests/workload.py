"""The manager's pods, and where they run."""

from collections.abc import Sequence

from tenure.kube.resources import Object
from tenure.manifests.objects import LABELS, NAME, manifest

PORT, PORT_NAME = 8080, "status"
STATE_DIR = "/var/lib/tenure"
# The difference leaves time to release the lock after the drain.
GRACE, TERMINATION_GRACE = 20, 30
MASTER_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
SELECTOR = {"matchLabels": LABELS}


def on_every_master(namespace: str, image: str, flags: Sequence[str]) -> list[Object]:
    # A node need only match one of the terms.
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in MASTER_ROLES]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    tolerations = [
        {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in MASTER_ROLES
    ]
    pod = _pod(image, flags, affinity={"nodeAffinity": required}, tolerations=tolerations)
    spec = {"selector": SELECTOR, "template": pod}
    return [manifest("apps/v1", "DaemonSet", namespace, spec=spec)]


def spread(namespace: str, image: str, flags: Sequence[str], replicas: int) -> list[Object]:
    # Only a preference, so that a cluster with few nodes or no zones can still roll out.
    rule = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": SELECTOR}
    zones = {"topologyKey": "topology.kubernetes.io/zone", **rule}
    # The scheduler gives up spreading on nodes that lack a constraint's key, hence anti-affinity.
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": SELECTOR}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": apart}
        ]
    }
    pod = _pod(
        image, flags, affinity={"podAntiAffinity": preferred}, topologySpreadConstraints=[zones]
    )
    spec = {"replicas": replicas, "selector": SELECTOR, "template": pod}
    budget = {"maxUnavailable": 1, "selector": SELECTOR}
    return [
        manifest("apps/v1", "Deployment", namespace, spec=spec),
        manifest("policy/v1", "PodDisruptionBudget", namespace, spec=budget),
    ]


def _pod(image: str, flags: Sequence[str], **placement: object) -> Object:
    spec = {
        "serviceAccountName": NAME,
        "terminationGracePeriodSeconds": TERMINATION_GRACE,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        **placement,
        # No user or group is named: OpenShift assigns them, and refuses any other.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(image, flags)],
        "volumes": [{"name": "state", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    }
    return {"metadata": {"labels": LABELS}, "spec": spec}


def _container(image: str, flags: Sequence[str]) -> Object:
    def probe(path: str, period: int, failures: int) -> Object:
        timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
        return {"httpGet": {"path": path, "port": PORT_NAME}, **timing}

    return {
        "name": "manager",
        "image": image,
        "command": ["tenure"],
        "args": [
            "manager",
            *flags,
            "--identity=$(POD_NAME)",
            f"--listen=:{PORT}",
            f"--state-dir={STATE_DIR}",
            f"--grace={GRACE}s",
        ],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"name": PORT_NAME, "containerPort": PORT}],
        "startupProbe": probe("/healthz", 5, 60),
        "livenessProbe": probe("/healthz", 10, 3),
        "readinessProbe": probe("/readyz", 5, 3),
        # No CPU limit: a throttled leader renews late.
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "state", "mountPath": STATE_DIR},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
