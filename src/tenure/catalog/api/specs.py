"""The schema of each kind's `spec`."""

from tenure.catalog.api.kinds import FAMILIES, FORMS, KindFamily
from tenure.kube.resources import Object
from tenure.manifests.crds import (
    BASE64,
    BOOLEAN,
    FILLED,
    FREE_FORM,
    INTEGER,
    NAME,
    NAME_OR_EMPTY,
    TEXT,
    array,
    checked,
    described,
    full,
    given,
    kept,
    never_falls,
    one_of,
    record,
    unchanged,
)

# The most Secrets that one list may name. An admission policy can afford 28 authorizer checks.
MOST_SECRETS = 16
MOST_TRANSFORMS = 128

_COUNTER = INTEGER | {"minimum": 0}
_DEFAULTS = described(FREE_FORM, "Parameters that a new instance gets unless it gives its own.")


def broker(family: KindFamily) -> Object:
    where = {} if family.brokers.namespaced else {"namespace": NAME}
    source = full({"secretRef": full(where | {"name": NAME})})
    duration = TEXT | {"maxLength": 64, "pattern": r"^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$"}
    fields = {
        "url": checked(
            TEXT | {"maxLength": 2048},
            ("!self.matches('^[^/]*//[^/]*@')", "must hold no password; use authInfo"),
            (
                "self.matches('^(?i)https?://[^/]')",
                "must begin with http:// or https:// and a host",
            ),
        ),
        "authInfo": checked(
            record(
                {
                    "basic": described(source, "A Secret with the keys username and password."),
                    "bearer": described(source, "A Secret with the key token."),
                }
            ),
            ("!has(self.basic) || !has(self.bearer)", "give basic or bearer, not both"),
        ),
        "caBundle": described(BASE64, "The PEM certificates to trust, in base64."),
        "insecureSkipTLSVerify": BOOLEAN,
        "relistBehavior": one_of("Duration", "Manual", "") | {"default": "Duration"},
        "relistDuration": checked(
            described(duration, "How often to fetch the catalog, such as 15m."),
            ("duration(self) > duration('0s')", "must be a positive duration, such as 15m"),
        ),
        "relistRequests": described(_COUNTER, "Raise it to fetch the catalog now."),
        "catalogRestrictions": described(
            record({"serviceClass": array(TEXT), "servicePlan": array(TEXT)}),
            "Selectors that an entry must all match, such as spec.externalName in (a, b).",
        ),
    }
    insecure = "has(self.insecureSkipTLSVerify) && self.insecureSkipTLSVerify"
    return checked(
        record(fields, "url"),
        (
            f"!({insecure} && {given('caBundle')})",
            "give caBundle or insecureSkipTLSVerify, not both",
        ),
        never_falls("relistRequests"),
    )


def _entry(family: KindFamily, fields: Object, *required: str) -> Object:
    owner = family.field("BrokerName")
    common = {
        owner: checked(NAME, ("self == oldSelf", "cannot move to another broker")),
        "externalName": FILLED,
        "externalID": FILLED,
        "description": TEXT,
        "bindable": BOOLEAN,
        "planUpdatable": BOOLEAN,
        "externalMetadata": FREE_FORM,
        "defaultProvisionParameters": _DEFAULTS,
    }
    return record(common | fields, owner, "externalName", "externalID", *required)


def service_class(family: KindFamily) -> Object:
    return _entry(
        family, {"bindingRetrievable": BOOLEAN, "tags": array(TEXT), "requires": array(TEXT)}
    )


def plan(family: KindFamily) -> Object:
    fields = {
        family.field("ClassRef"): full({"name": FILLED}),
        "free": BOOLEAN,
        "maximumPollingDuration": described(INTEGER, "In seconds."),
        "instanceCreateParameterSchema": FREE_FORM,
        "instanceUpdateParameterSchema": FREE_FORM,
        "serviceBindingCreateParameterSchema": FREE_FORM,
    }
    return _entry(family, fields, family.field("ClassRef"))


def _brokered_fields() -> Object:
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
        **_brokered_fields(),
        "updateRequests": described(_COUNTER, "Raise it to update, as after editing a Secret."),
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
    )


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
        **_brokered_fields(),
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
