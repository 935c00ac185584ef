"""The API server: objects that change only by compare-and-swap, under one rising revision."""

from tenure.election.record import ABSENT, Record, Snapshot

BLANK = Record()
CONFLICT = "conflict"

# An Endpoints object stores a record just as a ConfigMap does.
OBJECTS = {
    "leases": ("lease",),
    "configmaps": ("configmap",),
    "configmapsleases": ("configmap", "lease"),
}


class Store:
    def __init__(self, world):
        self._world = world
        self._revision = 0
        self.history = {"configmap": [ABSENT], "lease": [ABSENT]}
        self.watches = {"configmap": [], "lease": []}
        self.on_write = lambda who, old, new: None

    def get(self, name):
        return self.history[name][-1]

    def matches(self, base, current):
        return (base.uid, base.version) == (current.uid, current.version)

    def swap(self, who, name, base, record, mark, handover):
        current = self.get(name)
        if not self.matches(base, current):
            self._world.note(name, "refuses a write by", who)
            return CONFLICT
        if name == "configmap" and record != BLANK:
            record = record.in_whole_seconds()
        # An update that changes nothing gets no new version, and no watch hears of it.
        if (record, mark, handover) == (current.record, current.mark, current.handover):
            return current
        stored = self.put(who, name, record, mark, handover)
        self.on_write(who, current, stored)
        return stored

    def put(self, who, name, record=BLANK, mark=None, handover=None):
        self._revision += 1
        uid = self.get(name).uid or f"uid{self._revision}"
        fingerprint = "" if record == BLANK else repr(record)
        stored = Snapshot(uid, self._revision, record, fingerprint, mark, handover=handover)
        return self._publish(who, name, stored)

    def edit_label(self, name):
        if (current := self.get(name)).uid:
            self.put("a label edit", name, current.record, current.mark, current.handover)

    def wipe(self, name):
        """Replace the object with a blank one, or create it blank."""
        self.put("a wipe", name)

    def delete(self, name):
        if self.get(name).uid:
            self._revision += 1
            self._publish("a deletion", name, ABSENT)

    def _publish(self, who, name, new):
        old = self.get(name)
        self.history[name].append(new)
        self._world.note(name, "is", new, "after", who)
        for watch in self.watches[name]:
            watch.send(old, new)
        return new
