"""One term's work, under a watchdog that outlives a paused or killed replica."""


class Work:
    """What a replica runs during a term. It may be slow to stop, or ignore the request."""

    def __init__(self, replica, token, deadline):
        self._replica, self._world = replica, replica.world
        self._deadline = deadline
        self.token = token
        self.running = True
        self.stopping = False
        replica.cluster.referee.began(replica, token)
        self._watchdog()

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
        self._watchdog()
        self.orphan()

    def orphan(self):
        """It stops soon, or holds out until the watchdog kills it."""
        self.stopping = True
        if not self._replica.stubborn:
            self._stop_within(self._replica.timings.stop_allowance)

    def _stop_within(self, longest):
        self.stopping = True
        self._world.after(longest * self._world.random.random() ** 3, self._stop)

    def _watchdog(self):
        kill_at = self._replica.when(self._deadline + self._replica.timings.stop_allowance)
        if kill_at <= self._world.now:
            self._stop()
        elif self.running:
            self._world.at(kill_at, self._watchdog)

    def _stop(self):
        if self.running:
            self.running = False
            self._replica.cluster.referee.stopped(self._replica)
            self._replica.later(0, self._replica.work_stopped)
