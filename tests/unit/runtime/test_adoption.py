"""Whose fields an adoption inherits, when several have written the object."""

import pytest

from tenure.runtime.client.adoption import handed_over
from tenure.runtime.client.ownership import Writer


def entry(manager, keys):
    """`keys` are one letter each. A dot says that the manager began `data`."""
    fields = {key if key == "." else f"f:{key}": {} for key in keys}
    names = {"manager": manager, "operation": "Update", "apiVersion": "v1"}
    return names | {"fieldsV1": {"f:data": fields}}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"old": ".x"}, {"op/c": ".x"}),
        ({"old": ".ax", "user": "bcy"}, {"op/c": ".ax", "user": "y"}),
        ({"old": "abx", "user": "cy"}, {"op/c": "abx", "user": "y"}),
        ({"one": "ax", "two": "by"}, {"op/c": "", "one": "x", "two": "y"}),
        ({"injector": ".x", "user": "y"}, {"op/c": "", "injector": "x", "user": "y"}),
        ({"op/other": ".ax"}, {"op/c": "", "op/other": ".ax"}),
    ],
)
def test_only_a_clear_predecessor_loses_what_the_body_omits(before, after):
    old = {"metadata": {"managedFields": [entry(*each) for each in before.items()]}}
    body = {"apiVersion": "v1", "data": dict.fromkeys("abc", "")}
    owned = {
        each["manager"]: "".join(sorted(key[-1] for key in each["fieldsV1"].get("f:data", {})))
        for each in handed_over(old, body, "uid", Writer("op", "c"))
    }
    assert owned == after
