"""Failed caches and stuck workers, on informers whose state the test sets."""

import asyncio
import threading
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import REGISTRY
from support.waiting import eventually

import tenure
from tenure.concurrency import first_of
from tenure.election.core.timings import Timings
from tenure.election.settings import Settings
from tenure.runtime.cache.informer import Entry
from tenure.runtime.cache.store import Cache, reader
from tenure.runtime.controller.controller import Controller
from tenure.runtime.controller.metrics import ControllerMetrics
from tenure.runtime.controller.scheduler import Pool, Queue
from tenure.runtime.replica.phases import Ability
from tenure.runtime.replica.readiness import Readiness


def filled(resource, shape=None, **objects):
    cache = Cache(resource, shape=shape)
    entries = {key: Entry(key, 1, msgspec.json.encode(obj)) for key, obj in objects.items()}
    cache._informer = SimpleNamespace(entries=entries, behind_since=None, problem="")
    cache._undiscovered = None
    cache._synced.set()
    return cache


def behind(cache, since):
    cache._informer.behind_since, cache._informer.problem = since, f"no {cache._name}"


def controller(cache, workers=1):
    made = Controller(cache._name, cache, None, None, [], [], workers, 120)
    demanded = []
    made.inboxes[0] = SimpleNamespace(
        queue=Queue(made.pool), demand=demanded.append, demanded=demanded
    )
    return made


def assessor(controllers, caches):
    return Readiness(Settings("ns", "job", Timings(15, 10, 2), "me"), controllers, caches)


def test_each_outage_is_reported_once_after_a_renew_deadline(caplog):
    pods, events = filled("pods"), []
    judge = assessor([controller(pods)], [pods])
    for start in (100, 200):
        behind(pods, start)
        assert judge.assess(start + 9) is Ability.ALL
        for now in range(start + 10, start + 20):
            assert judge.assess(now) is Ability.NONE
            judge.announce(lambda *event: events.append(event))
        assert REGISTRY.get_sample_value("tenure_replica_able", {"name": "job"}) == 0
        behind(pods, None)
        assert (judge.assess(start + 20), judge.problem) == (Ability.ALL, "")
    assert events == [("ReplicaUnable", "me cannot run any controller: no pods")] * 2
    assert caplog.text.count("cannot run any controller") == 2


async def test_a_failed_shared_cache_pauses_only_the_controllers_that_read_it():
    pods, nodes, shared = filled("pods", a={}), filled("nodes"), filled("secrets")
    reading, other = controller(pods), controller(nodes)
    judge = assessor([reading, other], [pods, nodes, shared])
    behind(shared, 0)
    assert (judge.assess(10), reading.able) == (Ability.SOME, True)
    reader.set(reading.reads)
    with pytest.raises(tenure.TenureError, match="no secrets"):
        shared.get("x")
    assert (judge.assess(11), reading.able, other.able) == (Ability.SOME, False, True)

    reading.inboxes[0].queue.add("a")
    taking = asyncio.create_task(reading.inboxes[0].queue.take())
    await asyncio.sleep(0)
    assert not taking.done()
    behind(shared, None)
    assert judge.assess(12) is Ability.ALL
    assert (await taking, reading.inboxes[0].demanded) == ("a", ["a"])


async def test_overdue_reconciles_are_named_and_a_controller_with_no_other_is_stuck(caplog):
    stuck = controller(filled("pods"), workers=2)
    queue = stuck.inboxes[0].queue
    queue.sweep("ab")

    async def call_the_cloud():
        await queue.take()
        await asyncio.Event().wait()

    workers = [asyncio.create_task(call_the_cloud()) for _ in "ab"]
    await asyncio.sleep(0)
    for key, expected in (("a", False), ("b", True)):
        queue.jobs[key].since -= 120
        stuck.review()
        assert stuck.stuck is expected
    stuck.review()
    assert caplog.text.count("reconciling a has taken") == caplog.text.count("all 2 workers") == 1
    assert "waits at call_the_cloud (test_ability.py:" in caplog.text
    assert REGISTRY.get_sample_value("tenure_controller_stuck", {"controller": "pods"}) == 1
    queue.done("a")
    stuck.review()
    assert not stuck.stuck
    for worker in workers:
        worker.cancel()


async def test_a_key_stays_out_until_its_abandoned_thread_has_ended():
    queue, started, gate = (
        Queue(Pool(ControllerMetrics("test", 1), 8)),
        threading.Event(),
        threading.Event(),
    )
    queue.add("a")
    await queue.take()
    call = asyncio.create_task(asyncio.to_thread(lambda: (started.set(), gate.wait(60))))
    await eventually(started.is_set)
    call.cancel()
    await asyncio.wait([call])
    queue.done("a")
    queue.add("a")
    assert len(queue) == 0
    gate.set()
    assert await queue.take() == "a"


def test_an_object_that_does_not_fit_the_type_is_left_out_of_a_list(caplog):
    shape = msgspec.defstruct("Shape", [("size", int)])
    cache = filled("widgets", shape, bad={"size": "large"}, good={"size": 1})
    assert cache.list() == cache.list() == [shape(1)]
    assert caplog.text.count("leave out bad") == 1
    with pytest.raises(msgspec.ValidationError):
        cache.get("bad")


async def test_the_error_of_the_first_to_end_is_raised():
    async def fail():
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await first_of(fail(), asyncio.Future())
