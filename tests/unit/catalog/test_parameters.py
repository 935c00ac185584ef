"""The pure rules about parameters: schemas in any thread, secrets in URLs, and leftovers."""

import asyncio

import pytest

from tenure.catalog.provisioning.transforms import render
from tenure.catalog.rules.changes import changed_parameters, with_leftovers
from tenure.catalog.rules.parameters import Parameters
from tenure.catalog.rules.problems import Blocked, redact_url
from tenure.catalog.shared.parameters import check_schema


async def test_a_schema_and_its_limit_hold_outside_the_main_thread(caplog):
    given = Parameters({"a": "a" * 60 + "b"}, set())
    with pytest.raises(Blocked, match="a: must satisfy maxLength: 8"):
        await asyncio.to_thread(check_schema, given, {"properties": {"a": {"maxLength": 8}}})
    await asyncio.to_thread(check_schema, given, {"properties": {"a": {"pattern": "^(a+)+$"}}})
    assert "(TimeoutError); the broker will judge" in caplog.text


async def test_a_secret_transform_works_outside_the_main_thread():
    assert await asyncio.to_thread(render, "db://{.host}", {"host": "a"}) == b"db://a"


@pytest.mark.parametrize("form", ["a b/c+", "a%20b%2Fc%2B", "a+b%2fc%2b", "a%20b/c+"])
def test_a_secret_leaves_a_url_however_it_is_encoded(form):
    assert redact_url(f"https://x/?p={form}", ["a b/c+"]) == "https://x/?p=<redacted>"


def test_a_url_without_a_secret_stays_as_it_is():
    url = "https://x/?next=a%2Fb+c&token=" + "t" * 2000
    assert redact_url(url, ["hunter2"]) == url


def test_a_parameter_that_was_removed_in_doubt_is_sent_when_it_returns():
    status = {
        "externalProperties": {"parameters": {"size": 1}},
        "inProgressProperties": {"parameters": {"size": 2}, "sentParameters": ["size"]},
    }
    held = with_leftovers(status, {})
    assert held == {"parameters": {"size": "<unknown>"}, "removedParameters": ["size"]}
    returned = Parameters({"size": 1}, set())
    assert changed_parameters({"externalProperties": held}, returned) == ["size"]
