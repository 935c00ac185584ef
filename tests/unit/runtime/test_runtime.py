"""The parts of the runtime that need no cluster."""

import asyncio

import msgspec
import pytest
from support.waiting import eventually

import tenure
from tenure import concurrency


async def test_requests_that_hang_give_up_their_slots_once(monkeypatch):
    limit, answer, inside = concurrency.Slots(), asyncio.Event(), []

    async def request():
        async with limit.take():
            inside.append(None)
            await answer.wait()
            inside.pop()

    monkeypatch.setattr(concurrency, "PATIENCE", 0)
    hanging = [asyncio.create_task(request()) for _ in range(2 * concurrency.AT_ONCE)]
    await eventually(lambda: len(inside) == len(hanging))
    answer.set()
    await asyncio.gather(*hanging)

    monkeypatch.setattr(concurrency, "PATIENCE", 600)
    answer.clear()
    prompt = [asyncio.create_task(request()) for _ in hanging]
    await eventually(lambda: inside)
    assert len(inside) == concurrency.AT_ONCE
    answer.set()
    await asyncio.gather(*prompt)


def test_a_conditions_time_moves_only_with_its_value():
    old = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    status = {"conditions": [old]}
    tenure.set_condition(status, "Ready", False, "Waiting", generation=2)
    assert status["conditions"] == [
        old | {"reason": "Waiting", "message": "", "observedGeneration": 2}
    ]
    tenure.set_condition(status, "Ready", None, "Lost")
    (new,) = status["conditions"]
    assert new["status"] == "Unknown"
    assert new["lastTransitionTime"] > old["lastTransitionTime"]


def test_mistakes_in_a_declaration_are_named():
    manager = tenure.Manager("a/b")
    with pytest.raises(tenure.TenureError, match="PLURAL"):
        manager.controller("Database")
    with pytest.raises(tenure.TenureError, match=r"must take \(obj, ctx\)"):
        manager.controller("secrets")(lambda obj: None)
    with pytest.raises(tenure.TenureError, match="is not running"):
        manager.cache("secrets").get("a")


def test_a_hook_of_the_wrong_kind_is_named():
    async def coroutine(ctx): ...

    async def generator(ctx):
        yield

    with pytest.raises(tenure.TenureError, match="coroutine must be an async def with a yield"):
        tenure.Manager("a/b").lifespan(coroutine)
    with pytest.raises(tenure.TenureError, match=r"generator.* must be an async def"):
        tenure.Manager("a/b").while_leading(generator)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lock": "A B"}, "not a lock name"),
        ({"lock_kind": "files"}, "no lock kind"),
        ({"preset": "quick"}, "no preset"),
        ({"grace": "soon"}, "grace period"),
        ({"renew_deadline": 60}, "must be longer"),
        ({"on_loss": "ignore"}, "rejoin or exit"),
        ({"leader_elect": "false"}, "True or False"),
        ({"label_pod": "leader"}, "not a label"),
        ({"listen": "8080"}, "HOST:PORT"),
        ({"listen": 8080}, "give listen as a string"),
        ({"identity": 1}, "give identity as a string"),
    ],
)
async def test_a_bad_option_is_named_before_any_credentials_are_read(options, message):
    with pytest.raises(tenure.TenureError, match=message):
        await tenure.Manager("a/b").run(**options)


def test_a_condition_is_found_in_a_status_a_whole_object_or_a_struct():
    ready = {"type": "Ready", "status": "True"}
    status = {"conditions": [ready]}
    typed = msgspec.defstruct("Status", ["conditions"])([ready])
    for holder in (status, {"metadata": {}, "status": status}, typed):
        assert tenure.get_condition(holder, "Ready") == ready
        assert tenure.get_condition(holder, "Failed") is None
    for empty in (None, {}, {"metadata": {}, "status": None}):
        assert tenure.get_condition(empty, "Ready") is None


async def test_the_error_of_the_first_to_end_is_raised():
    async def fail():
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await concurrency.first_of(fail(), asyncio.Future())


def test_a_declaration_changes_nothing_that_was_declared_before():
    manager = tenure.Manager("a/b")
    before = manager.declarations
    manager.controller("secrets")(lambda obj, ctx: None)
    assert (len(before.controllers), len(manager.declarations.controllers)) == (0, 1)
    with pytest.raises(tenure.TenureError, match="two controllers are called secrets"):
        manager.schedule("@daily", each="secrets", name="secrets")(lambda obj, ctx: None)
