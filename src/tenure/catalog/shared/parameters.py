"""Parameters: gathered from the spec and from Secrets, and checked against a plan's schema."""

import base64
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import msgspec

from tenure import Kube
from tenure.catalog.rules.problems import REDACTED, Blocked, leaves, redact
from tenure.catalog.shared.budget import within_budget
from tenure.catalog.shared.sealing import sealed
from tenure.kube.resources import Object
from tenure.log import log

REASON = "ErrorWithParameters"
# The key of an instance's properties that stands for the spec's own parameters.
REQUESTED = "requestedParameters"
SUMS = "secretChecksums"


@dataclass
class Parameters:
    """The parameters of one request to a broker, and which of their keys came from Secrets."""

    values: Object = field(repr=False)
    secret_keys: set[str]
    # Keeps two objects' checksums from showing that they share a secret value.
    salt: str = ""
    # Seals the checksums, if any value is secret.
    key: bytes = field(default=b"", repr=False)

    @property
    def secrets(self) -> list[str]:
        return list(leaves([self.values[key] for key in self.secret_keys]))

    @property
    def shown(self) -> Object:
        return self.values | dict.fromkeys(self.secret_keys, REDACTED)

    def properties(self) -> Object:
        """Return what a status may show: the values with secrets redacted, and checksums."""
        if not self.values:
            return {}
        sums = {name: self._sum_of(name) for name in sorted(self.secret_keys)}
        whole = sealed(self.key, checksum(self.values))
        properties = {"parameters": self.shown, "parameterChecksum": whole}
        return properties | ({SUMS: sums} if sums else {})

    def changed_since(self, properties: Object) -> set[str]:
        """Return the keys whose values are not those that `properties` shows."""
        old, sums = properties.get("parameters") or {}, properties.get(SUMS) or {}
        # Tenure 0.1.0 stored one checksum for all, which can still show that no secret has changed.
        guess = {k: self.values.get(k) if v == REDACTED else v for k, v in old.items()}
        if sealed(self.key, checksum(guess)) == properties.get("parameterChecksum"):
            old = guess
        return {
            name
            for name, value in self.values.items()
            if sums.get(name) != self._sum_of(name)
            and (name not in old or checksum(old[name]) != checksum(value))
        }

    def _sum_of(self, name: str) -> str:
        return sealed(self.key, checksum([self.salt, self.values[name]]))

    def only(self, keys: Iterable[str]) -> "Parameters":
        values = {key: self.values[key] for key in keys if key in self.values}
        return replace(self, values=values, secret_keys=self.secret_keys & values.keys())

    def check(self, schema: Object | None) -> None:
        if schema and (fault := _first_fault(self.values, schema)):
            message = f"the parameters do not fit the plan's schema: {fault}"
            raise Blocked(REASON, redact(message, self.secrets))


def checksum(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def digests(spec: Object) -> dict[str, str]:
    """Return what `REQUESTED` holds, by which a restored object sees an edit that was pending."""
    return {key: checksum(value)[:8] for key, value in (spec.get("parameters") or {}).items()}


def merged(*layers: Object | None) -> Object:
    result: Object = {}
    for key, value in (item for layer in layers for item in (layer or {}).items()):
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def secret_data(secret: Object) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}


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
