"""Saving a storage migration's progress, so that the migration can go on after a kill."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from tenure.commandline import state_folder
from tenure.errors import TenureError

# A checkpoint this many seconds old is not trusted, since etcd may have been restored meanwhile.
LONGEST_PAUSE = 3600


class Position(msgspec.Struct):
    """How far one resource's pass has got without an error. `token` continues its list."""

    # Identifies the resource's storage version. When that changes, the pass starts again.
    storage: str
    token: str = ""
    done: bool = False
    counts: dict[str, int] = {}
    # The path and resourceVersion of the first finished objects. They show later whether the
    # server still stores objects in the same way.
    witnesses: dict[str, str] = {}


class Stored(msgspec.Struct, rename="camel"):
    """The content of a checkpoint file."""

    version: int
    saved_at: float
    resources: dict[str, Position]


class Checkpoint:
    """A migration's positions, saved in a file that is named by a hash of `identity`.

    The identity holds the server's URL and the flags. Without an identity, nothing is saved.
    """

    def __init__(self, identity: object, *, resume: bool) -> None:
        self._positions: dict[str, Position] = {}
        self._path: Path | None = None
        if identity is not None:
            digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16]
            self._path = state_folder() / "migrations" / f"{digest}.json"
        if self._path and resume:
            # An unreadable checkpoint is ignored, because starting again is always safe.
            with suppress(OSError, msgspec.DecodeError):
                stored = msgspec.json.decode(self._path.read_bytes(), type=Stored)
                if stored.version == 1 and 0 <= time.time() - stored.saved_at < LONGEST_PAUSE:
                    self._positions = stored.resources

    @property
    def resumed(self) -> bool:
        return bool(self._positions)

    def position(self, resource: str, storage: str) -> Position:
        known = self._positions.get(resource)
        return known if known and known.storage == storage else Position(storage)

    def save(self, resource: str, position: Position) -> None:
        self._positions[resource] = position
        if not self._path:
            return
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(msgspec.json.encode(Stored(1, time.time(), self._positions)))
            draft.replace(self._path)
        except OSError as error:
            raise TenureError(
                f"cannot save the checkpoint {self._path}: {error.strerror}; "
                "set XDG_STATE_HOME to a writable folder"
            ) from None

    def discard(self) -> None:
        if self._path:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._path.unlink()
