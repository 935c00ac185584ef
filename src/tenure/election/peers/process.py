"""The liaison's process. It takes orders from its replica, and exits when the replica has gone.

It keeps the deputies' deadline in shared memory, where the work can read it at any time. A `lethal`
one also ends the work that outlasts the deadline, without the help of any Python code in either
process: a kernel timer kills the liaison, and the end of the liaison kills its replica.
"""

import mmap
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from math import inf

import msgspec

from tenure.election import clock
from tenure.election.backstop import Backstop
from tenure.election.core.liaison import STOP, Liaison, News, Orders
from tenure.election.peers.start import LONGEST_LINE, Start
from tenure.election.peers.wire import Wire

# A flood must not keep the liaison from its own heartbeats.
DATAGRAMS_A_TURN = 64
FAREWELLS = 3
OVERRUN = (
    "failed to renew lease {}: its deputies have not answered, and the work did not stop within "
    f"{STOP:g}s. Another replica is about to lead, so the process is killed\n"
)


class Process:
    """Runs a `Liaison` between its replica and the network."""

    def __init__(self, start: Start) -> None:
        self._start, self._liaison = start, Liaison(start.holder)
        self._replica = socket.socket(fileno=start.channel)
        self._udp = socket.socket(fileno=start.udp)
        self._wire = Wire(start.holder, self._udp)
        self._deadline = memoryview(mmap.mmap(start.memory, 0)).cast("d")
        self._backstop = Backstop(start.lock) if start.lethal else None
        self._told = News()
        # Made here, so that no child of the replica's can hold the end that closes when we die.
        lifeline, _ = os.pipe()
        socket.send_fds(self._replica, [self._wire.public_key.encode()], [lifeline])
        self._replica.setblocking(False)
        self._udp.setblocking(False)

    def run(self) -> None:
        liaison, inputs = self._liaison, select.poll()
        for each in (self._replica, self._udp):
            inputs.register(each, select.POLLIN)
        while self._take_orders() and (state := self._replica_state()):
            self._take_datagrams()
            for letter in liaison.advance(now := clock.now(), running=state != "T"):
                self._wire.send(*letter)
            # The deadline is in force before any election hears of the crew that sets it.
            self._deadline[0] = deadline = liaison.deadline
            last_words_at = deadline + 0.9 * STOP if self._backstop else inf
            if self._backstop:
                self._backstop.set(deadline + STOP)
            if now >= last_words_at:
                os.write(2, OVERRUN.format(self._start.lock).encode())
                break
            self._tell(liaison.news(now))
            pause = min(liaison.wake_at, last_words_at) - clock.now()
            inputs.poll(1000 * max(pause, 0))
        for letter in FAREWELLS * list(liaison.farewell(clock.now())):
            self._wire.send(*letter)

    def _take_orders(self) -> bool:
        """Return whether the replica still wants a liaison."""
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while line := self._replica.recv(LONGEST_LINE):
                    self._liaison.ordered(clock.now(), msgspec.msgpack.decode(line, type=Orders))
            return False
        return True

    def _replica_state(self) -> str:
        """Empty once it is dead. A child that it has forked may keep its socket open."""
        if os.getppid() != self._start.replica:
            return ""
        with suppress(OSError), open(f"/proc/{self._start.replica}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0].decode()
        return "unknown"

    def _take_datagrams(self) -> None:
        with suppress(OSError):
            for _ in range(DATAGRAMS_A_TURN):
                if received := self._wire.receive(self._liaison):
                    for letter in self._liaison.received(clock.now(), *received):
                        self._wire.send(*letter)

    def _tell(self, news: News) -> None:
        if news != self._told:
            # A replica that is blocked gets the latest news once it has read the earlier ones.
            with suppress(OSError):
                self._replica.send(msgspec.msgpack.encode(news))
                self._told = news


if __name__ == "__main__":
    # A service manager sends these to every process, and the replica then still has to drain.
    for name in ("TERM", "INT", "QUIT", "HUP", "USR1", "USR2"):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    Process(msgspec.json.decode(sys.argv[1], type=Start)).run()
    # The kernel's timer is still running, and tidying up would only delay the replica's end.
    os._exit(0)
