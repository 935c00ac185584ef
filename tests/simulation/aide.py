"""A replica's liaison: the shipped state machine, as a second process with a network of its own."""

from collections import defaultdict
from math import inf

from simulation.process import TICK
from tenure.election.campaign.peer_link import PeerLink
from tenure.election.core.liaison import STOP, Liaison, News
from tenure.election.core.peering import Peering
from tenure.election.core.record import Peer


class Aide:
    """It shares its replica's clock, and goes on while the replica is blocked.

    A `lethal` one kills its replica, as for work in Python. Otherwise the replica passes each
    deadline on to its watchdog, as `tenure run` does.
    """

    def __init__(self, replica, settings, *, lethal):
        self._replica, self._world, self.lethal = replica, replica.world, lethal
        self.liaison, self.alive = Liaison(replica.name), True
        self.stalled_until = self.rough_until = -inf
        # By holder, until when what it sends there is lost.
        self.cut_until = defaultdict(lambda: -inf)
        self.deadline, self._told, self._turn = inf, News(), 0
        self._orders, self._news = [], None
        peering = Peering(Peer(replica.name, "", 0, ""), lambda: self.deadline)
        self.link = replica.loop.run(PeerLink, peering, self._order, settings)
        if not lethal:
            self.link.on_deadline = replica.set_limit
        replica.cluster.aides[replica.name] = self

    def exit(self, *, farewell):
        if self.alive and farewell and self._world.now >= self.stalled_until:
            self._send(self.liaison.farewell(self._replica.clock()))
        self.alive = False

    def _later(self, delay, action, *args):
        self._world.after(delay, self._wake, action, args)

    def _wake(self, action, args):
        if self.alive and self._world.now < self.stalled_until:
            resume_at = self.stalled_until + self._world.random.random() / 1000
            self._world.at(resume_at, self._wake, action, args)
        elif self.alive:
            action(*args)

    def _order(self, orders):
        self._orders.append(orders)
        self._later(self._world.random.random() / 500, self._take_orders)

    def _take_orders(self):
        self.liaison.ordered(self._replica.clock(), self._orders.pop(0))
        self._advance()

    def _receive(self, sender, message):
        self._send(self.liaison.received(self._replica.clock(), sender, message))
        self._advance()

    def _ring(self, turn):
        if turn == self._turn:
            self._advance()

    def _advance(self):
        replica, liaison = self._replica, self.liaison
        self._send(liaison.advance(now := replica.clock()))
        if self.deadline != (deadline := liaison.deadline):
            self.deadline = deadline
            if self.lethal:
                self._world.at(max(replica.when(deadline + STOP), self._world.now), self._backstop)
        if (news := liaison.news(now)) != self._told:
            if (news.crew, news.gone) != (self._told.crew, self._told.gone):
                replica.note(
                    "has the crew", news.crew, "and knows to be over", sorted(map(str, news.gone))
                )
            self._told = self._news = news
            replica.later(self._world.random.random() / 500, self._tell)
        self._turn += 1
        self._later((liaison.wake_at - now) / replica.rate + TICK, self._ring, self._turn)

    def _tell(self):
        news, self._news = self._news, None
        if news:
            self._replica.loop.run(self.link.receive, news)

    def _backstop(self):
        if self.alive and self._replica.when(self.deadline + STOP) <= self._world.now:
            self._replica.note("is killed by its liaison")
            self._replica.crash()

    def _send(self, letters):
        world, name = self._world, self._replica.name
        for peer, message in list(letters):
            other = self._replica.cluster.aides[peer.holder]
            if other.alive and world.now >= self.cut_until[peer.holder]:
                rough = world.now < max(self.rough_until, other.rough_until)
                for _ in range(world.random.randrange(3) if rough else 1):
                    delay = world.before_calm(2 * world.random.random() ** 2) if rough else 0
                    other._later(delay + 0.001, other._receive, name, message)
