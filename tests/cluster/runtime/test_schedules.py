"""Schedules: a slot never runs twice, and a failover skips none."""

import asyncio
import sys
from datetime import datetime
from itertools import pairwise

import pytest
from support.fleet import LONG
from support.things import declare, thing
from support.waiting import until

from tenure.testing import Trial

TICKER = """
import sys, tenure
manager = tenure.Manager("job")

@manager.schedule("* * * * * *")
def tick(ctx):
    with open(sys.argv[1], "a") as journal:
        print(ctx.slot.isoformat(), file=journal)

manager.main(sys.argv[2:])
"""


def test_slots_follow_one_another_through_a_handover_and_a_gap(fleet, tmp_path):
    (journal := tmp_path / "slots").touch()

    def start():
        flags = ["--lock", fleet.lock, "--kubeconfig", fleet.sandbox.kubeconfig, *LONG]
        return fleet.launch([sys.executable, "-c", TICKER, journal, *flags])

    def slots():
        return [datetime.fromisoformat(line).timestamp() for line in journal.read_text().split()]

    replicas = [start(), start()]
    until(slots)
    for replica in sorted(replicas, key=lambda each: "successfully acquired" not in each.log):
        count = len(slots())
        until(lambda count=count: len(slots()) > count)
        assert replica.stop() == 0
    missed = slots()[-1] + 2
    until(lambda: datetime.now().timestamp() > missed)
    start()
    until(lambda: slots()[-1] > missed)
    assert {later - earlier for earlier, later in pairwise(slots())} == {1}


async def test_a_slot_that_fails_or_is_cut_short_is_reported_and_not_run_again(tenure_sandbox):
    (manager, _), slots, started = declare(), [], asyncio.Event()

    @manager.schedule("0 3 * * *", timezone="Asia/Tokyo")
    async def backup(ctx):
        slots.append(ctx.slot)
        if len(slots) == 1:
            started.set()
            await asyncio.Future()
        raise ValueError("the disk is full")

    async with Trial(manager, tenure_sandbox, restricted=True) as trial:
        await trial.fire(backup)
        await started.wait()
        await trial.restart()
        await trial.settle()
        await trial.fire(backup)
        with pytest.raises(AssertionError, match="the disk is full"):
            await trial.settle()
        await trial.restart()
        await trial.settle()
        assert "ScheduleInterrupted" in [event["reason"] for event in trial.events]
    assert [slot.hour for slot in slots] == [3, 3] and (slots[1] - slots[0]).days == 1


def test_each_object_has_its_own_slots_until_it_is_gone(tenure_sandbox):
    (manager, things), ran = declare(), []

    @manager.schedule(lambda obj: obj.spec.size and f"0 {obj.spec.size} * * *", each=things)
    def backup(obj, ctx):
        ran.append((obj.metadata.name, ctx.slot.hour))

    def records():
        return len(trial.list("configmaps", labels="tenure.dev/schedule"))

    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        for name, hour in (("a", 1), ("b", 2), ("off", 0), ("bad", 99)):
            trial.apply(thing(name, hour))
        trial.settle()
        trial.fire(backup)
        trial.settle()
        assert sorted(ran) == [("a", 1), ("b", 2)] and records() == 3
        assert "is not a schedule" in trial.events[0]["message"]
        trial.delete(thing("a"))
        trial.restart()
        trial.settle()
        assert len(ran) == records() == 2


@pytest.mark.parametrize("before", [None, "@yearly"])
def test_new_times_have_no_slots_from_before_they_were_set(tenure_sandbox, before):
    (manager, things), ran = declare(), []

    @manager.schedule(lambda obj: "* * * * * *" if obj.spec.size == 2 else before, each=things)
    def tick(obj, ctx):
        ran.append(ctx.slot.timestamp())

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
        set_at = datetime.now().timestamp() + 1.1
        until(lambda: datetime.now().timestamp() > set_at)
        trial.apply(thing(size=2))
        assert until(lambda: ran)[0] > set_at
