"""What an informer makes of a scripted stream of changes."""

from types import SimpleNamespace

import pytest

from tenure.concurrency import TURNS
from tenure.kube.errors import Unreachable
from tenure.kube.listwatch import Selection
from tenure.kube.resources import CONFIGMAPS
from tenure.runtime.cache.informer import ECHO_LIMIT, Informer


def at(version):
    return {"metadata": {"name": "a", "uid": "u", "resourceVersion": str(version)}}


def listing(version):
    return [("listing", None), ("listed", at(version)), ("synced", None)]


async def play(informer, *steps):
    async def stream():
        for step in steps:
            if callable(step):
                step()
            else:
                yield step

    await informer.follow(stream())
    return informer.entries["a"].version


async def test_a_list_does_not_undo_our_own_write_that_overtook_it():
    informer = Informer(None, Selection(CONFIGMAPS))
    start, *rest = listing(5)
    assert await play(informer, *listing(4), start, lambda: informer.wrote(at(6)), *rest) == 6


async def test_a_later_list_goes_back_in_time_with_a_restored_etcd():
    assert await play(Informer(None, Selection(CONFIGMAPS)), *listing(800), *listing(200)) == 200


async def test_a_second_identical_outage_is_logged_too(caplog):
    informer, failed = Informer(None, Selection(CONFIGMAPS)), ("failed", Unreachable("down"))
    outage = [failed, ("synced", None), lambda: informer.watching(True)]
    await play(informer, *listing(1), *outage, failed, failed)
    assert caplog.messages == ["cannot follow configmaps: down"] * 2
    assert informer.behind_since and not informer.synced.is_set()


async def test_listeners_hear_each_change_once_and_deletions_that_a_list_reveals():
    informer, heard = Informer(None, Selection(CONFIGMAPS)), []
    informer.listen(lambda key, old, new: heard.append((key, bool(old), bool(new))))
    other = {"metadata": at(2)["metadata"] | {"name": "b"}}
    changes = [("changed", other), ("changed", at(4)), ("changed", at(4)), ("changed", at(3))]
    assert await play(informer, *listing(1), *changes, *listing(4)) == 4
    assert heard == [("a", False, True), ("b", False, True), ("a", True, True), ("b", True, False)]


async def test_an_outage_dates_from_its_first_failure_and_only_a_new_list_ends_it(clock):
    informer, failed = Informer(None, Selection(CONFIGMAPS), clock), ("failed", Unreachable("down"))
    await play(informer, *listing(1), failed)
    began = clock()
    await clock.advance(5)
    await play(informer, failed, failed, ("synced", None))
    assert (informer.behind_since, informer.synced.is_set()) == (began, False)
    await play(informer, *listing(2))
    assert (informer.behind_since, informer.synced.is_set()) == (None, True)


@pytest.mark.parametrize(("delivered", "reopenings"), [([], 1), ([("changed", at(2))], 0)])
async def test_a_watch_that_misses_our_own_write_is_reopened(clock, delivered, reopenings):
    reopened = []
    servers = SimpleNamespace(reopen_watches=lambda: reopened.append(clock()))
    informer = Informer(SimpleNamespace(servers=servers), Selection(CONFIGMAPS), clock)
    await play(informer, *listing(1), lambda: informer.wrote(at(2)), *delivered)
    # One turn of the loop, however long, is no evidence against the watch.
    await clock.advance(10 * ECHO_LIMIT)
    assert not reopened
    for _ in range(TURNS):
        await clock.advance(ECHO_LIMIT / TURNS)
    assert len(reopened) == reopenings


@pytest.fixture
def informer():
    client = SimpleNamespace(servers=SimpleNamespace(reopen_watches=None))
    return Informer(client, Selection(CONFIGMAPS))


async def test_a_late_answer_does_not_bring_back_what_the_watch_has_deleted(informer):
    seen = []
    steps = [("listing", None), ("synced", "4"), ("changed", at(5)), ("deleted", at(6))]
    late = [lambda: informer.wrote(at(5)), lambda: seen.extend(informer.entries)]
    await play(informer, *steps, *late, ("changed", at(7)))
    assert seen == []


async def test_a_trailing_watch_undoes_neither_our_deletion_nor_our_namesake(informer):
    seen, namesake = [], {"metadata": at(8)["metadata"] | {"uid": "new"}}
    ours = [lambda: informer.deleted("a", "u"), ("changed", at(6))]
    ours += [lambda: seen.extend(informer.entries), lambda: informer.wrote(namesake)]
    assert await play(informer, *listing(5), *ours, ("deleted", at(7))) == 8
    assert seen == []


@pytest.mark.parametrize(("listed_at", "kept"), [("4", ["a"]), ("6", [])])
async def test_a_list_drops_our_creation_only_if_it_was_made_later(informer, listed_at, kept):
    seen = []
    steps = [("listing", None), lambda: informer.wrote(at(5)), ("synced", listed_at)]
    await play(informer, *steps, lambda: seen.extend(informer.entries), ("changed", at(7)))
    assert seen == kept
