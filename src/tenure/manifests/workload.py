"""The manager's pods, and where they run."""

from collections.abc import Sequence

from tenure.kube.resources import Object
from tenure.manifests.objects import labels, manifest

PORT, PORT_NAME = 8080, "status"
STATE_DIR = "/var/lib/tenure"
# The pod's grace period is the longer, which leaves time to release the lock after the drain.
GRACE, TERMINATION_GRACE = 20, 30
MASTER_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


def selector(app: str) -> Object:
    return {"matchLabels": labels(app)}


def on_every_master(namespace: str, app: str, image: str, flags: Sequence[str]) -> list[Object]:
    # A node need only match one of the terms.
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in MASTER_ROLES]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    tolerations = [
        {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in MASTER_ROLES
    ]
    pod = _pod(app, image, flags, affinity={"nodeAffinity": required}, tolerations=tolerations)
    spec = {"selector": selector(app), "template": pod}
    return [manifest(app, "apps/v1", "DaemonSet", namespace, spec=spec)]


def spread(
    namespace: str, app: str, image: str, flags: Sequence[str], replicas: int
) -> list[Object]:
    # Only a preference, so that a cluster with few nodes or no zones can still roll out.
    rule = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector(app)}
    zones = {"topologyKey": "topology.kubernetes.io/zone", **rule}
    # The scheduler gives up spreading on nodes that lack a constraint's key, hence anti-affinity.
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector(app)}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": apart}
        ]
    }
    pod = _pod(
        app,
        image,
        flags,
        affinity={"podAntiAffinity": preferred},
        topologySpreadConstraints=[zones],
    )
    spec = {"replicas": replicas, "selector": selector(app), "template": pod}
    budget = {"maxUnavailable": 1, "selector": selector(app)}
    return [
        manifest(app, "apps/v1", "Deployment", namespace, spec=spec),
        manifest(app, "policy/v1", "PodDisruptionBudget", namespace, spec=budget),
    ]


def _pod(app: str, image: str, flags: Sequence[str], **placement: object) -> Object:
    spec = {
        "serviceAccountName": app,
        "terminationGracePeriodSeconds": TERMINATION_GRACE,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        **placement,
        # No user or group is named: OpenShift assigns them, and refuses any other.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(image, flags)],
        "volumes": [{"name": "state", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    }
    return {"metadata": {"labels": labels(app)}, "spec": spec}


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
