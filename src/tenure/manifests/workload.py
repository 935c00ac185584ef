"""The manager's pods, and where they run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenure.kube.resources import Object
from tenure.manifests.objects import labels, manifest

CONTAINER = "manager"
PORT, PORT_NAME = 8080, "status"
WEBHOOK_PORT, WEBHOOK_PORT_NAME = 9443, "webhooks"
PEER_PORT, PEER_PORT_NAME = 8081, "peers"
CONFIGURATION = "TENURE_WEBHOOK_CONFIGURATION"
STATE_DIR, CERTIFICATE_DIR = "/var/lib/tenure", "/var/run/tenure/certificate"
# Longer than a replica takes to find that its caches cannot fill.
MIN_READY = 15
# The pod's grace period is the longer, which leaves time to release the lock after the drain.
GRACE, TERMINATION_GRACE = 20, 30
MASTER_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


@dataclass
class Program:
    """What the pods run. An empty `command` leaves the image's entrypoint."""

    app: str
    image: str
    command: Sequence[str]
    args: Sequence[str]
    peers: bool = False
    webhooks: bool = False
    # The Secret with the webhooks' certificate, unless the manager makes its own.
    certificate: str | None = None
    webhook_port: int = WEBHOOK_PORT
    # The name of its webhook configurations, which stays when kustomize moves the pods.
    configuration: str = ""

    @property
    def pacing(self) -> Object:
        """A pod with webhooks is ready before its caches are, so a rollout must wait for those."""
        return {"minReadySeconds": MIN_READY} if self.webhooks else {}


def service(namespace: str, app: str, name: str) -> Object:
    ports = [{"name": WEBHOOK_PORT_NAME, "port": 443, "targetPort": WEBHOOK_PORT_NAME}]
    spec = {"selector": labels(app), "ports": ports}
    return manifest(app, "v1", "Service", namespace, name, spec=spec)


def selector(app: str) -> Object:
    return {"matchLabels": labels(app)}


def on_every_master(namespace: str, program: Program) -> list[Object]:
    app = program.app
    # A node need only match one of the terms.
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in MASTER_ROLES]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    tolerations = [
        {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in MASTER_ROLES
    ]
    pod = _pod(program, affinity={"nodeAffinity": required}, tolerations=tolerations)
    spec = {"selector": selector(app), **program.pacing, "template": pod}
    return [manifest(app, "apps/v1", "DaemonSet", namespace, spec=spec)]


def spread(namespace: str, program: Program, replicas: int) -> list[Object]:
    app = program.app
    # Anti-affinity would count the pods that are being replaced, and so put their successors
    # together. These rules count only live pods of one revision, on nodes that would take them.
    rule = {
        "maxSkew": 1,
        "labelSelector": selector(app),
        "matchLabelKeys": ["pod-template-hash"],
        "nodeTaintsPolicy": "Honor",
    }
    # The scheduler drops every preference on a node that lacks the key of one, such as a zone.
    nodes = {"topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    zones = {"topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway"}
    pod = _pod(program, topologySpreadConstraints=[nodes | rule, zones | rule])
    spec = {"replicas": replicas, "selector": selector(app), **program.pacing, "template": pod}
    budget = {"maxUnavailable": 1, "selector": selector(app)}
    # Otherwise pods that crash would keep their nodes from being drained.
    budget["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
    return [
        manifest(app, "apps/v1", "Deployment", namespace, spec=spec),
        manifest(app, "policy/v1", "PodDisruptionBudget", namespace, spec=budget),
    ]


def _pod(program: Program, **placement: object) -> Object:
    app, container = program.app, _container(program)
    spec: Object = {
        "serviceAccountName": app,
        "terminationGracePeriodSeconds": TERMINATION_GRACE,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        **placement,
        # No user or group is named: OpenShift assigns them, and refuses any other.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "state", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    }
    if program.peers:
        container["args"].append(f"--peer-listen=:{PEER_PORT}")
        container["env"].append(_from_field("POD_IP", "status.podIP"))
        port = {"name": PEER_PORT_NAME, "containerPort": PEER_PORT, "protocol": "UDP"}
        container["ports"].append(port)
    if program.webhooks:
        container["ports"].append(
            {"name": WEBHOOK_PORT_NAME, "containerPort": program.webhook_port}
        )
        container["args"].append(f"--webhook-listen=:{program.webhook_port}")
        container["env"].append({"name": CONFIGURATION, "value": program.configuration})
        container["readinessProbe"]["httpGet"]["path"] = "/readyz/webhooks"
    if program.webhooks and program.certificate:
        container["args"].append(f"--webhook-cert-dir={CERTIFICATE_DIR}")
        container["volumeMounts"].append({"name": "certificate", "mountPath": CERTIFICATE_DIR})
        secret = {"secretName": program.certificate}
        spec["volumes"].append({"name": "certificate", "secret": secret})
    return {"metadata": {"labels": labels(app)}, "spec": spec}


def _from_field(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _container(program: Program) -> Object:
    def probe(path: str, period: int, failures: int) -> Object:
        timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
        return {"httpGet": {"path": path, "port": PORT_NAME}, **timing}

    return {
        "name": CONTAINER,
        "image": program.image,
        **({"command": list(program.command)} if program.command else {}),
        "args": [
            *program.args,
            "--identity=$(POD_NAME)",
            f"--listen=:{PORT}",
            f"--state-dir={STATE_DIR}",
            f"--grace={GRACE}s",
        ],
        "env": [
            _from_field("POD_NAME", "metadata.name"),
            _from_field("POD_NAMESPACE", "metadata.namespace"),
        ],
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
