"""What a lock object says, whatever its kind."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

# In a scope, every namespace.
EVERYWHERE = "*"


class Record(Struct, frozen=True):
    """client-go's election record. Its times are text, because no decision may depend on them."""

    holder: str = ""
    duration: float = 0
    acquire_time: str = ""
    renew_time: str = ""
    transitions: int = 0

    def in_whole_seconds(self) -> "Record":
        """The record as client-go compares it, and as an annotation stores it."""
        acquired, renewed = (f"{time[:19]}Z" for time in (self.acquire_time, self.renew_time))
        return structs.replace(self, acquire_time=acquired, renew_time=renewed)


def timestamp(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class State(StrEnum):
    """What a `TermAnnotation` says of its holder."""

    HELD = "held"
    RELEASED = "released"
    # Re-created after a deletion. Nobody, the writer included, may lead until it has expired.
    RESERVED = "reserved"
    # Handed to the holder by the last leader. The holder leads only after a write of its own.
    OFFERED = "offered"
    # Held together by the replicas of a sharded manager. The holder names their layout.
    SHARED = "shared"


class Peer(Struct, frozen=True):
    """A replica in the lock's roster: where its heartbeats go, and the key that signs its own."""

    holder: Annotated[str, Meta(max_length=300)]
    host: Annotated[str, Meta(max_length=64)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    key: Annotated[str, Meta(max_length=64)]


class Deputy(Struct, frozen=True):
    """A standby, and the session in which it answers the leader's heartbeats."""

    holder: str
    session: int


class TermAnnotation(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Tenure's own lease, stored beside the record and changed by every write of ours.

    Other electors keep annotations that they do not know. So this annotation outlives whatever they
    do to the record, and two Tenure terms stay apart even when a live record is blanked.
    """

    holder: str
    # A `State`. An unknown state, which a later release may add, counts as held.
    state: str
    duration_seconds: float
    # Counts the writer's writes, so that each can be recognised when it is read back.
    serial: int
    # The resourceVersion that the write replaced, or 0 for a creation. Older writers leave it out.
    replaces: int | None = None
    # Added to a resourceVersion to make a token. It makes up for what a restore of etcd took back.
    token_offset: int = 0
    # The replica that made the write, where several write in one holder's name.
    writer: str = ""
    # In a release or an offer, what the term's work leaves for the next term's.
    note: str = ""
    # In a reservation, that the writer knew of no earlier term. The lock's past may cut it short.
    first: bool = False
    # The uid of the object that was written, unless the write created it.
    uid: str = ""
    # The namespaces in which the holder acts. Empty for the lock's own.
    scope: tuple[str, ...] = ()
    # The standbys without whom the holder does not work, and the number of that crew.
    deputies: tuple[Deputy, ...] = ()
    epoch: int = 0


def identity_of(holder: str) -> str:
    return holder.rpartition("_")[0] or holder


class Handover(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A request that `holder` step down. It lasts for `ttl_seconds` on the leader's clock."""

    nonce: str
    holder: str
    ttl_seconds: float
    # An identity or a full holder. Empty for any standby.
    to: str = ""
    # The standby that answered. Until one has, the leader carries on.
    accepted_by: str = ""

    def is_for(self, holder: str) -> bool:
        return self.to in (holder, identity_of(holder))


class Snapshot(Struct, frozen=True):
    """One lock object at one version. Without a uid, it says that the object does not exist."""

    uid: str = ""
    version: int = 0
    record: Record = Record()
    # The record as stored. Any change of it is a sign of life, in fields that we ignore too.
    fingerprint: str = ""
    # The annotation `tenure.dev/term`, if it can be read.
    mark: TermAnnotation | None = None
    # Why this object must not be taken, however long it stays unchanged.
    problem: str = ""
    # The whole object, so that a write keeps what others own.
    body: Any = None
    handover: Handover | None = None
    # The field manager that stored the annotation, if that was not Tenure. Such an annotation is an
    # old copy.
    copied_by: str = ""
    # The annotation `tenure.dev/peers`.
    roster: tuple[Peer, ...] = ()

    @property
    def holder_mark(self) -> TermAnnotation | None:
        """The annotation, if it speaks of the record's present holder."""
        return self.mark if self.mark and self.mark.holder == self.record.holder else None

    @property
    def is_held(self) -> bool:
        """Whether the record names a replica of Tenure's that leads alone."""
        return bool(self.holder_mark and self.holder_mark.state == State.HELD)

    @property
    def deputies(self) -> tuple[Deputy, ...]:
        return self.mark.deputies if self.mark and self.is_held else ()

    @property
    def moved(self) -> bool:
        """Whether this object was made from a backup, perhaps of another cluster."""
        if not (mark := self.mark):
            return False
        # A tool that restores `managedFields` too leaves no `copied_by`.
        reborn = mark.uid not in ("", self.uid) and not self.copied_by
        return reborn or (mark.replaces or 0) >= self.version


ABSENT = Snapshot()
