"""Starts and restarts the candidates of a plan, and does them harm until the calm."""

from functools import partial

from simulation.store import OBJECTS
from tenure.election.core.record import State


class Mischief:
    """Starts a plan's candidates and injects its faults."""

    def __init__(self, cluster, plan):
        self._cluster, self._plan = cluster, plan
        self._world, self._random = cluster.world, cluster.world.random
        self._objects = sorted({name for kind in plan.kinds for name in OBJECTS[kind]})
        self._destroyed = False
        self._snapshots = []
        # No replica starts before then.
        self._closed_until = 0

    def begin(self):
        plan, random, world = self._plan, self._random, self._world
        peers = {"": 0, "tame": 1, "wild": random.randint(1, 2)}[plan.go]
        for identity in ["a", "b", "c"][: plan.replicas] + ["go", "go"][:peers]:
            world.after(random.choice((0, 0, plan.lease * random.random())), self._start, identity)
        for _ in range(random.randint(4, 12)):
            world.after(0.8 * world.calm_at * random.random(), self._strike)
        self._cluster.store.on_write = self._written

    def _start(self, identity):
        plan, random, chance = self._plan, self._random, self._world.chance
        if self._world.now < self._closed_until:
            self._world.at(self._closed_until, self._start, identity)
            return
        kind, timings = random.choice(plan.kinds), random.choice(plan.timings)
        rate = 1 - plan.drift * random.choice((0, 1, random.random()))
        if identity != "go":
            options = {
                # Go's term and release can hide a wipe from a newcomer that does not wait.
                "wait_after_create": plan.wait_after_create or (self._destroyed and bool(plan.go)),
                "home": random.choice(plan.homes) if plan.homes else None,
                "may_watch": chance(0.85),
                "state_directory": chance(0.3),
                "stubborn": chance(0.6),
                "liaison": self._liaison(),
            }
        else:
            options = {"go": True, "own_lease": chance(0.5), "blanks": plan.go == "wild"}
            if plan.go == "tame":
                rate, kind = 1.0, self._tame_kind(kind)
        process = self._cluster.start(identity, kind, timings, rate, **options)
        # One replica always comes back, so that there is somebody to lead.
        if identity == "a" or chance(0.8):
            process.on_exit = partial(self._restart, identity)

    def _liaison(self, *, commands=True):
        if self._plan.peers and self._world.chance(self._plan.peers):
            return {"lethal": not commands or self._world.chance(0.5)}
        return None

    def _tame_kind(self, kind):
        """Go's dual lock overwrites a lone Lease, and creates one without the ConfigMap."""
        if "leases" in self._plan.kinds:
            return "leases"
        complete = all(self._cluster.store.get(name).uid for name in ("configmap", "lease"))
        if "configmaps" in self._plan.kinds and not complete:
            return "configmaps"
        return kind

    def _restart(self, identity):
        delay = self._world.before_calm(self._plan.lease * self._random.random() ** 3)
        self._world.after(delay, self._start, identity)

    def _written(self, who, old, new):
        """Races hide just after a change of hands, so faults gather there."""
        if "restore" in self._plan.faults and (not new.record.holder or self._world.chance(0.3)):
            self._snapshots.append(self._cluster.store.snapshot())
        accepted = new.handover and new.handover != old.handover and new.handover.accepted_by
        offered = new.holder_mark and new.mark.state == State.OFFERED
        moved = accepted or (new.record.holder, new.deputies) != (old.record.holder, old.deputies)
        if moved and self._world.chance(0.5 if accepted or offered else 0.3):
            victim = new.record.holder if offered else who
            self._world.after(0.02 * self._random.random() ** 2, self._strike, victim)

    def _strike(self, name=None):
        living, random = self._cluster.living(), self._random
        if self._world.now >= self._world.calm_at or not living:
            return
        named = [each for each in living if each.name == name]
        leading = self._leading()
        victim = random.choice(named or (leading if leading and random.random() < 0.6 else living))
        fault = random.choice(self._plan.faults)
        if fault in ("delete", "wipe"):
            self._destroy(fault)
        else:
            getattr(self, f"_{fault}")(victim)
        if self._world.chance(0.25):
            self._world.after(self._plan.lease * random.random() ** 3, self._strike)

    def _leading(self):
        return [each for each in self._cluster.referee.at_work if each.alive]

    def _until(self, victim, what):
        until = self._world.now + self._world.before_calm(
            self._plan.lease * self._random.uniform(0, 2.5)
        )
        victim.note(what, "until", until)
        return until

    def _partition(self, victim):
        way = self._random.choice(("cut off", "cut off", "mute", "deaf"))
        until = self._until(victim, f"is {way}")
        if way != "deaf":
            victim.mute_until = until
        if way != "mute":
            victim.deaf_until = until

    def _outage(self, victim):
        until = self._until(victim, "and all others have connections refused")
        for process in self._cluster.living():
            process.refused_until = until

    def _rough_network(self, victim):
        victim.rough_until = self._until(victim, "has messages delayed, lost and duplicated")

    def _pause(self, victim):
        if not (victim.is_go and self._plan.go == "tame"):
            victim.paused_until = self._until(victim, "is paused")

    def _crash(self, victim):
        victim.crash()

    def _terminate(self, victim):
        victim.note("is asked to stop")
        victim.later(0, victim.terminate)

    def _vanish(self, victim):
        victim.vanish()

    def _freeze(self, victim):
        self._pause(victim)
        if victim.aide:
            victim.aide.stalled_until = victim.paused_until

    def _briefly(self, victim, *what):
        until = self._world.now + self._world.before_calm(self._random.uniform(0.2, 4))
        victim.note(*what, "until", until)
        return until

    def _stall_liaison(self, victim):
        if victim.aide:
            victim.aide.stalled_until = self._briefly(victim, "has its liaison stall")

    def _rough_peers(self, victim):
        if victim.aide:
            victim.aide.rough_until = self._until(victim, "has heartbeats delayed and lost")

    def _cut(self, sender, recipient, until):
        if sender.aide:
            sender.aide.cut_until[recipient.name] = until

    def _isolate(self, victim):
        victim.mute_until = victim.deaf_until = until = self._until(victim, "is isolated")
        for other in self._cluster.living():
            self._cut(victim, other, until)
            self._cut(other, victim, until)

    def _flicker(self, victim):
        """Short partitions, each in one direction, among the peers and towards the API."""
        for _ in range(self._random.randint(3, 9)):
            self._world.after(
                self._world.before_calm(8 * self._random.random()), self._blink, victim
            )

    def _blink(self, victim):
        other = self._random.choice(self._cluster.living() or [victim])
        match self._random.choice(("mute", "deaf", "to", "to", "from", "other")):
            case "mute":
                victim.mute_until = self._briefly(victim, "is mute")
            case "deaf":
                victim.deaf_until = self._briefly(victim, "is deaf")
            case "to":
                self._cut(victim, other, self._briefly(victim, "cannot reach", other.name))
            case "from":
                self._cut(other, victim, self._briefly(other, "cannot reach", victim.name))
            case "other":
                other.mute_until = self._briefly(other, "is mute")

    def _spoil_watch(self, victim):
        if victim.is_go or not victim.watches:
            return
        part = self._random.choice(sorted(victim.watches))
        if self._world.chance(0.5):
            victim.note("has its watch stall")
            victim.watches[part].stall()
        else:
            victim.note("has its watch break")
            victim.later(0, victim.break_watch, part)

    def _edit_label(self, victim):
        self._cluster.store.edit_label(self._random.choice(victim.objects))

    def _handover(self, victim):
        name, ttl = victim.objects[-1], max(5, self._plan.lease / 3)
        to = self._random.choice(("", "", "a", "b", victim.name, "nobody"))
        self._cluster.store.request_handover(name, to, ttl)
        # The command withdraws at expiry, or at once on Ctrl-C, or never if it is killed.
        if self._world.chance(0.8):
            delay = self._random.choice((ttl, ttl, 0.02 * self._random.random()))
            self._world.after(delay, self._cluster.withdraw_handover, name)

    def _move(self, victim):
        """The cluster is lost with its replicas, and the lock is restored into a new one."""
        world, store = self._world, self._cluster.store
        # The write that creates a lock holds nothing by which to know a backup of it.
        backups = [each for each in store.history["lease"] if each.mark and each.mark.uid]
        closed_until = world.now + 3 * self._plan.lease
        if backups and not self._closed_until and closed_until < world.calm_at:
            self._closed_until = closed_until
            for each in self._cluster.living():
                each.crash()
            world.at(closed_until - 0.001, store.move, "lease", self._random.choice(backups))

    def _stand_aside(self, victim):
        if not victim.is_go:
            victim.later(0, victim.set_eligible, False)
            until = self._until(victim, "is ineligible")
            victim.later(until - self._world.now + 0.002, victim.set_eligible, True)
            # A pause can swap the two changes, which would leave it aside for ever.
            victim.later(self._world.calm_at - self._world.now + 0.01, victim.set_eligible, True)

    def _put_back(self, victim):
        store, random = self._cluster.store, self._random
        for name in random.sample(self._objects, random.randint(1, len(self._objects))):
            # With no annotation, a copy is a wipe.
            copies = [each for each in store.history[name] if each.mark or self._all_prepared()]
            inviting = [each for each in copies if each.mark and each.mark.state != State.HELD]
            if copies:
                copy = random.choice(inviting if inviting and self._world.chance(0.6) else copies)
                self._destroyed |= not copy.mark
                store.put_back(name, copy)

    def _restore(self, victim):
        """The assumption about restores: for a lease, only replicas that can notice campaign."""
        if not self._snapshots:
            return
        world, store = self._world, self._cluster.store
        index = self._random.randrange(len(self._snapshots))
        snapshot, closed_until = self._snapshots[index], world.now + 1.25 * self._plan.lease
        if closed_until > world.calm_at:
            return
        del self._snapshots[index + 1 :]
        for each in self._cluster.living():
            if not each.is_go and not each.has_seen_past(snapshot):
                each.crash()
        self._closed_until, self._destroyed = closed_until, True
        store.restore(snapshot, bump=world.chance(0.3))

    def _all_prepared(self):
        """Beside Go, a replica that does not wait after a creation must know every object."""
        return not self._plan.go or all(
            each.is_go or each.wait_after_create or len(each.known) == len(each.objects)
            for each in self._cluster.living()
        )

    def _destroy(self, fault):
        if not self._all_prepared():
            return
        self._destroyed, store = True, self._cluster.store
        for name in self._random.sample(self._objects, self._random.randint(1, len(self._objects))):
            if fault == "delete":
                store.delete(name)
            if fault == "wipe" or self._world.chance(0.2):
                store.wipe(name)
