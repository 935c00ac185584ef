"""How elections share watches, over a scripted client and on simulated time."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import Mock, call

import pytest
from simulation.scene import TIMINGS, Scene

from tenure.election.campaign.watching import WATCHES_OF_A_WIDTH, Watches, WatchTarget
from tenure.kube.errors import ApiError
from tenure.kube.resources import LEASES


class Server:
    """Grants each watch, unless `refusals` has an error for its namespace and name."""

    def __init__(self):
        self.scene = Scene()
        self.loop, clock = self.scene.bare_loop()
        self.watches = Watches(self, clock)
        self.open, self.refusals, self.attempts = {}, {}, 0

    @asynccontextmanager
    async def watch(self, path, params):
        namespace = path.split("/")[-2] if "namespaces" in path else ""
        key = namespace, params.get("fieldSelector", "").partition("=")[2]
        self.attempts += 1
        if key in self.refusals:
            raise self.refusals[key]
        queue = self.open[key] = asyncio.Queue()

        async def events():
            while True:
                yield await queue.get()

        try:
            yield events()
        finally:
            del self.open[key]

    def join(self, name):
        self.loop.run(self.watches.join, watcher := Mock(), target(name), TIMINGS)
        return watcher

    def crowd(self):
        return [self.join(f"own{n}") for n in range(WATCHES_OF_A_WIDTH)]


def target(name):
    return WatchTarget(LEASES, "ns", name)


@pytest.fixture
def server():
    yield (server := Server())
    server.loop.close()


def test_further_locks_share_a_watch_and_get_only_their_own_events(server):
    server.crowd()
    first, second = server.join("x"), server.join("y")
    assert len(server.open) == WATCHES_OF_A_WIDTH + 1
    body = {"metadata": {"namespace": "ns", "name": "x"}}
    server.loop.run(server.open["ns", ""].put_nowait, ("ADDED", body))
    assert first.mock_calls == [call.watch_changed(watching=True), call.watch_event("ADDED", body)]
    assert second.mock_calls == [call.watch_changed(watching=True, late=True)]


def test_a_watch_closes_when_its_last_watcher_leaves(server):
    for watcher in (server.join("x"), server.join("x")):
        assert list(server.open) == [("ns", "x")]
        server.loop.run(server.watches.leave, watcher, target("x"))
    assert server.open == {}


def test_forbidden_wide_watches_give_way_to_a_watch_by_name(server):
    server.refusals = dict.fromkeys([("ns", ""), ("", "")], ApiError(403))
    server.crowd()
    assert server.join("x").mock_calls[-1] == call.watch_changed(watching=True)
    assert ("ns", "x") in server.open


@pytest.mark.parametrize(
    ("error", "soonest", "latest"),
    [(ApiError(500), 1, 2), (ApiError(429, None, 7), 7, 7), (ApiError(403), 60, 60)],
)
def test_a_refused_watch_is_tried_again_after_a_pause(server, error, soonest, latest):
    server.refusals["ns", "x"] = error
    watcher = server.join("x")
    server.refusals.clear()
    server.scene.wait(soonest - 0.01)
    assert server.attempts == 1
    server.scene.wait(latest - soonest + 0.02)
    assert watcher.mock_calls[-1] == call.watch_changed(watching=True)
    assert watcher.watch_forbidden.called == (error.status == 403)


def test_a_restart_tells_the_watcher_of_the_gap(server):
    watcher = server.join("x")
    server.loop.run(server.watches.restart, watcher)
    assert watcher.mock_calls == [call.watch_changed(watching=on) for on in (True, False, True)]


def test_a_bug_in_a_watch_reaches_its_watchers(server):
    bug = server.refusals["ns", "x"] = ValueError()
    assert server.join("x").mock_calls == [call.watch_crashed(bug)]
