"""One address in front of several servers."""

import asyncio
import itertools
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class Connection:
    """A connection through the balancer: the client's own port, and the index of its backend."""

    client_port: int
    backend: int
    open: bool = True
    # Whether its bytes are dropped, as by a backend that has frozen.
    silent: bool = False


class Balancer:
    """A round-robin TCP balancer with no health checks, like a Service with stale endpoints.

    `servers` are URLs, and so is `url`. TLS passes through untouched. While `pinned` is the index
    of a server, every new connection goes there. `connections` lists all that were ever accepted.
    `listener` is a bound socket to accept them on, such as one from another network namespace.
    """

    def __init__(self, servers, pinned=None, listener=None):
        self.pinned = pinned
        self.connections = []
        self._servers = [urlsplit(server) for server in servers]
        self._turns = itertools.cycle(range(len(servers)))
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self._ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        assert self._ready.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def backends(self):
        """The backend of each open connection, oldest first."""
        return [each.backend for each in list(self.connections) if each.open]

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _serve(self):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._forward, sock=self._listener)
        self._ready.set()
        await self._closing.wait()
        listener.close()

    async def _forward(self, reader, writer):
        backend = next(self._turns) if self.pinned is None else self.pinned
        connection = Connection(writer.get_extra_info("peername")[1], backend)
        self.connections.append(connection)
        server, writers = self._servers[backend], [writer]
        try:
            # Closing the balancer cancels this task, which asyncio's streams would log as an error.
            with suppress(OSError, asyncio.CancelledError):
                replies, requests = await asyncio.open_connection(server.hostname, server.port)
                writers.append(requests)
                copies = [_copy(reader, requests, connection), _copy(replies, writer, connection)]
                tasks = [asyncio.create_task(copy) for copy in copies]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in tasks:
                    task.cancel()
        finally:
            connection.open = False
            for each in writers:
                each.close()


async def _copy(reader, writer, connection):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(b"" if connection.silent else data)
            await writer.drain()
