"""A Tenure replica: the shipped `Campaign` on a simulated loop, and the checks on its conduct."""

from dataclasses import replace
from functools import partial
from math import inf

from simulation import network
from simulation.aide import Aide
from simulation.loop import Loop
from simulation.process import Process
from simulation.store import ELSEWHERE
from simulation.work import Work
from tenure.election.campaign.driver import Campaign
from tenure.election.campaign.shared_client import SharedClient
from tenure.election.clock import Clock
from tenure.election.core import actions
from tenure.election.core.machine import Elector, Phase
from tenure.election.core.record import EVERYWHERE, State
from tenure.election.settings import Settings


class Replica(Process):
    """A process that runs one campaign, and starts and stops `Work` as the campaign says."""

    is_go = False

    def __init__(
        self,
        cluster,
        name,
        kind,
        timings,
        rate=1.0,
        *,
        wait_after_create=False,
        may_watch=True,
        state_directory=False,
        stubborn=True,
        home=None,
        liaison=None,
    ):
        super().__init__(cluster, name, kind, timings, rate)
        # With a `home`, the lock's name is bare, and that namespace is the context's.
        self.home = home
        if home == ELSEWHERE:
            self.objects = (ELSEWHERE,)
        self.wait_after_create, self.stubborn = wait_after_create, stubborn
        self.work = None
        self.watches = {}
        # The objects in which this replica has seen a write of Tenure's.
        self.known = set()
        # The highest token of its own terms, and of the terms that it has seen renewed.
        self.seen_token = 0
        # When the driver reopened the watches, and the rewinds that the elector reported.
        self.silences, self.rewinds = [], []
        # When the first read of the lock was answered, or will time out.
        self.contact_ends_at = -inf
        # The annotations that renewed its running or last term.
        self._renewals = set()
        self._eligible = True
        self._newest = [0] * len(self.objects)
        self._term_uids = []
        self.note(f"has {wait_after_create=}, {may_watch=}, {state_directory=}")

        self.loop, self.client = Loop(self), network.Client(self, may_watch)
        shared = SharedClient(self.client, Clock(self.clock, self.wall))
        shared.lock_object = network.Lock
        settings = Settings("simulated", "simulated", timings, name, kind, wait_after_create)
        if home:
            settings = replace(settings, namespace=home, bare=True, scope=(EVERYWHERE,))
        directory = network.StateDirectory(self) if state_directory else None
        self.aide = liaison and Aide(self, settings, **liaison)
        campaign = partial(Campaign, link=self.aide and self.aide.link)
        self.campaign = self.loop.run(campaign, shared, settings, self, directory)
        self.elector = self.campaign.elector
        self.elector.advance = self._checked_advance
        self.loop.run(self.loop.create_task, self._live())

    async def _live(self):
        try:
            await self.campaign.run()
        except Exception as error:
            if not (self.home and "already leads" in str(error)):
                self.world.raise_next(error)
        self.exit("exits")

    @property
    def provably_dead(self):
        return not self.alive and not (self.work and self.work.running)

    @property
    def works(self):
        return [self.work] if self.work else []

    def terminate(self):
        if self.work and self.work.running:
            self.work.drain()
        self.loop.run(self.campaign.stop)

    def set_eligible(self, eligible):
        """Do as a manager does when its caches fail, and when they recover."""
        self._eligible = eligible
        if not eligible and self.work and self.work.running:
            self.work.drain()
        self.loop.run(self.campaign.set_eligible, eligible)

    def crash(self):
        if self.work:
            self.work.lose_its_process()
        self.exit("crashes")
        self.loop.close()

    def work_stopped(self):
        self.loop.run(self.campaign.work_stopped)

    def break_watch(self, part):
        self.loop.run(self.client.break_watch, part)

    def has_seen_past(self, snapshot):
        """Whether it knows of a write of Tenure's that came after `snapshot`, in each object."""
        _, history = snapshot
        for view, name in zip(self.elector.views, self.objects, strict=True):
            seen, kept = view.snapshot, history[name][-1]
            later = seen in self.store.history[name][len(history[name]) :]
            if not (later and seen.mark and not seen.copied_by and seen.mark != kept.mark):
                return False
        return True

    # What the campaign asks of its work

    def begin(self, token, deadline):
        self._term_uids = [snapshot.uid for snapshot in self.elector.snapshots]
        self._must_be_eligible("begins a term")
        notes, referee = self.elector.notes, self.cluster.referee
        if notes.inherited not in ("", referee.last_term) and not self.home:
            self.world.fail("note", f"{self.name} inherits from {notes.inherited}")
        self.work = Work(self, token, deadline)
        notes.leaving = referee.last_term
        self.seen_token, self._renewals = token, set()

    def extend(self, deadline):
        self.note("may work until", self.when(deadline))
        self.work.extend(deadline)

    def drain(self, successor):
        self.note("drains for", successor)
        self.work.drain()

    def end(self, reason):
        # A crashed replica's tasks are unwound, but a real crash would tell the work nothing.
        if self.alive:
            self.note("ends its term:", reason)
            self.work.end()

    # Checks

    def _checked_advance(self, now, wall):
        elector = self.elector
        for action in Elector.advance(elector, now, wall):
            self._check(action)
            yield action
        if elector.phase is not Phase.DONE and not now < elector.wake_at < inf:
            self.world.fail("spin", f"at {now}, {self.name} asks to wake at {elector.wake_at}")

    def _check(self, action):
        match action:
            case actions.Write(_, base, _, mark):
                self.note("sends write", mark.serial, mark.state, "against", base)
                if self.elector.phase is Phase.LEADING:
                    self._renewals.add(mark)
                elif mark.state == State.HELD:
                    self._must_be_eligible("campaigns")
            case actions.Accept() if action.handover is action.base.handover:
                self.note("enlists")
            case actions.Accept():
                self.note("accepts the handover")
                self._must_be_eligible("accepts a handover")
            case actions.Rewatch():
                self.note("replaces its watch")
            case actions.Copied() | actions.Restored():
                self.note("notices", action)
                self.rewinds.append(action)
                if isinstance(action, actions.Restored):
                    self._newest[action.part] = 0

    def _must_be_eligible(self, deed):
        if not self._eligible:
            self.world.fail("ineligible", f"{self.name} {deed}")

    def show(self, part, snapshot, deliver, message, deleted=None):
        """Deliver `snapshot` to the driver, and check that a leader who is deposed by it stops.

        No overlap would reveal a leader that goes on, because its annotation keeps others waiting.
        """
        work, view = self.work, self.elector.views[part]
        self.loop.run(deliver, message)
        if mark := view.snapshot.mark:
            self.known.add(part)
            writer = self.cluster.replicas.get(mark.holder)
            if writer and mark in writer._renewals and not view.snapshot.copied_by:
                self.seen_token = max(self.seen_token, writer.work.token)
        # After a restore, a watch event is believed only once a read has confirmed it.
        if news := snapshot.version > max(self._newest[part], view.lost_version):
            self._newest[part] = snapshot.version
        if self.elector.phase is Phase.LEADING and self.work is work:
            uid = self._term_uids[part]
            if deleted == uid or (
                news and (snapshot.record.holder, snapshot.uid) != (self.name, uid)
            ):
                self.world.fail("deposed", f"{self.name} leads on, though the lock changed hands")
