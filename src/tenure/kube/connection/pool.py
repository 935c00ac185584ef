"""The connection pool: sockets that notice a dead peer, and idle ones that can be retired."""

import socket
import time
from asyncio.sslproto import SSLProtocol
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

from tenure.concurrency import fair_timeout

# A watch sends nothing, so only keepalive probes can show that its peer has lost power. The user
# timeout ends a connection whose probes, or whose data, go unacknowledged for that long.
TCP_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 4, "TCP_USER_TIMEOUT": 6000}
FIRST_DIAL_LIMIT, SHORTEST_DIAL_LIMIT = 1.0, 0.5
_NO_LIMIT = aiohttp.ClientTimeout()
# asyncio gives each TLS connection a buffer of 256 KiB, and each watch has a connection. The size
# only sets how much one system call reads, and there is no setting for one connection.
SSLProtocol.max_size = 2**13


class NotSent(Exception):
    """No connection could be opened, so even a write may still be sent elsewhere."""


class Pool(aiohttp.TCPConnector):
    """One client's connections to all of its servers."""

    def __init__(self, **options: Any) -> None:
        # Watches hold their connections, so a limit on the pool could starve a renewal.
        super().__init__(limit=0, keepalive_timeout=60, **options)
        # How long a new connection may take before another is tried. It follows the network.
        self.dial_limit = FIRST_DIAL_LIMIT
        self._dialled_at: WeakKeyDictionary[object, float] = WeakKeyDictionary()
        self._retired_at = 0.0

    def retire(self) -> None:
        """Keep later requests off every connection that is open now."""
        self._retired_at = time.monotonic()

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        while True:
            started = time.monotonic()
            try:
                async with fair_timeout(timeout.connect):
                    limits = _NO_LIMIT if timeout.connect else timeout
                    connection = await super().connect(req, traces, limits)
            except Exception as error:
                raise NotSent from error
            transport, dialled_at = connection.transport, self._dialled_at.get(connection.protocol)
            if transport and dialled_at is None:
                self._dialled_at[connection.protocol] = now = time.monotonic()
                # It rises only gradually, so that one slow handshake does not delay a failover.
                wanted = max(4 * (now - started), SHORTEST_DIAL_LIMIT)
                self.dial_limit = min(wanted, 1.5 * self.dial_limit)
                _keep_alive(transport.get_extra_info("socket"))
            elif transport and dialled_at and dialled_at < self._retired_at:
                # Closing it in good order would wait for a peer that may be gone.
                transport.abort()
                connection.close()
                continue
            return connection


def _keep_alive(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in TCP_OPTIONS.items():
        if hasattr(socket, name):  # Only Linux has all of them.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def allow_pauses(sock: socket.socket | None) -> None:
    """Let the peer stop reading for as long as it likes. Keepalive probes still go out.

    The user timeout also ends a connection whose peer is alive but has no room for more data.
    """
    if sock and hasattr(socket, "TCP_USER_TIMEOUT"):
        with suppress(OSError):  # It has closed already, which its reader will find out.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)


def new_pool(proxy: str) -> Pool:
    if not proxy.startswith("socks"):
        return Pool()
    from aiohttp_socks import ProxyConnector

    class SocksPool(Pool, ProxyConnector):
        """A pool whose connections go through a SOCKS proxy."""

    url = urlsplit(proxy)
    return SocksPool(
        host=url.hostname or "",
        port=url.port or 1080,
        username=url.username and unquote(url.username),
        password=url.password and unquote(url.password),
        rdns=True,
    )
