"""Starting a replica's liaison, and tying the replica's life to it."""

import asyncio
import ctypes
import fcntl
import ipaddress
import mmap
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from math import inf
from urllib.parse import urlsplit

import msgspec

from tenure.election.campaign.peer_link import PeerLink
from tenure.election.core.liaison import News, Orders
from tenure.election.core.peering import Peering
from tenure.election.core.record import Peer
from tenure.election.peers.start import LONGEST_LINE, Start
from tenure.election.settings import Address, Settings
from tenure.errors import TenureError

START_TIMEOUT, EXIT_TIMEOUT = 30, 1
# It imports just what the replica would, whichever folder it is in.
BOOT = "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_module({!r}, run_name='__main__')"


@asynccontextmanager
async def peer_link(settings: Settings, server: str, *, lethal: bool) -> AsyncIterator[PeerLink]:
    """Run a liaison for the block. A `lethal` one kills this process if its work overruns."""
    assert settings.peer_listen
    loop = asyncio.get_running_loop()
    with ExitStack() as stack, ExitStack() as theirs:
        udp = theirs.enter_context(_listen(settings.peer_listen))
        host, port = _own_address(udp, server), udp.getsockname()[1]
        channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(channel)
        theirs.enter_context(far_end)
        theirs.callback(os.close, memory := os.memfd_create("tenure-deadline"))
        os.ftruncate(memory, 8)
        deadline = memoryview(mmap.mmap(memory, 0)).cast("d")
        deadline[0] = inf
        inherited = udp.fileno(), far_end.fileno(), memory
        start = Start(settings.holder, settings.lock, os.getpid(), lethal, *inherited)
        argv = ["-P", "-c", BOOT.format("tenure.election.peers.process")]
        process = subprocess.Popen(
            [sys.executable, *argv, msgspec.json.encode(start).decode(), *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=inherited,
            start_new_session=True,
        )
        stack.callback(_end, process, channel)
        theirs.close()
        channel.setblocking(False)
        key, lifeline = await _greeting(channel)
        stack.callback(os.close, lifeline)
        me = Peer(settings.holder, host, port, key)

        def send(orders: Orders) -> None:
            channel.send(msgspec.msgpack.encode(orders))

        def take_news() -> None:
            # Only the last counts. An earlier one's deadline may have passed while it waited.
            line = None
            with suppress(BlockingIOError, ConnectionError):
                while line := channel.recv(LONGEST_LINE):
                    pass
            if line:
                link.receive(msgspec.msgpack.decode(line, type=News))
            elif line is not None:
                loop.remove_reader(channel)
                link.crash(TenureError("the process that speaks to the peers has been killed"))

        link = PeerLink(Peering(me, lambda: deadline[0]), send, settings)
        link.pid = process.pid
        if lethal:
            stack.enter_context(_dying_with(lifeline))
        loop.add_reader(channel, take_news)
        stack.callback(loop.remove_reader, channel)
        yield link


def _listen(address: Address) -> socket.socket:
    host, port = address
    both = not host and socket.has_dualstack_ipv6()
    try:
        family, *_, place = socket.getaddrinfo(host or ("::" if both else "0.0.0.0"), port)[0]
        with ExitStack() as failing:
            udp = failing.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            if both:
                udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            udp.bind(place)
            failing.pop_all()
    except (OSError, UnicodeError) as error:
        raise TenureError(
            f"cannot listen on {host or ''}:{port}: {error}; "
            "choose another address for --peer-listen"
        ) from None
    return udp


def _own_address(udp: socket.socket, server: str) -> str:
    """Where peers can reach `udp`. On all interfaces, that is the one towards the API server."""
    bound: str = udp.getsockname()[0]
    if not ipaddress.ip_address(bound).is_unspecified:
        return bound
    try:
        if pod := os.environ.get("POD_IP"):
            return str(ipaddress.ip_address(pod))
        families = socket.AF_INET if udp.family == socket.AF_INET else socket.AF_UNSPEC
        family, *_, place = socket.getaddrinfo(urlsplit(server).hostname, 443, families)[0]
        # This only chooses a route, and sends nothing.
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(place)
            return str(probe.getsockname()[0])
    except (OSError, ValueError) as error:
        raise TenureError(
            f"cannot tell this replica's address ({error}); give it in --peer-listen HOST:PORT"
        ) from None


async def _greeting(channel: socket.socket) -> tuple[str, int]:
    """Return the liaison's public key, and a pipe that closes when the liaison ends."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        with suppress(TimeoutError, ConnectionError):
            await asyncio.wait_for(readable.wait(), START_TIMEOUT)
            key, pipes, _, _ = socket.recv_fds(channel, LONGEST_LINE, 1)
            if pipes:
                os.set_inheritable(pipes[0], False)
                return key.decode(), pipes[0]
    finally:
        loop.remove_reader(channel)
    raise TenureError(f"the process that speaks to the peers did not start; check {sys.executable}")


@contextmanager
def _dying_with(lifeline: int) -> Iterator[None]:
    """Have the kernel end this process when the other end of the pipe closes."""
    number: int = signal.SIGKILL
    if os.getpid() == 1:
        # A container's first process is immune to that, but not to a signal that it handles.
        libc, number = ctypes.CDLL(None), signal.SIGRTMAX - 1
        libc.signal(number, libc._exit)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, number)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    try:
        yield
    finally:
        fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)


def _end(process: subprocess.Popen[bytes], channel: socket.socket) -> None:
    """Let the liaison say farewell, which a container that ends would cut short."""
    with suppress(OSError):
        channel.shutdown(socket.SHUT_RDWR)
    with suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_TIMEOUT)
    process.kill()
    process.wait()
