"""Caches that do not know, and stuck workers, on scripted watches."""

import asyncio

import msgspec
import pytest
from prometheus_client import REGISTRY

import tenure
from tenure.election import clock as system_clock
from tenure.kube.errors import Unreachable
from tenure.runtime.replica.phases import Ability

DOWN, SYNCED = ("failed", Unreachable("down")), ("synced", None)


async def idle(obj, ctx):
    pass


async def after(bench, change, plural, seconds=0):
    """Send a change, and return what the replica is able to do so many seconds later."""
    bench.watches.send(change, plural)
    await bench.clock.advance()
    ability = bench.readiness.assess(system_clock.now() + seconds)
    await bench.clock.advance()
    return ability


async def test_each_outage_is_reported_once_after_a_renew_deadline(bench, caplog):
    bench.manager.controller("configmaps")(idle)
    await bench.start()
    events, problem = [], "cannot run any controller: cannot follow configmaps: down"
    for _ in range(2):
        assert await after(bench, DOWN, "configmaps", 5) is Ability.ALL
        for _ in range(3):
            assert bench.readiness.assess(system_clock.now() + 10) is Ability.NONE
            bench.readiness.announce(lambda *event: events.append(event))
        assert REGISTRY.get_sample_value("tenure_replica_able", {"name": "job"}) == 0
        assert (await after(bench, SYNCED, "configmaps"), bench.readiness.problem) == (
            Ability.ALL,
            "",
        )
    assert events == [("ReplicaUnable", f"me {problem}")] * 2
    assert caplog.text.count(problem) == 2


async def test_a_cache_that_does_not_know_answers_nobody(bench):
    secrets = bench.manager.cache("secrets", indexes={"all": lambda _: ["x"]})
    reads = [secrets.keys, secrets.list, lambda: secrets.keys("all", "x"), lambda: secrets.get("a")]

    def refused(why):
        for read in reads:
            with pytest.raises(tenure.TenureError, match=why):
                read()

    refused("is not running")
    await bench.start()
    refused("has not been filled")
    await after(bench, SYNCED, "secrets")
    assert not any(read() for read in reads)
    await after(bench, DOWN, "secrets", 10)
    refused("cannot follow secrets")


async def test_a_failed_shared_cache_pauses_only_the_controllers_that_read_it(bench, clock):
    secrets, calls = bench.manager.cache("secrets"), []

    @bench.manager.controller("configmaps")
    async def reading(obj, ctx):
        calls.append(tenure.key_of(obj))
        secrets.get("x")

    bench.manager.controller("pods")(idle)
    for plural in ("pods", "secrets"):
        bench.watches.send(SYNCED, plural)
    await bench.start()
    assert await after(bench, DOWN, "secrets", 10) is Ability.SOME
    bench.watches.store("a")
    await clock.advance()
    assert bench.readiness.assess(system_clock.now() + 10) is Ability.SOME
    await clock.advance(3600)
    assert ([each.able for each in bench.controllers], calls) == ([False, True], ["a"])
    assert (await after(bench, SYNCED, "secrets"), calls) == (Ability.ALL, ["a", "a"])


async def test_overdue_reconciles_are_named_and_a_controller_with_no_other_is_stuck(bench, caplog):
    answered = asyncio.Event()

    @bench.manager.controller("configmaps", workers=2)
    async def call_the_cloud(obj, ctx):
        await answered.wait()

    await bench.start()
    (controller,) = bench.controllers
    for name, stuck in (("a", False), ("b", True)):
        bench.watches.store(name)
        await bench.clock.advance(120)
        controller.review()
        assert bool(controller.stuck) is stuck
    controller.review()
    assert caplog.text.count("reconciling a has taken") == caplog.text.count("all 2 workers") == 1
    assert "waits at call_the_cloud (test_readiness.py:" in caplog.text
    assert REGISTRY.get_sample_value("tenure_controller_stuck", {"controller": "configmaps"}) == 1
    answered.set()
    await bench.clock.advance()
    controller.review()
    assert not controller.stuck


async def test_an_object_that_does_not_fit_is_left_out_of_a_list_only_on_request(bench):
    shape = msgspec.defstruct("Shape", [("size", int)])
    cache = bench.manager.cache("configmaps", type=shape)
    bench.watches.store("bad", spec={"size": "large"})
    bench.watches.store("good", spec={"size": 1})
    await bench.start()
    with pytest.raises(msgspec.ValidationError, match=r"bad does not fit .*skip_unfit=True"):
        cache.list()
    with pytest.raises(msgspec.ValidationError):
        cache.get("bad")
    assert (cache.list(skip_unfit=True), cache.keys()) == ([shape(1)], ["bad", "good"])


async def test_a_key_function_that_raises_is_reported_once_for_each_change(bench):
    def by_owner(obj):
        raise SystemExit(3)

    def users_of(secret):
        return [secret["missing"]]

    failures = []
    bench.watches.expects = lambda failure: not failures.append(failure.what)
    cache = bench.manager.cache("configmaps", indexes={"owner": by_owner})
    bench.manager.controller(cache, watches={"secrets": users_of})(idle)
    bench.watches.send(SYNCED, "secrets")
    await bench.start()
    for plural in ("configmaps", "secrets"):
        for change in ("changed", "changed"):
            bench.watches.store("a", plural, change)
        await bench.clock.advance()
    indexed, watched = "by_owner failed on the ConfigMap a", "users_of failed on the Secret a"
    assert (failures, cache.keys()) == ([indexed] * 2 + [watched] * 2, ["a"])


async def test_versions_that_are_no_numbers_are_followed_in_the_order_of_the_watch(bench):
    seen = []

    @bench.manager.controller("configmaps")
    async def reconcile(obj, ctx):
        seen.append(obj["metadata"]["resourceVersion"])

    await bench.start()
    for version in ("f3a", "900", "100", "0c1"):
        bench.watches.store("a", resourceVersion=version)
        await bench.clock.advance(10)
    await after(bench, ("bookmark", "b7"), "configmaps")
    bench.watches.store("a", change="deleted", resourceVersion="0c1")
    await bench.clock.advance()
    assert (seen, bench.controllers[0].primary.entries) == (["f3a", "900", "100", "0c1"], {})
