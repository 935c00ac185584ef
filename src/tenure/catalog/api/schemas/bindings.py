"""The fields of a ServiceBinding."""

from tenure.catalog.api.schemas.common import BROKERED_STATUS, MOST_SECRETS, brokered_fields
from tenure.kube.resources import Object
from tenure.manifests.crds import (
    BASE64,
    FILLED,
    NAME,
    NAME_OR_EMPTY,
    TEXT,
    array,
    checked,
    described,
    full,
    kept,
    record,
    unchanged,
)

MOST_TRANSFORMS = 128

BINDING_STATUS = BROKERED_STATUS | {
    "unbindStatus": "Required while the broker may hold it; else NotRequired or Succeeded.",
    "fetchingCredentials": "The broker may have given out the credentials already.",
}


def _transforms() -> Object:
    value = {"value": BASE64, "stringValue": TEXT, "jsonPathExpression": TEXT}
    step = record(
        {
            "renameKey": full({"from": FILLED, "to": FILLED}),
            "addKey": record({"key": FILLED} | value, "key"),
            "addKeysFrom": full(
                {"secretRef": record({"namespace": NAME_OR_EMPTY, "name": NAME}, "name")}
            ),
            "removeKey": full({"key": FILLED}),
        }
    )
    steps = array(step | {"minProperties": 1, "maxProperties": 1}, MOST_TRANSFORMS)
    return checked(
        described(steps, "Changes to the credentials, made in order before they are stored."),
        (
            f"size(self.filter(step, has(step.addKeysFrom))) <= {MOST_SECRETS}",
            f"use addKeysFrom at most {MOST_SECRETS} times",
        ),
    )


def binding() -> Object:
    fields = {
        "instanceRef": full({"name": NAME}),
        "secretName": described(NAME_OR_EMPTY, "For the credentials. The default is its own name."),
        "secretTransforms": _transforms(),
        **brokered_fields(),
    }
    advice = "cannot change; delete the binding and create it again"
    return checked(
        record(fields, "instanceRef"),
        *((kept(field), f"{field} {advice}") for field in ("externalID", "secretName")),
        *(
            (unchanged(field), f"{field} {advice}")
            for field in ("instanceRef", "parameters", "parametersFrom", "secretTransforms")
        ),
    )
