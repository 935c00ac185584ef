"""Schedules: a slot never runs twice, and a failover skips none."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from support.fleet import LONG
from support.things import config, declare, thing
from support.waiting import until

import tenure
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


def pages(trial):
    found = trial.list("configmaps", labels="tenure.dev/schedule")
    return [each for each in found if each["metadata"]["name"].rpartition(".")[2].isdecimal()]


def copy_of(record):
    return config(record["metadata"]["name"], record["metadata"]["labels"], **record["data"])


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
        held = [json.loads(page["data"]["records"]).get("claims", {}) for page in pages(trial)]
        return sorted(key.partition("/")[2] for claims in held for key in claims)

    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        for name, hour in (("a", 1), ("b", 2), ("off", 0), ("bad", 99)):
            trial.apply(thing(name, hour))
        trial.settle()
        trial.fire(backup)
        trial.settle()
        assert sorted(ran) == [("a", 1), ("b", 2)]
        assert records() == ["a", "b", "bad", "off"]
        assert "is not a schedule" in trial.events[0]["message"]
        trial.delete(thing("a"))
        trial.restart()
        trial.settle()
        assert len(ran) == 2 and records() == ["b", "bad", "off"]


def test_a_pause_or_a_typo_leaves_no_slots_behind_even_across_a_failover(tenure_sandbox):
    (manager, things), ran = declare(), {}
    times = {1: "* * * * * *", 2: None, 3: "* * * * * x"}

    @manager.schedule(lambda obj: times[obj.spec.size], each=things)
    def tick(obj, ctx):
        ran.setdefault(obj.metadata.name, []).append(ctx.slot.timestamp())

    with Trial(manager, tenure_sandbox) as trial:
        for name in ("paused", "misspelt"):
            trial.apply(thing(name))
        until(lambda: len(ran) == 2)
        trial.apply(thing("paused", 2))
        trial.apply(thing("misspelt", 3))
        trial.settle()
        ran.clear()
        resumed = datetime.now().timestamp() + 1.1
        trial.restart()
        until(lambda: datetime.now().timestamp() > resumed)
        for name in ("paused", "misspelt"):
            trial.apply(thing(name))
        until(lambda: len(ran) == 2)
    assert min(slots[0] for slots in ran.values()) > resumed


def test_records_that_are_deleted_or_put_back_repeat_no_slot(tenure_sandbox):
    (manager, things), ran = declare(), {"own": [], "each": []}
    manager.schedule("* * * * * *", name="own")(lambda ctx: ran["own"].append(ctx.slot))
    manager.schedule("* * * * * *", name="each", each=things)(
        lambda obj, ctx: ran["each"].append(ctx.slot)
    )

    def go_on():
        counts = {name: len(slots) for name, slots in ran.items()}
        until(lambda: all(len(ran[name]) > count for name, count in counts.items()))

    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(thing())
        go_on()
        backup = list(map(copy_of, trial.list("configmaps", labels="tenure.dev/schedule")))
        go_on()
        for harm in (trial.apply, trial.delete):
            for record in backup:
                harm(record)
            go_on()
        for slots in ran.values():
            assert {(later - earlier).seconds for earlier, later in pairwise(slots)} == {1}
        for harms in ([trial.apply], [trial.delete, trial.apply], [trial.delete]):
            for harm in harms:
                for record in backup:
                    harm(record)
            trial.restart()
            go_on()
    for slots in ran.values():
        assert slots == sorted(set(slots))


def test_a_restore_into_a_new_cluster_runs_the_slot_of_the_outage(tenure_sandbox):
    (manager, things), ran = declare(), []
    manager.schedule("@yearly", name="backup", each=things)(lambda obj, ctx: ran.append(ctx.slot))

    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(thing())
        trial.settle()
        (page,) = map(copy_of, pages(trial))
        trial.delete(thing())
        trial.delete(page)
        records = json.loads(page["data"]["records"])
        records["claims"][f"{trial.namespace}/a"]["slot"] = "2020-01-01T00:00:00Z"
        page["data"] |= {"records": json.dumps(records), "cluster": "another"}
        trial.apply(page)
        trial.restart()
        trial.settle()
        trial.apply(thing())
        trial.settle()
    assert ran == [datetime(datetime.now(UTC).year, 1, 1, tzinfo=UTC)]


@pytest.mark.parametrize("may_list", [True, False])
def test_records_of_version_1_are_carried_over_and_closed_to_their_release(
    tenure_sandbox, may_list
):
    (manager, things), ran, armed = declare(), [], []
    new_year = datetime(datetime.now(UTC).year, 1, 1, tzinfo=UTC)

    @manager.schedule(lambda obj: "@yearly" if armed else None, each=things)
    def backup(obj, ctx):
        ran.append((obj.metadata.name, ctx.slot))

    def record(name, slot, state, key="", times=""):
        labels = {"app.kubernetes.io/name": "things", "tenure.dev/schedule": "backup"}
        data = {"slot": slot.isoformat(), "state": state, "object": key, "times": times}
        return config(name, labels, nonce="", version="1", **data)

    if may_list:
        manager.needs("configmaps", "list", "delete")
    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        slots = {"behind": new_year - timedelta(days=1), "done": new_year}
        uids = {name: trial.apply(thing(name))["metadata"]["uid"] for name in slots}
        trial.settle()
        for each in trial.list("configmaps", labels="tenure.dev/schedule"):
            trial.delete(each)
        trial.apply(record("things.backup", new_year - timedelta(days=9), "declared"))
        for name, slot in (slots | {"gone": new_year}).items():
            key, stored_as = f"{trial.namespace}/{name}", f"things.backup.{uids.get(name, 'uid')}"
            trial.apply(record(stored_as, slot, "finished", key, "0 0 1 1 * UTC"))
        armed.append(True)
        trial.restart()
        trial.settle()
        assert ran == [("behind", new_year)] * may_list
        old = trial.list("configmaps", labels="tenure.dev/schedule,!tenure.dev/schedule-format")
        assert len(old) == (0 if may_list else 3)
        assert trial.get("configmaps", "things.backup")["data"]["slot"] == "see records"


def test_a_schedule_of_configmaps_leaves_out_its_records(tenure_sandbox):
    manager, ran = tenure.Manager("maps"), []

    @manager.schedule("@yearly", each="configmaps")
    def check(obj, ctx):
        ran.append(obj["metadata"]["name"])

    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(config("mine"))
        trial.settle()
        trial.fire(check)
        trial.settle()
        assert "mine" in ran and set(ran) <= {"mine", "kube-root-ca.crt"}
        assert len(pages(trial)) <= 2


async def test_with_retry_a_slot_runs_until_it_has_finished(tenure_sandbox):
    (manager, _), slots, started, done = declare(), [], asyncio.Event(), asyncio.Event()

    @manager.schedule("0 3 * * *", retry=True)
    async def backup(ctx):
        slots.append(ctx.slot)
        if len(slots) == 1:
            started.set()
            await asyncio.Future()
        if len(slots) == 2:
            # The next try begins only once this has been ended.
            await asyncio.create_subprocess_exec("sleep", "600")
            raise ValueError("the disk is full")
        done.set()

    async with Trial(manager, tenure_sandbox, restricted=True) as trial:
        await trial.fire(backup)
        await started.wait()
        await trial.restart()
        await done.wait()
        with pytest.raises(AssertionError, match="the disk is full"):
            await trial.settle()
        await trial.settle()
        await trial.restart()
        await trial.settle()
    assert slots == [slots[0]] * 3


def test_hung_slots_are_logged_and_show_in_the_probe(tenure_sandbox, caplog):
    (manager, things), freed = declare(), []

    async def hang(*_):
        while not freed:
            await asyncio.sleep(0.05)

    manager.schedule("* * * * * *", name="own", stuck_after=0.1)(hang)
    manager.schedule("* * * * * *", name="each", stuck_after=0.1, each=things, workers=1)(hang)
    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        until(lambda: all(f"{name}: " in manager.replica.problem() for name in ("own", "each")))
        assert sum("hang (test_schedules.py" in line for line in caplog.messages) == 2
        freed.append(True)
        until(lambda: not manager.replica.problem())
