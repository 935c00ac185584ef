"""The fields of a ServiceBinding."""

from tenure import Object
from tenure.catalog.definitions.schemas.common import (
    ADOPT_RULE,
    BROKERED_STATUS,
    COUNTER,
    DURATION,
    MOST_SECRETS,
    brokered_fields,
)
from tenure.manifests.crds import (
    BASE64,
    BOOLEAN,
    FILLED,
    NAME,
    NAME_OR_EMPTY,
    TEXT,
    array,
    checked,
    described,
    full,
    kept,
    never_falls,
    record,
    unchanged,
)

MOST_TRANSFORMS = 128

BINDING_STATUS = BROKERED_STATUS | {
    "unbindStatus": "Required while the broker may hold it; else NotRequired or Succeeded.",
    "fetchingCredentials": "The broker may have given out the credentials already.",
    "binding": "The name of its Secret, where servicebinding.io looks for it.",
    "credentials": "When they were issued, and when the broker says that they expire.",
    "secretVersion": "The resourceVersion at which its Secret was last found intact.",
    "secretProblem": "Why its Secret does not hold the credentials.",
    "successor": "The binding that a rotation is creating.",
    "retired": "The older bindings at the broker, and when each is unbound.",
    "rotationRequests": "The value of spec.rotationRequests that was last served.",
    "rotationRefused": "When the broker last refused a rotation.",
    "rebind": "Its credentials could not be taken over, so it is bound anew.",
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
        "rotation": record(
            {
                "interval": checked(
                    described(DURATION, "How often to replace the credentials, such as 720h."),
                    ("duration(self) >= duration('1s')", "must be at least 1s"),
                ),
                "gracePeriod": checked(
                    described(DURATION, "How long old credentials stay valid. The default is 1h."),
                    ("duration(self) <= duration('87600h')", "must be at most 87600h"),
                ),
                "beforeExpiry": described(BOOLEAN, "Set it to false to let credentials expire."),
            }
        ),
        "rotationRequests": described(COUNTER, "Raise it to replace the credentials now."),
        **brokered_fields(),
    }
    advice = "cannot change; delete the binding and create it again"
    return checked(
        record(fields, "instanceRef"),
        never_falls("rotationRequests"),
        ADOPT_RULE,
        *((kept(field), f"{field} {advice}") for field in ("externalID", "secretName")),
        *(
            (unchanged(field), f"{field} {advice}")
            for field in ("instanceRef", "parameters", "parametersFrom", "secretTransforms")
        ),
    )
