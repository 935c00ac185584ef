"""The parts of the runtime that need no cluster."""

import asyncio

import pytest
from support.waiting import eventually

import tenure
from tenure import concurrency
from tenure.runtime.queue import Queue, backoff


async def test_duplicates_fold_and_no_key_is_out_twice():
    queue = Queue("test")
    for key in "aba":
        queue.add(key)
    assert await queue.take() == "a"
    queue.add("a")
    queue.add("a")
    assert await queue.take() == "b"
    assert len(queue) == 0
    queue.done("a")
    assert (len(queue), await queue.take()) == (1, "a")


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


async def test_changes_go_ahead_of_the_sweep():
    queue = Queue("test")
    queue.sweep("abc")
    queue.add("c")
    queue.add("new")
    assert [await queue.take() for _ in range(4)] == ["c", "new", "a", "b"]


async def test_closing_wakes_idle_workers():
    queue = Queue("test")
    idle = asyncio.gather(queue.take(), queue.take())
    await asyncio.sleep(0)
    queue.close()
    assert await idle == [None, None]


def test_backoff_doubles_with_jitter_up_to_five_minutes():
    assert 0.3 <= backoff(3) <= 0.4
    assert 225 <= backoff(10**6) <= 300
    assert len({backoff(3) for _ in range(20)}) > 1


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
    with pytest.raises(tenure.TenureError, match="async def"):
        manager.controller("secrets")(lambda obj, ctx: None)
    with pytest.raises(RuntimeError, match="not in sync"):
        manager.cache("secrets").get("a")
