"""The JSON Schema of a pydantic model. This is imported only once a program has given one."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from tenure.kube.resources import Object
from tenure.manifests.structural import UNSTEADY
from tenure.runtime.types import formats
from tenure.runtime.types.convert import fields_of, varies
from tenure.runtime.types.quantities import QUANTITIES

ZONED = {"aware": True, "naive": False}
# pydantic writes a long duration in years and days.
CALENDAR = r"(\d{1,3}Y(\d{1,3}M)?(\d{1,6}D)?|\d{1,3}M(\d{1,6}D)?|\d{1,4}W|\d{1,6}D)"
FORMATS = {"base64": formats.base64(), "ipv4": {"pattern": formats.IPV4}}


class Exact(GenerateJsonSchema):
    """pydantic's generator, made to say what the model demands and to keep its secrets."""

    def generate_inner(self, schema: Any) -> Object:
        node = super().generate_inner(schema)
        return FORMATS[node["format"]] | node if node.get("format") in FORMATS else node

    def default_schema(self, schema: Any) -> Object:
        node = super().default_schema(schema)
        # Everybody can read a CRD, so the model alone fills in a secret.
        if _has_secret(schema.get("default")):
            node.pop("default", None)
        factory = schema.get("default_factory")
        return node | {UNSTEADY: True} if factory and varies(factory) else node

    def dict_schema(self, schema: Any) -> Object:
        node = super().dict_schema(schema)
        for values in node.pop("patternProperties", {}).values():
            node["additionalProperties"] = values
        if "keys_schema" in schema:
            node["propertyNames"] = self.generate_inner(schema["keys_schema"])
        return node

    def model_schema(self, schema: Any) -> Object:
        node = super().model_schema(schema)
        if schema["cls"].__module__.startswith("kubernetes."):
            for name in QUANTITIES.get(schema["cls"].__name__, ()):
                _take_integers(node["properties"].get(name, {}))
        return node

    def timedelta_schema(self, schema: Any) -> Object:
        node = super().timedelta_schema(schema)
        return node | {"pattern": formats.duration(CALENDAR)} if "format" in node else node

    def datetime_schema(self, schema: Any) -> Object:
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": formats.moment(zoned=False)}
        return super().datetime_schema(schema) | {"pattern": formats.moment(zoned=True)}

    def date_schema(self, schema: Any) -> Object:
        return super().date_schema(schema) | {"pattern": formats.DATE}

    def time_schema(self, schema: Any) -> Object:
        zoned = ZONED.get(schema.get("tz_constraint"))
        return super().time_schema(schema) | {"pattern": formats.time(zoned)}

    def uuid_schema(self, schema: Any) -> Object:
        return super().uuid_schema(schema) | {"pattern": formats.uuid(schema.get("version"))}

    def url_schema(self, schema: Any) -> Object:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes", ())))
        start = f"^({schemes})://" if schemes else "^[a-zA-Z][-+.a-zA-Z0-9]*:"
        return super().url_schema(schema) | {"pattern": f"{start}/*[^/?#:]"}


def _take_integers(node: Object) -> None:
    for member in node.get("anyOf", [node]):
        if member.get("type") == "object":
            _take_integers(member["additionalProperties"])
        elif member.get("type") == "string":
            del member["type"]
            member["anyOf"] = [{"type": "integer"}, {"type": "string"}]


def _has_secret(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_secret, value.values()))
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return any(map(_has_secret, value))
    fields = (getattr(value, name) for name, _, _ in fields_of(value))
    return hasattr(value, "get_secret_value") or any(map(_has_secret, fields))
