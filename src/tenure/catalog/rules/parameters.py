"""The parameters of a request, and the checksums that stand for them in a status."""

import base64
import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import msgspec

from tenure import Object
from tenure.catalog.rules.problems import REDACTED, leaves

REASON = "ErrorWithParameters"
# The key of an instance's properties that stands for the spec's own parameters.
REQUESTED = "requestedParameters"
SUMS = "secretChecksums"
PREFIX = "hmac:"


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


def sealed(key: bytes, checksum: str) -> str:
    """Return `checksum` sealed with `key`, or as it is if there is no secret and so no key."""
    if not key or checksum.startswith(PREFIX):
        return checksum
    return PREFIX + hmac.new(key, checksum.encode(), "sha256").hexdigest()
