"""Carries loopback ports to the API servers: `python -m tenure.sandbox.nodes.relay HUB PORT...`.

A socket stays in the network namespace that made it. The relay listens on the host, moves into the
hub by running itself again, and listens there too. A master's URL then works on both sides.
"""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from functools import partial

from tenure.sandbox.nodes import layout

INSIDE = "--inside"


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()


async def _carry(master: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        answers, requests = await asyncio.open_connection(
            layout.master_address(master), layout.API_PORT
        )
    except OSError:
        writer.transport.abort()
    else:
        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _serve(descriptors: list[str]) -> None:
    for master, descriptor in enumerate(descriptors):
        outside = socket.socket(fileno=int(descriptor))
        await asyncio.start_server(partial(_carry, master), *outside.getsockname())
        await asyncio.start_server(partial(_carry, master), sock=outside)
    await asyncio.Event().wait()


def main(hub: str, *ports: str) -> None:
    listeners = [socket.create_server(("127.0.0.1", int(port))).detach() for port in ports]
    for descriptor in listeners:
        os.set_inheritable(descriptor, True)
    enter = ["nsenter", f"--target={hub}", "--user", "--net", "--preserve-credentials"]
    again = [sys.executable, "-P", "-m", "tenure.sandbox.nodes.relay", INSIDE]
    os.execvp(enter[0], [*enter, *again, *map(str, listeners)])


if __name__ == "__main__":
    if sys.argv[1] == INSIDE:
        asyncio.run(_serve(sys.argv[2:]))
    else:
        main(*sys.argv[1:])
