"""What the state machine asks of its driver. `part` indexes the objects that make up the lock."""

from msgspec import Struct

from tenure.election.core.record import Handover, Peer, Record, Snapshot, TermAnnotation

# A reason for `End`. The doctor knows its first words.
STOOD_STILL = "the process stood still until its lease had run out, as when its node is paused"


class Read(Struct, frozen=True):
    """Read the object, and report the answer to `Elector.replied`."""

    part: int


class Write(Struct, frozen=True):
    """Store the record and Tenure's annotations, if the object is still exactly `base`."""

    part: int
    base: Snapshot
    record: Record
    term: TermAnnotation
    handover: Handover | None = None
    roster: tuple[Peer, ...] = ()


class Accept(Struct, frozen=True):
    """Store only what a standby may, if the object is still exactly `base`."""

    part: int
    base: Snapshot
    handover: Handover | None
    roster: tuple[Peer, ...]


class Rewatch(Struct, frozen=True):
    """The watch has stalled: replace it."""

    part: int


class Recall(Struct, frozen=True):
    """Read the object's changes up to `reservation`, and report them to `Elector.recalled`."""

    part: int
    reservation: Snapshot


class Survey(Struct, frozen=True):
    """List the locks of this name in all namespaces, and report them to `Rivals.surveyed`."""


class Refuse(Struct, frozen=True):
    """Give up, because `holder` does the same work under a lock of this name in `namespace`."""

    namespace: str
    holder: str


class Begin(Struct, frozen=True):
    """Start the work. It may run until `deadline`."""

    token: int
    deadline: float


class Extend(Struct, frozen=True):
    """A renewal was confirmed, so the work may run until this later `deadline`."""

    deadline: float


class Drain(Struct, frozen=True):
    """Ask the work to stop, and say when it has. The term is renewed until then."""

    successor: str


class End(Struct, frozen=True):
    """The term is over: stop the work, and say when it has stopped."""

    reason: str


class Announce(Struct, frozen=True):
    """The leader has changed. None means that nobody is known to lead."""

    leader: str | None


class Silent(Struct, frozen=True):
    """The holder has missed its renewals, so no watch that was open meanwhile can be trusted."""


class Copied(Struct, frozen=True):
    """An older copy of the object was put back, by the field manager `by` if that is known."""

    part: int
    by: str


class Restored(Struct, frozen=True):
    """The store has gone back in time. No token that this replica knew of exceeds `token`."""

    part: int
    token: int


class Moved(Struct, frozen=True):
    """The object was made from a backup. Tokens go on from above `token`."""

    part: int
    token: int


class Done(Struct, frozen=True):
    """The campaign has stopped, and has released what it could."""


Notice = Silent | Copied | Restored | Moved
Request = Read | Write | Accept | Rewatch | Recall | Survey
Action = Request | Begin | Extend | Drain | End | Announce | Notice | Refuse | Done
