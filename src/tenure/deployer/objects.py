"""The objects of a rollout. None depends on which replica writes it, or when."""

from dataclasses import dataclass

import msgspec

from tenure import Object
from tenure.deployer import names
from tenure.deployer.names import Phase, owned_by, strategy_of

ACCOUNT = "deployer"
DEFAULT_DEADLINE, GRACE = 21600, 10
LEGACY_VARIABLES = ("OPENSHIFT_MASTER", "KUBERNETES_MASTER")
SERVICE_ADDRESS = "https://kubernetes.default.svc"
PLACEMENT = ("nodeSelector", "tolerations", "dnsPolicy", "dnsConfig", "imagePullSecrets")
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@dataclass(frozen=True)
class Options:
    """The settings that the deployer's flags give."""

    image: str
    legacy_master_env: bool


def rollout_for(config: Object, version: int) -> Object:
    """Return one version's ReplicationController, with no replicas: the deployer pod scales it."""
    metadata, spec = config["metadata"], config["spec"]
    name, template = f"{metadata['name']}-{version}", spec["template"]
    own = {"deploymentconfig": metadata["name"], "deployment": name}
    notes = {names.CONFIG_NAME: metadata["name"], names.VERSION: str(version)}
    pod_metadata = template.get("metadata") or {}
    pod_labels = pod_metadata.get("labels") or {}
    kept = {key: metadata[key] for key in ("name", "namespace", "uid", "labels") if key in metadata}
    status = {"latestVersion": version} | _only(config.get("status") or {}, "details")
    encoded = config | {"metadata": kept, "status": status}
    return {
        "apiVersion": "v1",
        "kind": names.CONTROLLERS.kind,
        "metadata": {
            "name": name,
            "namespace": metadata["namespace"],
            "labels": (metadata.get("labels") or {}) | {names.CONFIG_NAME: metadata["name"]},
            "annotations": {
                **notes,
                names.PHASE: Phase.NEW,
                names.REPLICAS: "0",
                names.DESIRED_REPLICAS: str(spec.get("replicas", 1)),
                names.ENCODED_CONFIG: msgspec.json.encode(encoded, order="sorted").decode(),
                **_only(names.notes(config), names.IGNORE),
            },
            "ownerReferences": owned_by(config),
        },
        "spec": {
            "replicas": 0,
            "minReadySeconds": spec.get("minReadySeconds", 0),
            "selector": (spec.get("selector") or pod_labels) | own,
            # All of the template goes to the server, which refuses any field that it does not know.
            "template": template
            | {
                "metadata": pod_metadata
                | {
                    "labels": pod_labels | own,
                    "annotations": (pod_metadata.get("annotations") or {})
                    | notes
                    | {names.ROLLOUT_NAME: name},
                },
            },
        },
    }


def deployer_pod_name(rollout: Object) -> str:
    return f"{rollout['metadata']['name']}-deploy"


def deployer_pod(rollout: Object, config: Object, options: Options) -> Object:
    """Return the pod that carries out a rollout. It finds the API as any pod does."""
    custom = strategy_of(config).get("customParams") or {}
    legacy = [{"name": name, "value": SERVICE_ADDRESS} for name in LEGACY_VARIABLES]
    container = {
        "name": "deployment",
        "image": custom.get("image") or options.image,
        "env": _environment(
            rollout, custom.get("environment"), legacy if options.legacy_master_env else []
        ),
        "resources": strategy_of(config).get("resources") or {},
    }
    if not custom.get("image"):
        container |= {"command": ["tenure", "deploy"], "securityContext": RESTRICTED}
    spec = {"containers": [container | _only(custom, "command")], "serviceAccountName": ACCOUNT}
    return _pod(rollout, config, "deploy", spec | {"restartPolicy": "Never"})


def restricted(pod: Object) -> Object:
    """Return a custom deployer's pod as OpenShift would run it: with a uid that is not root's."""
    (container,) = pod["spec"]["containers"]
    context = {"securityContext": RESTRICTED | {"runAsUser": 65532, "runAsGroup": 0}}
    return pod | {"spec": pod["spec"] | {"containers": [container | context]}}


def hook_pod(rollout: Object, config: Object, when: str, hook: Object) -> Object | None:
    """Return a hook's pod, or None if the hook names a container that the template lacks."""
    action, template = hook["execNewPod"], rollout["spec"]["template"]["spec"]
    by_name = {each["name"]: each for each in template["containers"]}
    # As on OpenShift, the name may be left out if there is only one container.
    model = by_name.get(action.get("containerName") or " ".join(by_name))
    if not model:
        return None
    volumes = set(action.get("volumes") or [])
    inherited = (
        "image",
        "imagePullPolicy",
        "workingDir",
        "envFrom",
        "resources",
        "securityContext",
    )
    container = _only(model, *inherited) | {
        "name": "lifecycle",
        "command": action["command"],
        "env": _environment(rollout, model.get("env"), action.get("env")),
        "volumeMounts": [m for m in model.get("volumeMounts") or [] if m["name"] in volumes],
    }
    spec = _only(
        template, "serviceAccountName", "automountServiceAccountToken", "securityContext"
    ) | {
        "containers": [container],
        "volumes": [
            volume for volume in template.get("volumes") or [] if volume["name"] in volumes
        ],
        "restartPolicy": "OnFailure" if hook["failurePolicy"] == "Retry" else "Never",
    }
    pod = _pod(rollout, config, f"hook-{when}", spec)
    pod["metadata"]["labels"][names.HOOK_TYPE] = f"hook-{when}"
    return pod


def _pod(rollout: Object, config: Object, suffix: str, spec: Object) -> Object:
    name, strategy = rollout["metadata"]["name"], strategy_of(config)
    notes = {names.ROLLOUT_NAME: name, names.CONFIG_NAME: config["metadata"]["name"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{name}-{suffix}",
            "namespace": rollout["metadata"]["namespace"],
            "labels": (strategy.get("labels") or {}) | {names.POD_FOR: name},
            "annotations": (strategy.get("annotations") or {}) | notes,
            # A replication controller disowns the pods that it controls and does not select.
            "ownerReferences": owned_by(rollout, controller=False),
        },
        "spec": {
            **_only(rollout["spec"]["template"]["spec"], *PLACEMENT),
            **spec,
            "activeDeadlineSeconds": strategy.get("activeDeadlineSeconds") or DEFAULT_DEADLINE,
            "terminationGracePeriodSeconds": GRACE,
        },
    }


def _environment(rollout: Object, *layers: list[Object] | None) -> list[Object]:
    """Merge variables. Later layers win, but cannot override the rollout's name or namespace."""
    own = {names.NAME_VARIABLE: "name", names.NAMESPACE_VARIABLE: "namespace"}
    variables = {each["name"]: each for layer in layers for each in layer or []}
    variables |= {
        name: {"name": name, "value": rollout["metadata"][key]} for name, key in own.items()
    }
    return list(variables.values())


def _only(mapping: Object, *keys: str) -> Object:
    return {key: mapping[key] for key in keys if mapping.get(key) not in (None, [], {})}
