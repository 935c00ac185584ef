"""Judging parameters by a plan's JSON Schema."""

import json

import jsonschema
import referencing

from tenure import Object

# These keywords' errors name only keys. Others quote values, which may be secret.
SAFE_TO_QUOTE = ("required", "additionalProperties")


def first_fault(values: Object, schema: Object) -> str:
    """Say how `values` break the schema. Empty if they fit."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft4Validator)
    # With an empty registry, no remote $ref is ever fetched.
    validator = kind(schema, registry=referencing.Registry())
    if not (error := jsonschema.exceptions.best_match(validator.iter_errors(values))):
        return ""
    where = ".".join(map(str, error.absolute_path))
    rule = f"must satisfy {error.validator}: {json.dumps(error.validator_value)}"
    return ": ".join(
        filter(None, [where, error.message if error.validator in SAFE_TO_QUOTE else rule])
    )
