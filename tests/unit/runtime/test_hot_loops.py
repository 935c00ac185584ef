"""Telling a hot loop from an object that is merely busy."""

from tenure.kube.resources import CONFIGMAPS
from tenure.runtime.client.writes import Step, Write
from tenure.runtime.controller.hot_loops import STREAK, HotLoops


def config(**data):
    return {"kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}


def rounds(count, *, period=0.01, field="at", changed=True):
    """Reconciles that each write `data.at`, and are each followed by a change of `field`."""
    loops, now = HotLoops(), 0
    for number in range(count):
        loops.started("a", now)
        step = Step("u", "1", "2") if changed else None
        write = Write(CONFIGMAPS, "a", "PATCH", "/a", {"data": {"at": number}}, step)
        pause, cause = loops.finished("a", [write], now)
        loops.ended_by("a", config(**{field: number}), config(**{field: number + 1}))
        now += period + pause
        yield pause, cause


def test_a_loop_is_slowed_more_and_more_and_named_once():
    pauses, causes = zip(*rounds(60), strict=True)
    assert not any(pauses[: STREAK - 1]) and pauses[STREAK - 1] == 0.1 and pauses[-1] == 30
    assert list(filter(None, causes)) == ["data.at of the ConfigMap a keeps changing"]


def test_slow_rounds_others_changes_and_idle_writes_are_no_loop():
    for options in ({"period": 2}, {"field": "theirs"}, {"changed": False}):
        assert set(rounds(60, **options)) == {(0, "")}
