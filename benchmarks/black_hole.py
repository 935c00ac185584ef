"""A TCP relay on loopback that can fall silent, as a network does when it drops every packet."""

import asyncio
import contextlib
from typing import Self

from yarl import URL


class Relay:
    def __init__(self, upstream: str) -> None:
        self.silent = False
        self._upstream = URL(upstream)
        self._writers: list[asyncio.StreamWriter] = []

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.append(writer)
        if self.silent:
            return
        replies, requests = await asyncio.open_connection(self._upstream.host, self._upstream.port)
        self._writers.append(requests)
        await asyncio.gather(self._copy(reader, requests), self._copy(replies, writer))

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError):
            while data := await source.read(65536):
                if not self.silent:
                    sink.write(data)
        # Not even the end of a connection crosses a black hole.
        if not self.silent:
            sink.close()
