"""What the shipped driver is given in place of an API client and its lock objects."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

from simulation.process import NO_ANSWER, Watch
from simulation.store import BODY, CONFLICT, ELSEWHERE
from tenure.election.campaign.driver import FIRST_CONTACT_TIMEOUT
from tenure.election.core.actions import Accept
from tenure.election.lock.locks import LockObject
from tenure.kube.errors import ApiError, Unreachable


def part_of(replica, path):
    if replica.objects == (ELSEWHERE,):
        return 0
    return replica.objects.index("lease" if "leases" in path else "configmap")


async def ask(replica, operation, timeout, part=None):
    """Send one request over the replica's faulty network, and wait for the first answer."""
    answer = replica.loop.create_future()

    def done(result):
        if answer.done():
            return
        if part is None or result is NO_ANSWER or result is CONFLICT:
            replica.loop.run(answer.set_result, result)
        else:
            replica.show(part, result, answer.set_result, result)

    replica.request(operation, timeout, done)
    result = await answer
    replica.note("is answered:", result)
    if result is NO_ANSWER:
        raise Unreachable(NO_ANSWER)
    if result is CONFLICT:
        raise ApiError(409, {"reason": "Conflict"})
    return result


class Lock(LockObject):
    """One lock object, kept as snapshots in the simulated store."""

    def __init__(self, client, *where):
        super().__init__(client, *where)
        self._replica = replica = client.replica
        self._part = self._locate()
        self._key = replica.objects[self._part]

    def _locate(self):
        return part_of(self._replica, self.resource.plural)

    async def read(self, timeout):
        replica, first = self._replica, timeout == FIRST_CONTACT_TIMEOUT
        if first:
            replica.contact_ends_at = replica.world.now + timeout / replica.rate
        try:
            return await ask(replica, partial(replica.store.get, self._key), timeout, self._part)
        finally:
            if first:
                replica.contact_ends_at = replica.world.now

    async def write(self, write, timeout):
        replica, base = self._replica, write.base
        kept = isinstance(write, Accept)
        content = (base.record, base.mark) if kept else (write.record, write.term)
        content += (write.handover, write.roster)
        swap = partial(replica.store.swap, replica.name, self._key, base, *content)
        return await ask(replica, swap, timeout, self._part)

    async def changes_until(self, version, timeout):
        replica = self._replica
        changes = await ask(replica, partial(replica.store.changes, self._key, version), timeout)
        if not self.client.may_watch or changes is None:
            raise ApiError(403, {"reason": "Forbidden"})
        return changes

    async def namesakes(self, timeout):
        def survey():
            found = {"simulated": store.get("lease"), ELSEWHERE: store.get(ELSEWHERE)}
            return {namespace: lock for namespace, lock in found.items() if lock.uid}

        store = self._replica.store
        return await ask(self._replica, survey, timeout)

    async def rehearse(self, snapshot, timeout):
        """A simulated replica has the right to write."""

    def decode(self, body):
        return body["snapshot"]


class Client:
    """The rest of the API as an election uses it: watches, events and news about servers."""

    config = SimpleNamespace(in_cluster=True)

    def __init__(self, replica, may_watch):
        self.replica, self.servers = replica, self
        # The events that were posted, and how often caches were told of a restore.
        self.events, self.relists = [], 0
        self.may_watch = may_watch
        self._streams = {}

    async def request(self, method, path, *, body, timeout):
        self.events.append(body)

    @asynccontextmanager
    async def watch(self, path, params):
        replica, world = self.replica, self.replica.world
        part = part_of(replica, path)
        await ask(replica, lambda: "watch", replica.timings.request_timeout)
        if not self.may_watch:
            raise ApiError(403, {"reason": "Forbidden"})
        stale = world.now < world.calm_at and replica.cluster.stale_watches
        stream = self._streams[part] = Stream()

        def deliver(old, new):
            replica.note("watches", new)
            event = ("MODIFIED", new) if new.uid else ("DELETED", old)
            replica.show(part, new, stream.put_nowait, event, deleted=not new.uid and old.uid)

        behind = world.random.randrange(8) if stale else 0
        watch = replica.watches[part] = Watch(
            replica, replica.objects[part], deliver, behind=behind
        )
        try:
            yield stream
        finally:
            watch.close()
            if replica.watches.get(part) is watch:
                del replica.watches[part], self._streams[part]

    def break_watch(self, part):
        if part in self._streams:
            self._streams[part].put_nowait(None)

    def reopen_watches(self):
        self.replica.silences.append(self.replica.world.now)
        for part in self._streams:
            self.break_watch(part)

    def went_back(self):
        self.relists += 1


class Stream(asyncio.Queue):
    """The events of one watch. None ends them."""

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not (event := await self.get()):
            raise StopAsyncIteration
        return event[0], {**BODY, "snapshot": event[1]}


class StateDirectory:
    """A state directory that all the replicas share."""

    def __init__(self, replica):
        self._replicas, self.poll_interval = replica.cluster.replicas, replica.timings.retry

    def knows(self, holder):
        return holder in self._replicas

    def proves_dead(self, holder):
        return self._replicas[holder].provably_dead

    def forget_the_dead(self):
        """Files are kept, which gives a stale proof more chances to do harm."""
