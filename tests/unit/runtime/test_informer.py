"""What an informer makes of a scripted stream of changes."""

from tenure.kube.errors import Unreachable
from tenure.kube.listwatch import Selection
from tenure.kube.resources import CONFIGMAPS
from tenure.runtime.informer import Informer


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

    await informer._follow(stream())
    return informer.entries["a"].version


async def test_a_list_does_not_undo_our_own_write_that_overtook_it():
    informer = Informer(None, Selection(CONFIGMAPS))
    start, *rest = listing(5)
    assert await play(informer, *listing(4), start, lambda: informer.wrote(at(6)), *rest) == 6


async def test_a_later_list_goes_back_in_time_with_a_restored_etcd():
    assert await play(Informer(None, Selection(CONFIGMAPS)), *listing(800), *listing(200)) == 200


async def test_a_second_identical_outage_is_logged_too(caplog):
    informer, failed = Informer(None, Selection(CONFIGMAPS)), ("failed", Unreachable("down"))
    outage = [failed, ("synced", None), lambda: informer._watching(True)]
    await play(informer, *listing(1), *outage, failed, failed)
    assert caplog.messages == ["cannot follow configmaps: down"] * 2
    assert informer.behind_since and not informer.synced.is_set()
