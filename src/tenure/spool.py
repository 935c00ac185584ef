"""Handing output to a thread of its own, so that a reader who stops holds up nobody else."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

CAPACITY, BATCH = 4 * 2**20, 64 * 2**10


class Spool(Generic[T]):
    """A queue of bounded size, which a daemon thread empties into `deliver`.

    Adding never waits. A full spool drops its oldest items, because the last lines before an exit
    matter most. `deliver` gets a batch, and the number of items that were dropped ahead of it.
    """

    def __init__(self, deliver: Callable[[list[T], int], None]) -> None:
        self._deliver = deliver
        self._reset()
        # A forked child has no such thread, and must not repeat what its parent has yet to write.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.thread: threading.Thread | None = None
        self._batches = 0
        # Its lock is reentrant, so a signal handler may log.
        self._changed = threading.Condition()
        self._items: deque[tuple[T, int]] = deque()
        self._size = self._dropped = 0
        self._delivering = False

    def add(self, item: T, size: int) -> None:
        """Queue an item that takes about `size` bytes."""
        with self._changed:
            self._items.append((item, size))
            self._size += size
            while self._size > CAPACITY and len(self._items) > 1:
                self._size -= self._items.popleft()[1]
                self._dropped += 1
            if not self.thread:
                self.thread = threading.Thread(target=self._run, name="tenure-log", daemon=True)
                try:
                    self.thread.start()
                except RuntimeError:  # The process is out of threads. The next item tries again.
                    self.thread = None
            self._changed.notify_all()

    def drain(self, patience: float, rounds: int = 1) -> bool:
        """Return whether all was delivered. Wait `patience`, and again while a reader keeps up."""
        with self._changed:
            for _ in range(rounds):
                before = self._batches
                if self._changed.wait_for(lambda: not (self._items or self._delivering), patience):
                    return True
                if self._batches == before:
                    break
        return False

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                batch, rest = [], self._size - BATCH
                while self._items and self._size > rest:
                    item, size = self._items.popleft()
                    batch.append(item)
                    self._size -= size
                dropped, self._dropped, self._delivering = self._dropped, 0, True
            # A failure to write the log has nowhere to be reported.
            with suppress(Exception):
                self._deliver(batch, dropped)
            with self._changed:
                self._delivering = False
                self._batches += 1
                self._changed.notify_all()
