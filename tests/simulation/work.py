"""One term's work, under a watchdog that outlives a paused or killed replica."""

from math import inf

from tenure.election.core.liaison import STOP


class Work:
    """What a replica runs during a term. It may be slow to stop, or ignore the request."""

    def __init__(self, replica, token, deadline):
        self._replica, self._world = replica, replica.world
        self._deadline = deadline
        self.token = token
        self.running = True
        self.stopping = False
        self._looks_at = -inf
        replica.cluster.referee.began(replica, token)
        self.watchdog()

    def extend(self, deadline):
        replica = self._replica
        if replica.clock() >= self._deadline:
            self._world.fail("revival", f"{replica.name} extended a term that was over")
        self._deadline = deadline
        if not self.stopping:
            replica.cluster.referee.renewed(replica.when(deadline - replica.timings.renew))

    def drain(self):
        """Ask it to stop. While the term is renewed, it may take longer than a lease."""
        self._stop_within(self._world.before_calm(1.5 * self._replica.timings.lease))

    def end(self):
        self._deadline = min(self._deadline, self._replica.clock())
        self.watchdog()
        self.orphan()

    def orphan(self):
        """It stops soon, or holds out until the watchdog kills it."""
        self.stopping = True
        if not self._replica.stubborn:
            self._stop_within(self._replica.timings.stop_allowance)

    def lose_its_process(self):
        """Work in Python dies with its replica, and a command lives on under the watchdog."""
        aide = self._replica.aide
        self._stop() if aide and aide.lethal else self.orphan()

    def _stop_within(self, longest):
        self.stopping = True
        self._world.after(longest * self._world.random.random() ** 3, self._stop)

    def watchdog(self):
        replica = self._replica
        kill_at = replica.when(
            min(self._deadline + replica.timings.stop_allowance, replica.limit + STOP)
        )
        if kill_at <= self._world.now:
            self._stop()
        elif self.running and not self._world.now < self._looks_at <= kill_at:
            self._looks_at = kill_at
            self._world.at(kill_at, self.watchdog)

    def _stop(self):
        if self.running:
            self.running = False
            self._replica.cluster.referee.stopped(self._replica)
            self._replica.later(0, self._replica.work_stopped)
