"""The DeploymentConfig CRD. It is strict only about what the controller and the deployer read."""

from tenure.deployer.names import CONFIGS
from tenure.kube.resources import Object

# `-VERSION-hook-post` must fit in a pod's name, and `-VERSION` in a label.
LONGEST_NAME = 55

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
COUNT = {"type": "integer", "minimum": 0, "maximum": 2**31 - 1}
STRINGS = {"type": "object", "additionalProperties": TEXT}
AMOUNT = {"x-kubernetes-int-or-string": True, "pattern": r"^\d{1,4}%$", "minimum": 0}


def _open(*required: str, **properties: Object) -> Object:
    schema = {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "properties": properties,
    }
    return schema | ({"required": list(required)} if required else {})


def _list(items: Object, **limits: int) -> Object:
    return {"type": "array", "items": items, **limits}


def _one_of(*values: str) -> Object:
    return {"type": "string", "enum": list(values)}


def _spec() -> Object:
    env = _list(_open("name", name=TEXT))
    action = _open(
        "command",
        "containerName",
        command=_list(TEXT),
        containerName=TEXT,
        env=env,
        volumes=_list(TEXT),
    )
    hook = _open(
        "failurePolicy", failurePolicy=_one_of("Abort", "Retry", "Ignore"), execNewPod=action
    )
    strategy = _open(
        type=_one_of("Rolling", "Recreate", "Custom") | {"default": "Rolling"},
        rollingParams=_open(
            timeoutSeconds=COUNT,
            updatePeriodSeconds=COUNT,
            maxSurge=AMOUNT,
            maxUnavailable=AMOUNT,
            pre=hook,
            post=hook,
        ),
        recreateParams=_open(timeoutSeconds=COUNT, pre=hook, mid=hook, post=hook),
        customParams=_open(image=TEXT, command=_list(TEXT), environment=env),
        labels=STRINGS,
        annotations=STRINGS,
        activeDeadlineSeconds=COUNT,
    )
    template = _open(
        "spec",
        metadata=_open(labels=STRINGS, annotations=STRINGS),
        spec=_open(
            "containers", containers=_list(_open("name", name=TEXT, image=TEXT), minItems=1)
        ),
    )
    return _open(
        "template",
        template=template,
        strategy=strategy | {"default": {}},
        triggers=_list(_open(type=TEXT)) | {"default": [{"type": "ConfigChange"}]},
        replicas=COUNT | {"default": 1},
        selector=STRINGS,
        revisionHistoryLimit=COUNT,
        minReadySeconds=COUNT,
        paused=FLAG,
        test=FLAG,
    )


def definition() -> Object:
    status = _open(latestVersion=COUNT, replicas=COUNT, selector=TEXT, conditions=_list(_open()))
    name = {"type": "object", "properties": {"name": TEXT | {"maxLength": LONGEST_NAME}}}
    columns = {
        "Revision": ".status.latestVersion",
        "Desired": ".spec.replicas",
        "Current": ".status.updatedReplicas",
    }
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    version = {
        "name": CONFIGS.version,
        "served": True,
        "storage": True,
        # No status subresource: `oc rollout latest` raises status.latestVersion in a plain update.
        "subresources": {"scale": scale | {"labelSelectorPath": ".status.selector"}},
        "additionalPrinterColumns": [
            {"name": name, "type": "integer", "jsonPath": path} for name, path in columns.items()
        ],
        "schema": {
            "openAPIV3Schema": {
                "type": "object",
                "required": ["spec"],
                "properties": {"metadata": name, "spec": _spec(), "status": status},
            }
        },
    }
    names = {
        "kind": CONFIGS.kind,
        "plural": CONFIGS.plural,
        "shortNames": ["dc"],
        "categories": ["all"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": CONFIGS.name},
        "spec": {
            "group": CONFIGS.group,
            "scope": "Namespaced",
            "names": names,
            "versions": [version],
        },
    }
