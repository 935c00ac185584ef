"""The DeploymentConfig CRD. It is strict only about what the controller and the deployer read.

It names all of OpenShift's fields outside the template. It keeps any other field, so that the
controller can report a misspelling which the server would drop for a client that is not strict.
"""

from tenure import Object
from tenure.deployer.names import CONFIGS
from tenure.manifests.crds import (
    ANYTHING,
    BOOLEAN,
    STRINGS,
    TEXT,
    array,
    checked,
    columns,
    crd,
    one_of,
    open_record,
)

# `-VERSION-hook-post` must fit in a pod's name, and `-VERSION` in a label.
LONGEST_NAME = 55

COUNT = {"type": "integer", "minimum": 0, "maximum": 2**31 - 1}
AMOUNT = {"x-kubernetes-int-or-string": True, "pattern": r"^\d{1,4}%$", "minimum": 0}


def _spec() -> Object:
    env = array(open_record("name", name=TEXT, value=ANYTHING, valueFrom=ANYTHING))
    action = open_record(
        "command",
        command=array(TEXT),
        containerName=TEXT,
        env=env,
        volumes=array(TEXT),
    )
    hook = open_record(
        "failurePolicy",
        failurePolicy=one_of("Abort", "Retry", "Ignore"),
        execNewPod=action,
        tagImages=ANYTHING,
    )
    strategy = open_record(
        type=one_of("Rolling", "Recreate", "Custom") | {"default": "Rolling"},
        rollingParams=open_record(
            timeoutSeconds=COUNT,
            updatePeriodSeconds=COUNT,
            intervalSeconds=ANYTHING,
            maxSurge=AMOUNT,
            maxUnavailable=AMOUNT,
            pre=hook,
            post=hook,
        ),
        recreateParams=open_record(timeoutSeconds=COUNT, pre=hook, mid=hook, post=hook),
        customParams=open_record(image=TEXT, command=array(TEXT), environment=env),
        resources=open_record(limits=ANYTHING, requests=ANYTHING, claims=ANYTHING),
        labels=STRINGS,
        annotations=STRINGS,
        activeDeadlineSeconds=COUNT,
    )
    has_params = "!has(self.type) || self.type != 'Custom' || has(self.customParams)"
    strategy = checked(strategy, (has_params, "a Custom strategy needs customParams"))
    containers = array(open_record("name", name=TEXT, image=TEXT)) | {"minItems": 1}
    template = open_record(
        "spec",
        metadata=open_record(labels=STRINGS, annotations=STRINGS),
        spec=open_record("containers", containers=containers),
    )
    return open_record(
        "template",
        template=template,
        strategy=strategy | {"default": {}},
        triggers=array(open_record(type=TEXT, imageChangeParams=ANYTHING))
        | {"default": [{"type": "ConfigChange"}]},
        replicas=COUNT | {"default": 1},
        selector=STRINGS,
        revisionHistoryLimit=COUNT,
        minReadySeconds=COUNT,
        paused=BOOLEAN,
        test=BOOLEAN,
    )


SPEC = _spec()


def definition() -> Object:
    conditions = array(open_record())
    status = open_record(latestVersion=COUNT, replicas=COUNT, selector=TEXT, conditions=conditions)
    metadata = {"type": "object", "properties": {"name": TEXT | {"maxLength": LONGEST_NAME}}}
    fields = {"metadata": metadata, "spec": SPEC, "status": status}
    shown = {
        "Revision": ".status.latestVersion",
        "Desired": ".spec.replicas",
        "Current": ".status.updatedReplicas",
    }
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    return crd(
        CONFIGS,
        {"type": "object", "required": ["spec"], "properties": fields},
        {"shortNames": ["dc"], "categories": ["all"]},
        # No status subresource: `oc rollout latest` raises status.latestVersion in a plain update.
        subresources={"scale": scale | {"labelSelectorPath": ".status.selector"}},
        additionalPrinterColumns=columns("integer", shown),
    )
