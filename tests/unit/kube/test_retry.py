"""Which failures are waited out, and for how long, on virtual time."""

import asyncio
import random
import selectors
from itertools import cycle, repeat

import pytest

from tenure.kube.client import Client
from tenure.kube.config.settings import Config
from tenure.kube.errors import ApiError, KubeError, Unreachable
from tenure.kube.resources import PODS, Resource
from tenure.kube.retry import Retry
from tenure.kube.throttle import Throttle

STATUS = {"kind": "Status"}
QUOTA = ApiError(409, {"reason": "Conflict", "details": {"kind": "resourcequotas"}})
EXISTS = ApiError(409, {"reason": "AlreadyExists", "details": {"kind": "pods"}})
FORBIDDEN, BUSY, DOWN = (ApiError(status, STATUS) for status in (403, 429, 503))
LOST = Unreachable("no answer")


class Skipping(selectors.SelectSelector):
    """A selector that moves its own clock on, where another would wait."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class Script:
    """A client whose transport fails as told, and records when each request was sent."""

    def __init__(self, errors, ready_at=0):
        self.errors, self.sent, self._ready_at = iter(errors), [], ready_at
        self._time = Skipping()

    async def send(self, request, timeout):
        self.sent.append(self._time.now)
        if error := next(self.errors, None):
            raise error.with_traceback(None)
        return "done"

    async def probe(self, server):
        return self._time.now >= self._ready_at

    def run(self, job):
        """Return the result of `job(client)`, or its failure."""

        async def main():
            async with Client(Config("http://127.0.0.1:1")) as client:
                client._transport.send, client._transport.probe = self.send, self.probe
                try:
                    return await job(client)
                except KubeError as error:
                    return error

        loop = asyncio.SelectorEventLoop(self._time)
        loop.time = lambda: self._time.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(main())


def read(client):
    return client.request("GET", "/")


def test_a_quotas_conflict_is_not_the_objects():
    assert EXISTS.is_conflict(PODS) and not QUOTA.is_conflict(PODS)
    assert QUOTA.is_conflict(Resource("", "v1", "resourcequotas", "ResourceQuota"))
    assert not ApiError(409).is_conflict(PODS)


@pytest.mark.parametrize(
    ("policy", "error", "seconds"),
    [
        ("READING", FORBIDDEN, 1),
        ("READING", BUSY, 120),
        ("STARTING", FORBIDDEN, 5),
        ("STARTING", BUSY, 60),
        ("STARTING", DOWN, 60),
        ("STARTING", ApiError(503), 5),
        ("REFUSALS", FORBIDDEN, 10),
        ("REFUSALS", BUSY, 300),
        ("REFUSALS", QUOTA, 20),
        ("OUTAGES", LOST, 60),
        ("OUTAGES", ApiError(502), 60),
    ],
)
def test_a_failure_is_outlasted_if_it_passes_and_raised_if_it_lasts(policy, error, seconds):
    def job(client):
        return client.request("GET", "/", retry=getattr(Retry, policy))

    assert Script([error] * 3).run(job) == "done"
    script = Script(repeat(error))
    assert script.run(job) is error
    assert script.sent[-1] == pytest.approx(seconds, abs=min(2, seconds / 4))


@pytest.mark.parametrize(
    ("retry", "error", "tries"),
    [
        (None, BUSY, 1),
        (Retry.NEVER, FORBIDDEN, 1),
        (Retry.STARTING, ApiError(403), 1),
        (Retry.REFUSALS, LOST, 1),
        (Retry.REFUSALS, DOWN, 1),
        (Retry.OUTAGES, EXISTS, 1),
        (Retry.OUTAGES, ApiError(500, STATUS), 1),
        (Retry.OUTAGES, KubeError("no credentials"), 1),
        (Retry.OUTAGES, ApiError(401, STATUS), 2),
    ],
)
def test_a_write_is_repeated_only_as_its_policy_says(retry, error, tries):
    script = Script(repeat(error))
    assert script.run(lambda client: client.request("POST", "/", retry=retry)) is error
    assert len(script.sent) == tries


@pytest.mark.parametrize(("asked", "pause"), [(7, 7), (3600, 60)])
def test_retry_after_is_heeded_and_a_long_wait_is_logged_once(asked, pause, caplog):
    script = Script([ApiError(429, STATUS, asked)] * 2)
    assert script.run(read) == "done"
    assert script.sent == [0, pause, 2 * pause]
    assert caplog.text.count("too busy") == 1


@pytest.mark.parametrize(("ready_at", "seconds"), [(8, 8), (1000, 20)])
def test_a_403_is_doubted_while_the_server_is_starting(ready_at, seconds):
    script = Script(repeat(FORBIDDEN), ready_at)
    assert script.run(read) is FORBIDDEN
    assert seconds <= script.sent[-1] <= seconds + 0.5


@pytest.mark.parametrize(("later", "believed"), [(0, True), (31, False)])
def test_after_a_lasting_403_the_next_is_believed_for_a_while(later, believed):
    async def job(client):
        with pytest.raises(ApiError):
            await read(client)
        await asyncio.sleep(later)
        script.errors = iter([FORBIDDEN])
        return await read(client)

    script = Script(repeat(FORBIDDEN))
    assert script.run(job) == (FORBIDDEN if believed else "done")


@pytest.mark.parametrize("seed", range(5))
def test_no_mix_of_failures_keeps_a_throttled_read_past_the_one_deadline(seed):
    errors = [FORBIDDEN, BUSY, DOWN, LOST, QUOTA, ApiError(429, STATUS, 45)]
    random.Random(seed).shuffle(errors)
    script = Script(cycle(errors))
    assert script.run(lambda client: read(Throttle(client, None))) in errors
    assert 240 < script.sent[-1] <= 300


def test_a_throttle_keeps_its_rate_and_one_refusal_pauses_every_worker():
    async def job(client):
        api = Throttle(client, 2)
        return await asyncio.gather(*(read(api) for _ in range(3)))

    script = Script([ApiError(429, STATUS, 10)])
    assert script.run(job) == ["done"] * 3
    assert script.sent == [0, 10, 10.5, 11]
