"""The fields of brokers, classes and plans."""

from tenure import Object
from tenure.catalog.api.kinds import KindFamily
from tenure.catalog.definitions.schemas.common import COUNTER, DURATION, STATUS
from tenure.manifests.crds import (
    BASE64,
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
    given,
    never_falls,
    one_of,
    record,
)

BROKER_STATUS = STATUS | {
    "lastCatalogRetrievalTime": "When the catalog was last fetched.",
    "heldBy": "The other brokers that hold ids of its catalog.",
}
ENTRY_STATUS = {"removedFromBrokerCatalog": "The broker no longer offers it."}
_DEFAULTS = described(FREE_FORM, "Parameters that a new instance gets unless it gives its own.")


def broker(family: KindFamily) -> Object:
    where = {} if family.brokers.namespaced else {"namespace": NAME}
    source = full({"secretRef": full(where | {"name": NAME})})
    fields = {
        "url": checked(
            TEXT | {"maxLength": 2048},
            ("!self.matches('^[^/]*//[^/]*@')", "must hold no password; use authInfo"),
            (
                "self.matches('^(?i)https?://[^/]')",
                "must begin with http:// or https:// and a host",
            ),
        ),
        "previousURLs": described(
            array(TEXT | {"minLength": 1, "maxLength": 2048}, 32),
            "Where this same broker used to be.",
        ),
        "osbVersion": described(
            TEXT | {"pattern": r"^2\.[0-9]{1,2}$"}, "The version to ask for. The default is 2.17."
        ),
        "sendAllParameters": described(BOOLEAN, "Send unchanged parameters with an update too."),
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
            described(DURATION, "How often to fetch the catalog, such as 15m."),
            ("duration(self) > duration('0s')", "must be a positive duration, such as 15m"),
        ),
        "relistRequests": described(COUNTER, "Raise it to fetch the catalog now."),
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
        owner: NAME,
        "previousBrokerName": described(NAME, "The broker that it was taken over from."),
        "externalName": FILLED,
        "externalID": FILLED,
        "description": TEXT,
        "bindable": BOOLEAN,
        "planUpdatable": BOOLEAN,
        "externalMetadata": FREE_FORM,
        "defaultProvisionParameters": _DEFAULTS,
    }
    renamed = f"has(self.previousBrokerName) && self.previousBrokerName == oldSelf.{owner}"
    return checked(
        record(common | fields, owner, "externalName", "externalID", *required),
        (f"self.{owner} == oldSelf.{owner} || ({renamed})", "cannot move to another broker"),
    )


def service_class(family: KindFamily) -> Object:
    fields = {
        "instanceRetrievable": BOOLEAN,
        "allowContextUpdates": BOOLEAN,
        "bindingRetrievable": BOOLEAN,
        "tags": array(TEXT),
        "requires": array(TEXT),
    }
    return _entry(family, fields)


def plan(family: KindFamily) -> Object:
    fields = {
        family.field("ClassRef"): full({"name": FILLED}),
        "free": BOOLEAN,
        "bindingRotatable": BOOLEAN,
        "maintenanceInfo": record({"version": TEXT, "description": TEXT}),
        "maximumPollingDuration": described(INTEGER, "In seconds."),
        "instanceCreateParameterSchema": FREE_FORM,
        "instanceUpdateParameterSchema": FREE_FORM,
        "serviceBindingCreateParameterSchema": FREE_FORM,
    }
    return _entry(family, fields, family.field("ClassRef"))
