"""When a key runs: examples, and a property over any order of events."""

from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.election.core.layout import bucket_of
from tenure.runtime.client.writes import Step
from tenure.runtime.controller.scheduler import BACKOFF, Outcome, Scheduler

OURS, ECHO, OTHER = Step("child", "1", "2"), Step("child", "2", "3"), Step("another", "4", "5")


def opened(keys=(), **options):
    (scheduler := Scheduler(**{"workers": 1} | options)).open(0, keys, 0)
    return scheduler


def run(scheduler, now=0, count=1000, outcome=Outcome(), during=lambda key: None):  # noqa: B008
    """Run what is due, and return the keys in their order."""
    keys = []
    while len(keys) < count and (taken := scheduler.take(now)):
        keys.append(key := taken[0])
        during(key)
        scheduler.finished(key, outcome, now)
        scheduler.released(key, now)
    return keys


def test_a_new_object_waits_neither_for_resyncs_nor_for_another_namespaces_flood():
    scheduler = opened([f"old/{n}" for n in range(500)], resync=600)
    assert len(run(scheduler)) == 500 and not run(scheduler, now=500)
    assert len(run(scheduler, now=600, count=1)) == 1
    for number in range(500):
        scheduler.observe(f"flood/{number}", OTHER, 600, itself=True)
    scheduler.observe("old/new", OTHER, 600, itself=True)
    assert "old/new" in run(scheduler, now=600, count=4)


def test_busy_objects_do_not_starve_a_sweep():
    scheduler = opened("abcd")
    scheduler.force("busy", 0)
    assert set(run(scheduler, count=25, during=lambda _: scheduler.force("busy", 0))) > set("abcd")


def test_a_failures_own_writes_and_their_echoes_do_not_end_its_backoff():
    scheduler, failure = opened("a"), Outcome(failed=True, own=frozenset([OURS]))

    def write(key):
        scheduler.observe(key, OURS, 0, itself=False)

    assert run(scheduler, outcome=failure, during=write) == ["a"]
    scheduler.observe("a", ECHO, 0, itself=False)
    assert run(scheduler) == []
    scheduler.observe("a", OTHER, 0, itself=False)
    assert run(scheduler) == ["a"]


def test_backoff_doubles_with_jitter_up_to_five_minutes():
    assert 0.3 <= BACKOFF.after(3) <= 0.4 and 225 <= BACKOFF.after(10**6) <= 300
    assert len({BACKOFF.after(3) for _ in range(20)}) > 1


KEYS = ["x/a", "x/b", "y/c", "d"]
OUTCOMES = [Outcome(), Outcome(after=2), Outcome(failed=True), Outcome(pause=3)]
OUTCOMES += [Outcome(failed=True, retry_after=5), Outcome(failed=True, permanent=True)]
EVENTS = ["observe", "force", "take", "take", "finish", "release", "hold", "close", "open", "wait"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(*map(st.sampled_from, (EVENTS, KEYS, OUTCOMES))), min_size=20))
def test_no_key_runs_twice_at_once_or_too_soon_and_no_change_is_lost(events):
    scheduler, now = Scheduler(workers=2, shards=2), 0
    running, out, owed, not_before, buckets = set(), set(), set(), {}, {}

    def take():
        if taken := scheduler.take(now):
            key, bucket, _ = taken
            assert key not in out and len(running) < 2 and buckets[bucket] == "open"
            assert now >= not_before.get(key, -inf)
            running.add(key), out.add(key), owed.discard(key)
        return taken

    def finish(key, outcome):
        scheduler.finished(key, outcome, now)
        running.remove(key)
        not_before[key] = now + max(outcome.retry_after, outcome.pause)
        if (outcome.after < inf or outcome.retry_after) and bucket_of(key, 2) in buckets:
            owed.add(key)

    for event, key, outcome in events:
        bucket = bucket_of(key, 2)
        mine = {each for each in KEYS if bucket_of(each, 2) == bucket}
        if event in ("observe", "force"):
            scheduler.force(key, now) if event == "force" else scheduler.observe(
                key, OTHER, now, itself=True
            )
            owed |= {key} if bucket in buckets else set()
        elif event == "take":
            take()
        elif event == "finish" and key in running:
            finish(key, outcome)
        elif event == "release" and key in out - running:
            scheduler.released(key, now), out.remove(key)
        elif event == "hold" and bucket in buckets:
            buckets[bucket] = "held" if buckets[bucket] == "open" else "open"
            scheduler.hold(bucket, buckets[bucket] == "held", now)
        elif event == "close":
            scheduler.close(bucket, now), buckets.pop(bucket, None)
            owed -= mine
        elif event == "open" and bucket not in buckets and not mine & out:
            scheduler.open(bucket, KEYS, now)
            buckets[bucket], owed = "open", owed | mine
            not_before = {k: at for k, at in not_before.items() if k not in mine}
        now += event == "wait"

    for bucket in buckets:
        scheduler.hold(bucket, False, now)
        buckets[bucket] = "open"
    for _ in range(12):
        for key in list(running):
            finish(key, Outcome())
        while out:
            scheduler.released(out.pop(), now)
        now += 300
        take()
    assert (owed, scheduler.depth, list(scheduler.pending())) == (set(), 0, [])
