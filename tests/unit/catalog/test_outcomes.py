"""OSB's table of answers, and the pure parts of instances and bindings."""

import base64
from unittest.mock import AsyncMock

import pytest

from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import is_local
from tenure.catalog.osb.outcomes import Effect, Reply
from tenure.catalog.provisioning.transforms import check_templates, secret_from
from tenure.catalog.rules.parameters import Parameters
from tenure.catalog.rules.problems import Blocked, redact
from tenure.catalog.shared.parameters import check_schema, gather

TIMEOUT, UNSENT = Reply(failure="no answer"), Reply(failure="connection refused", sent=False)


@pytest.mark.parametrize(
    ("reply", "effect", "final"),
    [
        (Reply(200, {}), Effect.DONE, False),
        (Reply(201, {}), Effect.DONE, False),
        (Reply(202, {"operation": "x"}), Effect.ACCEPTED, False),
        (Reply(400, {}), Effect.REFUSED, True),
        (Reply(409, {}), Effect.REFUSED, True),
        (Reply(401), Effect.REFUSED, False),
        (Reply(408), Effect.REFUSED, False),
        (Reply(422, {"error": "ConcurrencyError"}), Effect.REFUSED, False),
        (UNSENT, Effect.REFUSED, False),
        (Reply(200), Effect.UNCERTAIN, False),
        (Reply(201), Effect.BROKEN, False),
        (Reply(201, {"credentials": "text"}), Effect.BROKEN, False),
        (Reply(202), Effect.BROKEN, False),
        (Reply(204), Effect.BROKEN, False),
        (Reply(500, {}), Effect.BROKEN, False),
        (TIMEOUT, Effect.BROKEN, False),
    ],
)
def test_a_creation(reply, effect, final):
    outcome = outcomes.of_creation(reply)
    assert (outcome.effect, outcome.final) == (effect, final)


@pytest.mark.parametrize(
    "reply", [Reply(200), Reply(201, {}), Reply(400, {}), Reply(404), Reply(500), TIMEOUT]
)
def test_an_update_is_never_mitigated_and_a_removal_never_given_up(reply):
    assert outcomes.of_update(reply).effect in (Effect.REFUSED, Effect.UNCERTAIN)
    removal = outcomes.of_removal(reply)
    assert (removal.effect, removal.final) == (Effect.UNCERTAIN, False)


@pytest.mark.parametrize(
    ("reply", "creating", "updating", "removing"),
    [
        (Reply(200, {"state": "in progress"}), Effect.RUNNING, Effect.RUNNING, Effect.RUNNING),
        (Reply(200, {"state": "succeeded"}), Effect.DONE, Effect.DONE, Effect.DONE),
        (Reply(200, {"state": "failed"}), Effect.BROKEN, Effect.UNCERTAIN, Effect.UNCERTAIN),
        (Reply(410, {}), Effect.UNHEARD, Effect.UNHEARD, Effect.DONE),
        (Reply(500), Effect.UNHEARD, Effect.UNHEARD, Effect.UNHEARD),
    ],
)
def test_a_poll(reply, creating, updating, removing):
    asked = [(True, False), (False, False), (False, True)]
    effects = [outcomes.of_poll(reply, creating=c, removing=r).effect for c, r in asked]
    assert effects == [creating, updating, removing]


@pytest.mark.parametrize(
    "address", ["127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.7.7", "fe80::1%lo"]
)
def test_local_addresses_are_told_from_others(address):
    assert is_local(address)
    assert not is_local("192.0.2.1")


def test_transforms_run_in_order():
    steps = [
        {"renameKey": {"from": "pass word", "to": "PASSWORD"}},
        {"renameKey": {"from": "absent", "to": "x"}},
        {"addKey": {"key": "uri", "jsonPathExpression": r"db://{.db.host}:{.ports[0]}/{.db.a\.b}"}},
        {"addKey": {"key": "text", "stringValue": ""}},
        {"addKey": {"key": "raw", "value": "/w=="}},
        {"addKeysFrom": {"secretRef": {"name": "more"}}},
        {"removeKey": {"key": "db"}},
    ]
    credentials = {"pass word": "p", "db": {"host": "h", "a.b": "n"}, "ports": [1, 2], "tls": False}
    data = secret_from(credentials, steps, {"more": {"tls": b"yes"}})
    assert {key: base64.b64decode(value) for key, value in data.items()} == {
        "PASSWORD": b"p",
        "uri": b"db://h:1/n",
        "text": b"",
        "raw": b"\xff",
        "ports": b"[1,2]",
        "tls": b"yes",
    }
    with pytest.raises(Blocked, match="add a renameKey"):
        secret_from(credentials, [], {})


def test_a_range_is_refused_before_any_credentials_are_issued():
    with pytest.raises(Blocked, match="is not supported"):
        check_templates([{"addKey": {"jsonPathExpression": "{range .a[*]}{.x}{end}"}}])


async def parameters_in(content):
    secret = {"data": {"k": base64.b64encode(content)}}
    spec = {"parametersFrom": [{"secretKeyRef": {"name": "s", "key": "k"}}]}
    kube = AsyncMock(**{"get.return_value": secret})
    return (await gather(kube, {"metadata": {"namespace": "ns"}, "spec": spec})).values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_parameters_come_from_a_file_as_it_was_saved(encoding):
    assert await parameters_in('{"p": "é"}\r\n'.encode(encoding)) == {"p": "é"}


@pytest.mark.parametrize("content", [b"[]", b'{"p": NaN}', b'{"p": 1e999}', rb'{"p": "\ud800"}'])
async def test_parameters_that_could_not_be_sent_as_given_are_refused(content):
    with pytest.raises(Blocked, match="must hold a JSON object"):
        await parameters_in(content)


def test_a_schema_fault_names_the_key_and_never_the_value():
    with pytest.raises(Blocked) as blocked:
        check_schema(
            Parameters({"password": "abc"}, {"password"}),
            {"properties": {"password": {"minLength": 8}}},
        )
    assert str(blocked.value).endswith("password: must satisfy minLength: 8")


@pytest.mark.parametrize(
    "schema", [{"$ref": "file:///nowhere.json"}, {"properties": {"a": {"pattern": "^(a+)+$"}}}]
)
def test_a_remote_or_endless_schema_is_left_to_the_broker(schema, caplog):
    check_schema(Parameters({"a": "a" * 60 + "b"}, set()), schema)
    assert "the broker will judge" in caplog.text


def test_secrets_are_blotted_out_however_they_are_quoted():
    assert (
        redact('got "p\\"w&d" and p%22w%26d\x1b', ['p"w&d'])
        == 'got "<redacted>" and <redacted>\\x1b'
    )
