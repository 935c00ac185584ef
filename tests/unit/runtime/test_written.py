"""Which None is a field that is not set, and which is data."""

import dataclasses
from typing import Any

import msgspec
import pydantic
import pytest

import tenure
from tenure.runtime.types.convert import to_type, to_written

FIELDS = [
    ("needed", int | None),
    ("values", dict[str, Any]),
    ("conditions", list[tenure.Condition]),
    ("note", str | None, None),
    ("retries", int | None, 3),
]


@pytest.mark.parametrize(
    "shape",
    [
        msgspec.defstruct("Spec", FIELDS),
        dataclasses.make_dataclass("Spec", FIELDS),
        pydantic.create_model("Spec", **{name: (*rest, ...)[:2] for name, *rest in FIELDS}),
    ],
)
def test_only_a_none_that_is_the_default_is_left_out(shape):
    stored = {
        "needed": None,
        "values": {"limits": None, "deep": [None, {"a": None}]},
        "conditions": [{"type": "Ready", "status": "True", "reason": "", "message": ""}],
        "retries": None,
    }
    typed = to_type(stored, shape)
    assert to_written(typed) == stored
    assert to_written({"spec": typed, "other": None}) == {"spec": stored, "other": None}
