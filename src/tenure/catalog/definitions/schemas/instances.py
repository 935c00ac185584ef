"""The fields of a ServiceInstance."""

from tenure import Object
from tenure.catalog.api.kinds import FAMILIES, FORMS
from tenure.catalog.definitions.schemas.common import (
    ADOPT_RULE,
    BROKERED_STATUS,
    COUNTER,
    brokered_fields,
)
from tenure.manifests.crds import (
    BOOLEAN,
    TEXT,
    checked,
    described,
    given,
    kept,
    never_falls,
    record,
)

INSTANCE_STATUS = BROKERED_STATUS | {
    "provisionStatus": "Provisioned or NotProvisioned.",
    "deprovisionStatus": "Required while the broker may hold it; else NotRequired or Succeeded.",
    "dashboardURL": "The broker's page for it.",
    "defaultProvisionParameters": "The defaults of its class and plan when it was provisioned.",
    "userSpecifiedClassName": "The class, as the spec names it.",
    "userSpecifiedPlanName": "The plan, as the spec names it.",
    "unusable": "The broker says that it cannot be bound until it is repaired.",
    "replaced": "Why the broker may have made an empty instance in place of the restored one.",
    "availableMaintenance": "The version of its plan that it does not have yet.",
    "updateDue": "A Secret or the plan's version has changed, and an update follows.",
    "updateCause": "What the last such update was for, so that a refused one is not repeated.",
}


def instance() -> Object:
    pairs = [
        (family.field(f"Class{form}"), family.field(f"Plan{form}"))
        for family in FAMILIES
        for form in FORMS
    ]
    resolved = described(record({"name": TEXT}), "Written by the controller.")
    fields = {
        **{field: TEXT | {"maxLength": 1024} for pair in pairs for field in pair},
        **{
            family.field(reference): resolved
            for family in FAMILIES
            for reference in ("ClassRef", "PlanRef")
        },
        **brokered_fields(),
        "updateRequests": described(COUNTER, "Raise it to update, as after editing a Secret."),
        "watchParametersFrom": described(BOOLEAN, "Update when a parametersFrom Secret changes."),
        "maintenance": record(
            {
                "version": described(TEXT, "Update to this version, if the plan offers it."),
                "automatic": described(BOOLEAN, "Update to every version that the plan offers."),
            }
        ),
        "deletionProtection": described(BOOLEAN, "Refuse to delete it while this is set."),
    }
    classes = [service for service, _ in pairs]
    return checked(
        record(fields),
        (
            f"[{', '.join(map(given, classes))}].exists_one(named, named)",
            f"name the class by exactly one of {', '.join(classes)}",
        ),
        *(
            (f"!{given(its_plan)} || {given(service)}", f"{its_plan} goes only with {service}")
            for service, its_plan in pairs
        ),
        (" && ".join(f"({kept(c)})" for c in classes), "the class cannot change; create another"),
        (kept("externalID"), "externalID cannot change once it is set"),
        never_falls("updateRequests"),
        ADOPT_RULE,
    )
