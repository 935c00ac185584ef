"""The catalog's eight CustomResourceDefinitions."""

from tenure.catalog.api import specs
from tenure.catalog.api.kinds import BINDINGS, FAMILIES, INSTANCES
from tenure.kube.resources import Object, Resource
from tenure.manifests.crds import ANYTHING, FREE_FORM, columns, crd, described, record

# The API server refuses a CRD in a group under k8s.io unless it has this annotation.
_APPROVAL = {"api-approved.kubernetes.io": "unapproved, continues the retired Service Catalog API"}

_STATUS = {
    "conditions": "Ready and Failed, and OrphanMitigation while that runs.",
    "lastConditionState": "Ready, or why not.",
    "reconciledGeneration": "The last generation that was seen through.",
    "operationStartTime": "When the current operation began.",
}
_BROKER_STATUS = _STATUS | {"lastCatalogRetrievalTime": "When the catalog was last fetched."}
_ENTRY_STATUS = {"removedFromBrokerCatalog": "The broker no longer offers it."}
_BROKERED_STATUS = _STATUS | {
    "observedGeneration": "The generation that the latest operation is for.",
    "currentOperation": "What the broker is being asked for.",
    "asyncOpInProgress": "The broker is being polled.",
    "lastOperation": "The broker's token for polling.",
    "orphanMitigationInProgress": "What a failed request may have left is being deleted.",
    "inProgressProperties": "What the broker is being sent.",
    "externalProperties": "What the broker last accepted.",
    "placement": "The broker and the ids: all that is needed to delete it there.",
}
_INSTANCE_STATUS = _BROKERED_STATUS | {
    "provisionStatus": "Provisioned or NotProvisioned.",
    "deprovisionStatus": "Required while the broker may hold it; else NotRequired or Succeeded.",
    "dashboardURL": "The broker's page for it.",
    "defaultProvisionParameters": "The defaults of its class and plan when it was provisioned.",
    "userSpecifiedClassName": "The class, as the spec names it.",
    "userSpecifiedPlanName": "The plan, as the spec names it.",
    "unusable": "The broker says that it cannot be bound until it is repaired.",
}
_BINDING_STATUS = _BROKERED_STATUS | {
    "unbindStatus": "Required while the broker may hold it; else NotRequired or Succeeded.",
    "fetchingCredentials": "The broker may have given out the credentials already.",
}


def definitions() -> list[Object]:
    state, name = {"Status": ".status.lastConditionState"}, {"External-Name": ".spec.externalName"}
    kinds = []
    for family in FAMILIES:
        entry = name | {"Broker": f".spec.{family.field('BrokerName')}"}
        plan = entry | {"Class": f".spec.{family.field('ClassRef')}.name"}
        kinds += [
            (family.brokers, specs.broker(family), _BROKER_STATUS, {"URL": ".spec.url"} | state),
            (family.classes, specs.service_class(family), _ENTRY_STATUS, entry),
            (family.plans, specs.plan(family), _ENTRY_STATUS, plan),
        ]
    instance = {"Class": ".status.userSpecifiedClassName", "Plan": ".status.userSpecifiedPlanName"}
    binding = {"Service-Instance": ".spec.instanceRef.name", "Secret-Name": ".spec.secretName"}
    kinds += [
        (INSTANCES, specs.instance(), _INSTANCE_STATUS, instance | state),
        (BINDINGS, specs.binding(), _BINDING_STATUS, binding | state),
    ]
    return [_definition(*kind) for kind in kinds]


def _definition(
    resource: Resource, spec: Object, status: dict[str, str], shown: dict[str, str]
) -> Object:
    # The status is described but never checked or pruned: it records what a broker has done,
    # and a refused write would forget that.
    fields = {field: described(ANYTHING, meaning) for field, meaning in status.items()}
    schema = record({"spec": spec, "status": FREE_FORM | {"properties": fields}}, "spec")
    names = {"singular": resource.kind.lower(), "categories": ["all", "svcat"]}
    table = columns("string", shown) + columns("date", {"Age": ".metadata.creationTimestamp"})
    made = crd(resource, schema, names, subresources={"status": {}}, additionalPrinterColumns=table)
    made["metadata"]["annotations"] = dict(_APPROVAL)
    return made
