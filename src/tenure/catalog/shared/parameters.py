"""Parameters: gathered from the spec and from Secrets, and checked against a plan's schema."""

import json

import msgspec

from tenure import Kube, Object
from tenure.catalog.rules.parameters import REASON, Parameters, merged, secret_data
from tenure.catalog.rules.problems import Blocked, redact
from tenure.catalog.shared.budget import within_budget
from tenure.log import log


async def gather(kube: Kube, obj: Object, defaults: Object | None = None) -> Parameters:
    """Merge the defaults, the spec's parameters, and those in Secrets of the object's namespace."""
    values, secret_keys = dict(obj["spec"].get("parameters") or {}), set[str]()
    for source in obj["spec"].get("parametersFrom") or []:
        name, key = source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]
        secret = await kube.get("secrets", name, obj["metadata"]["namespace"])
        if not secret or key not in (data := secret_data(secret)):
            raise Blocked(REASON, f"there is no key {key} in a Secret {name}; create it")
        try:
            # json reads any Unicode encoding. msgspec then refuses NaN, which it could not send.
            more = msgspec.json.decode(json.dumps(json.loads(data[key])), type=Object)
        except (ValueError, msgspec.DecodeError, RecursionError):
            message = f"the key {key} of the Secret {name} must hold a JSON object"
            raise Blocked(REASON, message) from None
        if twice := more.keys() & values.keys():
            raise Blocked(REASON, f"the parameter {min(twice)} is given twice; keep one")
        values |= more
        secret_keys |= more.keys()
    return Parameters(merged(defaults, values), secret_keys, obj["spec"].get("externalID", ""))


def check_schema(given: Parameters, schema: Object | None) -> None:
    if schema and (fault := _first_fault(given.values, schema)):
        message = f"the parameters do not fit the plan's schema: {fault}"
        raise Blocked(REASON, redact(message, given.secrets))


def _first_fault(values: Object, schema: Object) -> str:
    # Imported late, because jsonschema is large and many plans have no schema.
    from tenure.catalog.rules.schemas import first_fault

    try:
        return within_budget(first_fault, values, schema)
    except Exception as failure:
        log.warning(
            "a plan's schema is unusable (%s); the broker will judge", type(failure).__name__
        )
        return ""
