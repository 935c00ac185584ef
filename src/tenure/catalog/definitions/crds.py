"""The catalog's eight CustomResourceDefinitions."""

from tenure import Object
from tenure.catalog.api.kinds import BINDINGS, FAMILIES, INSTANCES
from tenure.catalog.definitions.schemas import bindings, brokers, instances
from tenure.manifests.crds import ANYTHING, FREE_FORM, columns, crd, described, record
from tenure.manifests.users import ROLES
from tenure.objects import Resource

# The API server refuses a CRD in a group under k8s.io unless it has this annotation.
_APPROVAL = {"api-approved.kubernetes.io": "unapproved, continues the retired Service Catalog API"}


def definitions() -> list[Object]:
    state, name = {"Status": ".status.lastConditionState"}, {"External-Name": ".spec.externalName"}
    kinds = []
    for family in FAMILIES:
        entry = name | {"Broker": f".spec.{family.field('BrokerName')}"}
        plan = entry | {"Class": f".spec.{family.field('ClassRef')}.name"}
        kinds += [
            (
                family.brokers,
                brokers.broker(family),
                brokers.BROKER_STATUS,
                {"URL": ".spec.url"} | state,
            ),
            (family.classes, brokers.service_class(family), brokers.ENTRY_STATUS, entry),
            (family.plans, brokers.plan(family), brokers.ENTRY_STATUS, plan),
        ]
    instance = {"Class": ".status.userSpecifiedClassName", "Plan": ".status.userSpecifiedPlanName"}
    binding = {"Service-Instance": ".spec.instanceRef.name", "Secret-Name": ".spec.secretName"}
    kinds += [
        (INSTANCES, instances.instance(), instances.INSTANCE_STATUS, instance | state),
        (BINDINGS, bindings.binding(), bindings.BINDING_STATUS, binding | state),
    ]
    return [_definition(*kind) for kind in kinds]


def _definition(
    resource: Resource, spec: Object, status: dict[str, str], shown: dict[str, str]
) -> Object:
    # The status is described but never checked or pruned: it records what a broker has done,
    # and a refused write would forget that.
    fields = {field: described(ANYTHING, meaning) for field, meaning in status.items()}
    schema = record({"spec": spec, "status": FREE_FORM | {"properties": fields}}, "spec")
    is_broker = any(resource is family.brokers for family in FAMILIES)
    roles = "edit" if resource in (INSTANCES, BINDINGS) else "none" if is_broker else "view"
    # `kubectl get all` would fail for everybody who may not read brokers.
    names = {"singular": resource.kind.lower(), "categories": [*["all"] * (not is_broker), "svcat"]}
    table = columns("string", shown) + columns("date", {"Age": ".metadata.creationTimestamp"})
    made = crd(resource, schema, names, subresources={"status": {}}, additionalPrinterColumns=table)
    made["metadata"]["annotations"] = _APPROVAL | {ROLES: roles}
    if resource is BINDINGS:
        made["metadata"]["labels"] = {"servicebinding.io/provisioned-service": "true"}
    return made
