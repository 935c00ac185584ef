"""Looking for a silent API server behind a load balancer's one address.

The balancer may have sent only a watch to that server, and then no request hangs. So new
connections are opened, until one reaches it. Each resumes the TLS session of the last. That spares
most of a handshake's cost, and only the process that issued a session can resume it, so it also
tells whether the address leads to more than one.
"""

import asyncio
import ssl
from contextlib import suppress

from yarl import URL

from tenure.concurrency import fair_timeout
from tenure.kube.config.tls import resumed_session

PERIOD, ONE_SERVER_PERIOD = 1.0, 10.0
# How many connections in a row must reach one process: at first, and once a second has been met.
FIRST_PROOF, LATER_PROOF = 8, 120


class Backends:
    """What new connections to one address have shown of the servers behind it."""

    def __init__(self) -> None:
        self._tls: ssl.SSLContext | None = None
        self._session: ssl.SSLSession | None = None
        self._unproven = FIRST_PROOF

    @property
    def period(self) -> float:
        """The wait before the next check. A lone server's silence shows in every request."""
        return PERIOD if self._unproven else ONE_SERVER_PERIOD

    async def answer(self, url: URL, tls: ssl.SSLContext, limit: float) -> bool:
        """Whether a new connection gets any answer within `limit`."""
        offered = self._session if tls is self._tls else None
        resumed_session.set(offered)
        # Any other failure closes a connection, and so is noticed by whoever uses it.
        with suppress(OSError):
            try:
                async with fair_timeout(limit):
                    _, writer = await asyncio.open_connection(url.host, url.port, ssl=tls)
            except TimeoutError:
                self._unproven = LATER_PROOF
                return False
            finally:
                resumed_session.set(None)
            connection: ssl.SSLObject = writer.get_extra_info("ssl_object")
            if connection.session_reused:
                self._unproven = max(self._unproven - 1, 0)
            elif offered:
                self._unproven = LATER_PROOF
            # TLS 1.3 sends the next session after the handshake, and closing reads it.
            writer.close()
            async with asyncio.timeout(limit):
                await writer.wait_closed()
            self._tls, self._session = tls, connection.session
        return True
