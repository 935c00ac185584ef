"""The state directory: the kernel's proof that a holder on this machine is dead.

Each replica locks a file of its own before it campaigns, and every process that works for it
inherits the lock. Whoever can lock that same file later knows that all of them are gone.
"""

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from math import ceil
from pathlib import Path

from tenure.election import clock
from tenure.election.settings import Settings
from tenure.errors import TenureError

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class StateDirectory:
    """This replica's locked file under `--state-dir`, and its checks of other replicas' files."""

    poll_interval = 0.05

    @classmethod
    def of(cls, settings: Settings) -> "StateDirectory | None":
        return cls(settings.state_dir, settings) if settings.state_dir else None

    def __init__(self, directory: str, settings: Settings) -> None:
        self._folder = Path(directory, settings.namespace, settings.name)
        self._holder, self._path = settings.holder, self._path_of(settings.holder)
        # Set if the lock still names this replica at the end: a successor can use the file.
        self.needed = False
        try:
            self._boot = BOOT_ID.read_text().strip()
            self._folder.mkdir(parents=True, exist_ok=True)
            self.fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self.fd, fcntl.LOCK_EX)
            os.write(self.fd, json.dumps(self._statement(settings.holder, self.fd)).encode())
        except OSError as error:
            raise TenureError(
                f"cannot use the state directory {directory}: {error}; "
                "give a writable folder on a local Linux file system, such as an emptyDir"
            ) from None

    def promise(self, until: float) -> None:
        """Work that holds no file may go on `until` then, so no earlier death proves anything."""
        # The number only grows, so each text covers the last.
        promised = {"promisedUntilMs": ceil(until * 1000)}
        os.pwrite(
            self.fd, json.dumps(self._statement(self._holder, self.fd) | promised).encode(), 0
        )

    def knows(self, holder: str) -> bool:
        return os.path.exists(self._path_of(holder))

    def proves_dead(self, holder: str) -> bool:
        with suppress(OSError, TypeError, ValueError), self._path_of(holder).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            stated = dict(json.loads(file.read(4096)))
            kept = stated.pop("promisedUntilMs", 0) <= clock.now() * 1000
            return bool(kept and stated == self._statement(holder, file.fileno()))
        return False

    def forget_the_dead(self) -> None:
        """For a new leader: no earlier holder's file can matter again."""
        for path in self._folder.glob("holder-*.json"):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()

    def close(self) -> None:
        """Call only once the work has stopped: from then on this replica counts as dead."""
        if not self.needed:
            with suppress(OSError):
                self._path.unlink()
        os.close(self.fd)

    def _path_of(self, holder: str) -> Path:
        return self._folder / f"holder-{hashlib.sha256(holder.encode()).hexdigest()[:32]}.json"

    def _statement(self, holder: str, fd: int) -> dict[str, object]:
        # A copy of the file is unlocked even while its holder lives, and another kernel's locks
        # may be invisible here. So the file names its own inode and boot, which must still match.
        stat = os.fstat(fd)
        place = {"boot": self._boot, "device": stat.st_dev, "inode": stat.st_ino}
        return {"version": 1, "holder": holder, **place}
