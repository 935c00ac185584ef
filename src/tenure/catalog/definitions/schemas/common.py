"""The fields that several kinds have."""

from tenure import Object
from tenure.manifests.crds import (
    BOOLEAN,
    FILLED,
    FREE_FORM,
    INTEGER,
    NAME,
    TEXT,
    array,
    checked,
    described,
    full,
    one_of,
    record,
)

# The most Secrets that one list may name. An admission policy can afford 28 authorizer checks.
MOST_SECRETS = 16

COUNTER = INTEGER | {"minimum": 0}
DURATION = TEXT | {"maxLength": 64, "pattern": r"^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$"}

STATUS = {
    "conditions": "Ready and Failed, and OrphanMitigation while that runs.",
    "lastConditionState": "Ready, or why not.",
    "reconciledGeneration": "The last generation that was seen through.",
    "operationStartTime": "When the current operation began.",
}
BROKERED_STATUS = STATUS | {
    "observedGeneration": "The generation that the latest operation is for.",
    "currentOperation": "What the broker is being asked for.",
    "asyncOpInProgress": "The broker is being polled.",
    "lastOperation": "The broker's token for polling.",
    "orphanMitigationInProgress": "What a failed request may have left is being deleted.",
    "inProgressProperties": "What the broker is being sent.",
    "externalProperties": "What the broker last accepted.",
    "placement": "The broker and the ids: all that is needed to delete it there.",
    "origin": "Created, Restored, Imported, or Unknown for an id that the user chose.",
    "inherited": "The ids that another cluster may be using, until this one claims the object.",
    "claimAs": "The value of the annotation tenure.dev/claimed-by that claims it for this cluster.",
    "createdByImport": "Whether an import's request created it: maybe or yes.",
    "failedAtBroker": "The broker failed to create it, so a conflict is no adoption.",
    "missing": "The broker no longer has the instance.",
}


def brokered_fields() -> Object:
    """What instances and bindings have in common."""
    user = {
        "username": TEXT,
        "uid": TEXT,
        "groups": array(TEXT),
        "extra": {"type": "object", "additionalProperties": array(TEXT)},
    }
    return {
        "parameters": described(FREE_FORM, "Sent to the broker. Put secrets in parametersFrom."),
        "parametersFrom": described(
            array(full({"secretKeyRef": full({"name": NAME, "key": FILLED})}), MOST_SECRETS),
            "Keys of Secrets in this namespace, each holding a JSON object of parameters.",
        ),
        # The id becomes a segment of a URL's path, where dots would lead to another resource.
        "externalID": checked(
            described(TEXT | {"maxLength": 255}, "Its id at the broker. The default is its uid."),
            ("self != '.' && self != '..'", "cannot be . or ..; choose another id"),
        ),
        "userInfo": described(record(user), "Who the broker is told is asking."),
        "deletedBy": described(record(user), "Who deleted it, as the broker is told."),
        "adopt": described(BOOLEAN, "The externalID exists at the broker, and is yours to take."),
        "deletionPolicy": described(
            one_of("Delete", "Retain"),
            "Retain leaves it at the broker when this object is deleted.",
        ),
    }


ADOPT_RULE = (
    "!has(self.adopt) || !self.adopt || (has(self.externalID) && size(self.externalID) > 0)",
    "adopt needs the externalID to take over",
)
