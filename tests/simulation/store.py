"""The API server: objects that change only by compare-and-swap, under one rising revision."""

from itertools import pairwise

from msgspec import structs

from tenure.election.core.record import ABSENT, Handover, Record, Snapshot, State

BLANK = Record()
BODY = {"metadata": {"namespace": "simulated", "name": "simulated"}}
CONFLICT = "conflict"
# Revisions rise by this much, and each restore shifts them by one, so that none comes round again.
STEP = 64
# The Lease of the same name in a second namespace.
ELSEWHERE = "elsewhere"

# An Endpoints object stores a record just as a ConfigMap does.
OBJECTS = {
    "leases": ("lease",),
    "configmaps": ("configmap",),
    "configmapsleases": ("configmap", "lease"),
}


class Store:
    """The lock objects, with every state that they have had."""

    def __init__(self, world, names=("configmap", "lease", ELSEWHERE)):
        self._world = world
        self._revision = self.restores = 0
        self.history = {name: [ABSENT] for name in names}
        self.watches = {name: [] for name in names}
        self.on_write = lambda who, old, new: None

    def get(self, name):
        return self.history[name][-1]

    def changes(self, name, version):
        """The watch events up to `version`, or None if a restore has taken that version back."""
        states, events = self.history[name], []
        for old, new in pairwise(states):
            kind = "MODIFIED" if old.uid else "ADDED"
            events.append((kind, new) if new.uid else ("DELETED", old))
            if new.version == version:
                return events
        return None

    def move(self, name, backup):
        """Do as Velero does in a new cluster, whose revisions start again."""
        self._revision, self.history[name] = 0, [ABSENT]
        self.put("a backup", name, backup.record, backup.mark, backup.handover)

    def matches(self, base, current):
        return (base.uid, base.version) == (current.uid, current.version)

    def swap(self, who, name, base, record, mark, handover, roster=None):
        current = self.get(name)
        if not self.matches(base, current):
            self._world.note(name, "refuses a write by", who)
            return CONFLICT
        if name == "configmap" and record != BLANK:
            record = record.in_whole_seconds()
        # An update that changes nothing gets no new version, and no watch hears of it.
        same = (record, mark, handover) == (current.record, current.mark, current.handover)
        if same and roster in (None, current.roster):
            return current
        stored = self.put(who, name, record, mark, handover, roster=roster)
        self.on_write(who, current, stored)
        return stored

    def put(self, who, name, record=BLANK, mark=None, handover=None, copied_by="", roster=None):
        """With no `roster`, the stored one stays."""
        self._revision += STEP
        current = self.get(name)
        uid = current.uid or f"uid{self._revision}"
        # As in managedFields, the annotation belongs to whoever last changed it.
        if mark == current.mark:
            copied_by = current.copied_by
        fingerprint = "" if record == BLANK else repr(record)
        stored = Snapshot(uid, self._revision, record, fingerprint, mark, "", BODY, handover)
        roster = current.roster if roster is None else roster
        stored = structs.replace(stored, copied_by=copied_by if mark else "", roster=roster)
        return self._publish(who, name, stored)

    def put_back(self, name, copy, manager="kubectl"):
        """Do as `kubectl replace` does with an earlier state. The manager may go unrecorded."""
        self.put("an older copy", name, copy.record, copy.mark, copy.handover, manager, copy.roster)

    def snapshot(self):
        return self._revision, {name: list(states) for name, states in self.history.items()}

    def restore(self, snapshot, *, bump=False):
        """Go back to `snapshot`. The watches that are open hear nothing more."""
        revision, history = snapshot
        self.restores += 1
        self._revision = (self._revision if bump else revision) // STEP * STEP + self.restores
        self.history = {name: list(states) for name, states in history.items()}
        for name, watches in self.watches.items():
            self._world.note(name, "is", self.get(name), "after a restore")
            for watch in watches:
                watch.stall()

    def request_handover(self, name, to, ttl):
        """Do as `tenure handover` does, on the object `name`."""
        seen = self.get(name)
        mark = seen.holder_mark
        if mark and mark.state == State.HELD and not seen.handover:
            request = Handover(f"nonce{seen.version}", mark.holder, ttl, to)
            self.put("a handover request", name, seen.record, mark, request)

    def edit_label(self, name):
        if (current := self.get(name)).uid:
            self.put("a label edit", name, current.record, current.mark, current.handover)

    def wipe(self, name):
        """Replace the object with a blank one, or create it blank."""
        self.put("a wipe", name, roster=())

    def delete(self, name):
        if self.get(name).uid:
            self._revision += STEP
            self._publish("a deletion", name, ABSENT)

    def _publish(self, who, name, new):
        old = self.get(name)
        self.history[name].append(new)
        self._world.note(name, "is", new, "after", who)
        for watch in self.watches[name]:
            watch.send(old, new)
        return new
