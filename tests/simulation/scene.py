"""A cluster whose history a test scripts."""

from simulation.cluster import Cluster
from simulation.loop import Loop
from simulation.process import Process
from simulation.world import World
from tenure.election.clock import Clock
from tenure.election.core.timings import PRESETS

TIMINGS = PRESETS["kubernetes"]


class Scene(Cluster):
    """A cluster in which a test starts candidates, injects faults and lets time pass."""

    def __init__(self):
        super().__init__(World(0, recording=True), go_is_tame=True)

    def join(self, identity, kind="leases", **options):
        process = self.start(identity, kind, TIMINGS, **options)
        self.wait(0.5)
        return process

    def bare_loop(self):
        """Return an event loop on this scene's time, and its clock, for any other code."""
        process = Process(self, "test", "leases", TIMINGS, 1.0)
        return Loop(process), Clock(process.clock, process.wall)

    def wait(self, seconds):
        self.world.run(until=self.world.now + seconds)

    def cut_off(self, process, seconds):
        process.refused_until = self.world.now + seconds
        for watch in getattr(process, "watches", {}).values():
            watch.stall()

    def leaders(self):
        return self.referee.at_work
