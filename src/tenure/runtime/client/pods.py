"""What a reconciler does with a pod's subresources: evict it, read its log and run a command."""

import asyncio
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

import aiohttp
import msgspec

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.kube.errors import Unreachable
from tenure.kube.resources import Object
from tenure.runtime.client.call import Call, Target
from tenure.runtime.client.requests import Requests
from tenure.text import printable

MOST_OUTPUT = 16 * 2**20
# The first byte of each of an exec's messages. The protocol's version 5 adds CLOSE.
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255
PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
STDIN_CHUNK = 32 * 2**10


async def evict(requests: Requests, target: Target, grace: Duration | None) -> None:
    period = {} if grace is None else {"gracePeriodSeconds": round(seconds(grace, "grace period"))}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": target.name}}

    async def send(preconditions: Object) -> Object:
        # A refused eviction may already have used up some of a budget, so no version is named.
        options = period | {"preconditions": {"uid": preconditions["uid"]}}
        return await requests.write_once(target, "POST", eviction | {"deleteOptions": options})

    await requests.remove(replace(target, subresource=None), send)


async def logs(call: Call, target: Target, wanted: Object) -> str:
    params = {key: value for key, value in wanted.items() if value not in (None, "")}
    if call.term:
        call.term.check()
    content = await call.access.client.read_bytes(target.path, params, 60, MOST_OUTPUT + 1)
    if len(content) > MOST_OUTPUT:
        raise TenureError(f"the log of {target.name} is over {MOST_OUTPUT >> 20} MiB; give tail=")
    return content.decode(errors="replace")


async def run(
    call: Call,
    target: Target,
    command: Sequence[str],
    container: str,
    stdin: bytes | None,
    timeout: Duration,
) -> subprocess.CompletedProcess[bytes]:
    if isinstance(command, str) or not command:
        raise TenureError('give the command as a list of words, as in ["sh", "-c", "date"]')
    query = [("command", word) for word in command] + [("stdout", "1"), ("stderr", "1")]
    query += [("container", container)] * bool(container) + [("stdin", "1")] * bool(stdin)
    path, what = f"{target.path}?{urlencode(query)}", f"{command[0]} in {target.name}"
    (check := call.leading().check)()
    try:
        async with (
            asyncio.timeout(seconds(timeout, "timeout")),
            call.access.client.websocket(path, PROTOCOLS, check) as socket,
        ):
            streams = await _converse(socket, stdin, what)
    except TimeoutError:
        raise Unreachable(f"{what} did not end within {timeout}, and may still run") from None
    code = _exit_code(streams[STATUS], what)
    return subprocess.CompletedProcess(command, code, streams[STDOUT], streams[STDERR])


async def _converse(
    socket: aiohttp.ClientWebSocketResponse, stdin: bytes | None, what: str
) -> dict[int, bytes]:
    async def feed(data: bytes) -> None:
        for start in range(0, len(data), STDIN_CHUNK):
            await socket.send_bytes(bytes([STDIN]) + data[start : start + STDIN_CHUNK])
        await socket.send_bytes(bytes([CLOSE, STDIN]))

    streams = {number: bytearray() for number in (STDOUT, STDERR, STATUS)}
    # Fed meanwhile, because a command that cannot write its output stops reading its input.
    feeding = [asyncio.create_task(feed(stdin))] if stdin else []
    try:
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY and message.data[1:]:
                streams.setdefault(message.data[0], bytearray()).extend(message.data[1:])
                if sum(map(len, streams.values())) > MOST_OUTPUT:
                    raise TenureError(f"{what} printed over {MOST_OUTPUT >> 20} MiB; print less")
    finally:
        for task in feeding:
            task.cancel()
        await asyncio.gather(*feeding, return_exceptions=True)
    return {number: bytes(content) for number, content in streams.items()}


def _exit_code(content: bytes, what: str) -> int:
    try:
        status = msgspec.json.decode(content, type=Object)
    except msgspec.DecodeError:
        raise Unreachable(f"the connection closed before {what} ended; it may still run") from None
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes") or []:
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise TenureError(f"cannot run {what}: {printable(str(status.get('message')))}")
