"""Replicas with and without shards, on the shipped campaigns, and the referee between them."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

from simulation import network
from simulation.aide import Aide
from simulation.loop import Loop
from simulation.process import Process, Watch
from simulation.store import Store
from simulation.work import Work
from tenure.election.campaign.driver import Campaign
from tenure.election.campaign.sharded import BucketCampaign, Membership
from tenure.election.campaign.shared_client import SharedClient
from tenure.election.clock import Clock
from tenure.election.core.layout import bucket_name, bucket_of
from tenure.election.settings import Settings
from tenure.kube.errors import Unreachable

GATE = "simulated"
KEYS = [f"default/object-{number}" for number in range(24)]


class Fleet:
    """The store, every replica that was ever started, and who works on each key."""

    def __init__(self, world, most_shards):
        self.world, self.referee, self.members = world, self, []
        self.leases = [GATE, *(bucket_name(GATE, index) for index in range(most_shards))]
        self.store = Store(world, self.leases)
        self.at_work, self.tokens, self.terms = {}, {}, 0
        self.aides = {}

    def start(self, identity, *args, **options):
        self.members.append(Member(self, f"{identity}_{len(self.members)}", *args, **options))
        return self.members[-1]

    def living(self):
        return [member for member in self.members if member.alive]

    def close(self):
        for member in self.members:
            member.alive = False
            member.loop.close()

    def began(self, seat, token):
        seat.note("BEGINS WORK on bucket", seat.index, "of", seat.shards, "with token", token)
        self.terms += 1
        for key in seat.keys:
            if other := self.at_work.get(key):
                self.world.fail("overlap", f"{seat.name} began on {key}, which {other.name} has")
            # After a restore, a replica answers only for the tokens that it has seen renewed.
            last = (seat.member.seen_tokens if self.store.restores else self.tokens).get(key, 0)
            if token <= last:
                self.world.fail("token", f"{seat.name} got {token} for {key} after {last}")
            self.at_work[key], self.tokens[key] = seat, token
            seat.member.seen_tokens[key] = token

    def stopped(self, seat):
        seat.note("STOPS WORK on bucket", seat.index)
        self.at_work = {key: each for key, each in self.at_work.items() if each is not seat}

    def renewed(self, sent_at):
        """Recovery is judged by `disorder` alone."""

    def disorder(self):
        """What keeps the fleet from doing all of its work, evenly."""
        working = {key: s for key, s in self.at_work.items() if s.alive and not s.work.stopping}
        if idle := [key for key in KEYS if key not in working]:
            return f"nobody works on {idle[0]}"
        shards = working[KEYS[0]].shards
        peers = [each for each in self.living() if each.shards == shards and not each.leaving]
        shares = [sum(seat.working for seat in each.seats) for each in peers]
        return f"the shares are {shares}" if max(shares) - min(shares) > 1 else ""


class Seat:
    """One election of a member, as the campaign and the simulated work see it."""

    def __init__(self, member, index):
        self.member, self.index, self.work = member, index, None
        self.keys = [key for key in KEYS if bucket_of(key, member.shards) == index]

    def __getattr__(self, name):
        return getattr(self.member, name)

    @property
    def working(self):
        return bool(self.work and self.work.running)

    def begin(self, token, deadline):
        self.work = Work(self, token, deadline)

    def extend(self, deadline):
        self.work.extend(deadline)

    def drain(self, successor):
        busy = self.shards > 1 and self.world.now < self.world.calm_at and self.world.chance(0.3)
        if busy and not self.work.stopping:
            self.later(self.world.random.random(), self._decline, self.work)
        else:
            self.work.drain()

    def _decline(self, work):
        if work is self.work and not work.stopping:
            self.loop.run(self.campaign.decline)

    def end(self, reason):
        if self.alive:
            self.note("ends its term on bucket", self.index, "because", reason)
            self.work.end()

    def work_stopped(self):
        self.loop.run(self.campaign.work_stopped)


class Member(Process):
    """A manager's process, with one election or with a gate and its buckets."""

    is_go = False
    gate_barred_until = 0

    def __init__(self, fleet, name, shards, timings, rate=1.0, *, stubborn=True, liaison=None):
        super().__init__(fleet, name, "leases", timings, rate)
        self.note("has", shards, "shards")
        self.shards, self.stubborn, self.leaving = shards, stubborn, False
        self.objects = fleet.leases[: shards + 1 if shards > 1 else 1]
        self.seen_tokens, self.watches, self.loop = {}, [], Loop(self)
        self.client = Client(self, may_watch=True)
        shared = SharedClient(self.client, Clock(self.clock, self.wall))
        shared.lock_object = Lock
        settings = Settings(GATE, GATE, timings, name, shards=shards)
        self.seats = [Seat(self, index) for index in range(shards)]
        self.aide = liaison and Aide(self, settings, **liaison)
        self.loop.run(self._join, shared, settings, self.aide and self.aide.link)

    @property
    def works(self):
        return [seat.work for seat in self.seats if seat.work]

    def _join(self, shared, settings, link):
        if self.shards == 1:
            campaigns = [Campaign(shared, settings, self.seats[0], link=link)]
            self.electors = [campaigns[0].elector]
        else:
            whole = Membership(shared, settings, link)
            campaigns = [BucketCampaign(whole, seat.index, seat, None) for seat in self.seats]
            self.electors = [whole.gate, *whole.gate.buckets]
        for seat, campaign in zip(self.seats, campaigns, strict=True):
            seat.campaign = campaign
        self.loop.create_task(self._live(campaigns))

    async def _live(self, campaigns):
        try:
            await asyncio.gather(*(each.run() for each in campaigns))
        except Exception as error:
            self.world.raise_next(error)
        self.exit("exits")

    def show(self, part, snapshot, deliver, message):
        self.loop.run(deliver, message)

    def set_eligible(self, eligible):
        for seat in self.seats:
            if seat.working and not eligible:
                seat.work.drain()
            self.loop.run(seat.campaign.set_eligible, eligible)

    def terminate(self):
        self.leaving = True
        for seat in self.seats:
            if seat.working:
                seat.work.drain()
            self.loop.run(seat.campaign.stop)

    def crash(self):
        for work in self.works:
            work.lose_its_process()
        self.exit("crashes")
        self.loop.close()

    def has_seen_past(self, snapshot):
        """Whether it could notice a restore to `snapshot` in each Lease that has changed since."""
        _, history = snapshot
        for elector, name in zip(self.electors, self.objects, strict=True):
            seen, later = elector.views[0].snapshot, self.store.history[name][len(history[name]) :]
            if later and not (seen in later and seen.mark and seen.mark != history[name][-1].mark):
                return False
        return True


