"""The parts of the runtime that need no cluster."""

import asyncio

import msgspec
import pytest
from support.waiting import eventually

import tenure
from tenure import concurrency
from tenure.runtime.controller.metrics import ControllerMetrics
from tenure.runtime.controller.scheduler import Pool, Queue, backoff


async def test_duplicates_fold_and_no_key_is_out_twice():
    queue = Queue(Pool(ControllerMetrics("test", 1), 8))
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
    queue = Queue(Pool(ControllerMetrics("test", 1), 8))
    queue.sweep("abc")
    queue.add("c")
    queue.add("new")
    assert [await queue.take() for _ in range(4)] == ["c", "new", "a", "b"]


async def test_closing_wakes_idle_workers():
    queue = Queue(Pool(ControllerMetrics("test", 1), 8))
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
    with pytest.raises(tenure.TenureError, match=r"must take \(obj, ctx\)"):
        manager.controller("secrets")(lambda obj: None)
    with pytest.raises(RuntimeError, match="not in sync"):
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


async def test_the_queues_of_several_buckets_take_turns_at_one_place():
    pool, order = Pool(ControllerMetrics("test", 1), 1), []
    queues = {name: Queue(pool) for name in "abc"}

    async def work(queue):
        while key := await queue.take():
            order.append(key)
            await asyncio.sleep(0)
            assert sum(len(each.jobs) for each in queues.values()) == 1
            queue.done(key)
            if key == "a1":
                queues["b"].close()
            await asyncio.sleep(0)

    for name, queue in queues.items():
        queue.sweep([f"{name}1", f"{name}2"])
    async with asyncio.TaskGroup() as workers:
        for queue in queues.values():
            workers.create_task(work(queue))
        await eventually(lambda: len(order) == 4)
        for queue in queues.values():
            queue.close()
    assert order == ["a1", "c1", "a2", "c2"]


async def test_one_turn_of_the_loop_runs_no_more_reconciles_than_there_are_places():
    pool, done = Pool(ControllerMetrics("test", 2), 2), []

    async def work(queue):
        done.append(key := await queue.take())
        queue.done(key)

    for key in "abcdef":
        (queue := Queue(pool)).add(key)
        worker = asyncio.create_task(work(queue))
    await asyncio.sleep(0)
    assert done == ["a", "b"]
    await worker
    assert done == list("abcdef")
