"""A store, the candidates around it, and the referee."""

from simulation.go import GoPeer
from simulation.referee import Referee
from simulation.replica import Replica
from simulation.store import Store


class Cluster:
    """The store, the referee, and every candidate that was ever started."""

    def __init__(self, world, *, go_is_tame=False, stale_watches=False):
        self.world = world
        self.store = Store(world)
        self.referee = Referee(world, go_is_tame=go_is_tame)
        self.stale_watches = stale_watches
        self.processes = []
        self.replicas, self.aides = {}, {}

    def start(self, identity, *args, go=False, **options):
        name = f"{identity}_{len(self.processes)}"
        process = (GoPeer if go else Replica)(self, name, *args, **options)
        self.processes.append(process)
        if not go:
            self.replicas[name] = process
        return process

    def close(self):
        for replica in self.replicas.values():
            replica.alive = False
            replica.loop.close()

    def living(self):
        return [process for process in self.processes if process.alive]

    def withdraw_handover(self, name):
        seen = self.store.get(name)
        if seen.handover and not seen.handover.accepted_by:
            self.store.put("a withdrawal", name, seen.record, seen.mark)