class Lock(network.Lock):
    """One of a member's Leases."""

    def _locate(self):
        return self._replica.objects.index(self.name)

    async def read(self, timeout):
        self._check_the_way()
        return await super().read(timeout)

    async def write(self, write, timeout):
        self._check_the_way()
        return await super().write(write, timeout)

    def _check_the_way(self):
        if self.name == GATE and self._replica.world.now < self._replica.gate_barred_until:
            raise Unreachable("the gate alone is out of reach")


class Client(network.Client):
    """Its one watch covers all of the member's Leases."""

    _stream = None

    @asynccontextmanager
    async def watch(self, path, params):
        member = self.replica
        await network.ask(member, lambda: "watch", member.timings.request_timeout)
        stream = self._stream = Stream()

        def deliver(name, old, new):
            event = ("MODIFIED", name, new) if new.uid else ("DELETED", name, old)
            member.loop.run(stream.put_nowait, event)

        watches = [Watch(member, n, partial(deliver, n), behind=0) for n in member.objects]
        member.watches = watches
        try:
            yield stream
        finally:
            for watch in watches:
                watch.close()

    def reopen_watches(self):
        if self._stream:
            self._stream.put_nowait(None)


class Stream(network.Stream):
    """The events of a watch on several Leases."""

    async def __anext__(self):
        if not (event := await self.get()):
            raise StopAsyncIteration
        kind, name, snapshot = event
        return kind, {"metadata": {"namespace": GATE, "name": name}, "snapshot": snapshot}
