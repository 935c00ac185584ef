"""Which of a cluster's API servers to use, as known to every client in the process."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from weakref import WeakValueDictionary

from tenure.kube.config.settings import Config
from tenure.log import log


@dataclass(frozen=True)
class Alarm:
    """A reason to distrust the open connections to `server`, or to any server if that is None."""

    server: str | None
    # Whether they are known to be silent, so that requests should stop waiting on them too.
    silent: bool = False


class Servers:
    """The addresses of one cluster, the one in use, and the clients that want news of them.

    A manager has two clients on two threads, so that a busy reconciler cannot delay a renewal.
    The election's client notices a dead server first, and tells the other through this object.
    Any thread may call any method.
    """

    def __init__(self, config: Config) -> None:
        self._configured = config.servers or (config.server,)
        self.addresses = self._configured
        self.current = self.addresses[0]
        # How often etcd has been seen to go back in time. Older versions mean nothing any more.
        self.restores = 0
        # When a request that had raised an alarm was answered after all, on the monotonic clock.
        self.false_alarm_at = -inf
        # Held by the one client that keeps the learnt addresses current.
        self.learning = threading.Lock()
        self._changing = threading.Lock()
        # The moves logged since any server last answered. An outage goes round them endlessly.
        self._logged: set[tuple[str, str]] = set()
        self._listeners: list[Callable[[Alarm], None]] = []

    @classmethod
    def of(cls, config: Config) -> "Servers":
        return _shared.setdefault(config, cls(config))

    def subscribe(self, listener: Callable[[Alarm], None]) -> None:
        """Have `listener` called with each alarm, on the thread that raised the alarm."""
        self._listeners.append(listener)

    def unsubscribe(self, listener: Callable[[Alarm], None]) -> None:
        self._listeners.remove(listener)

    def learn(self, addresses: Sequence[str]) -> None:
        """Add the servers' own addresses. The configured ones stay, as the last resort."""
        self.addresses = tuple(dict.fromkeys([*addresses, *self._configured]))

    def is_learnt(self, server: str) -> bool:
        return server not in self._configured

    def after(self, server: str) -> list[str]:
        """Every other address, in the order in which to try them when `server` fails."""
        addresses = self.addresses
        index = addresses.index(server) if server in addresses else -1
        return [*addresses[index + 1 :], *addresses[: max(index, 0)]]

    def leave(self, server: str, successor: str, reason: str, *, silent: bool = False) -> None:
        """Use `successor` in place of `server`, and give up the connections to `server`.

        Behind a load balancer, the successor is the same address on new connections.
        """
        with self._changing:
            if moved := self.current == server != successor:
                self.current = successor
        if moved and (server, successor) not in self._logged:
            self._logged.add((server, successor))
            log.info("moving from the API server %s to %s: %s", server, successor, reason)
        elif silent and not moved:
            log.info("reconnecting to the API server %s: %s", server, reason)
        if moved or silent:
            self._raise(Alarm(server, silent))

    def answered(self) -> None:
        """Note that some server works, so that the next move is news again."""
        self._logged.clear()

    def reopen_watches(self, server: str | None = None) -> None:
        """Have every watch continue from its last version, on a new connection."""
        self._raise(Alarm(server))

    def went_back(self) -> None:
        """Have every cache list again, because etcd was restored from a snapshot."""
        self.restores += 1
        self.reopen_watches()

    def _raise(self, alarm: Alarm) -> None:
        for listener in list(self._listeners):
            listener(alarm)


_shared: WeakValueDictionary[Config, Servers] = WeakValueDictionary()
