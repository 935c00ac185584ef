"""What a reconciler does besides reading and writing objects: evict, scale, exec and the like."""

import asyncio
import re
import subprocess
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.kube.client import JSON, MERGE_PATCH
from tenure.kube.errors import Unreachable
from tenure.kube.resources import PODS, Object, Resource
from tenure.runtime.client.call import Addressing
from tenure.runtime.types.convert import to_plain
from tenure.text import printable

ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
MOST_OUTPUT = 16 * 2**20
PATH = re.compile(r"/[\w./%:~@=,+-]*", re.ASCII)
# The first byte of each of an exec's messages. The protocol's version 5 adds CLOSE.
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255
PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
STDIN_CHUNK = 32 * 2**10


class Operations(Addressing):
    """The part of `Kube` that acts through subresources. A pod or an account may be just a name."""

    async def evict(self, pod: object, *, grace: Duration | None = None) -> None:
        """Evict `pod`, if it is still there. A disruption budget refuses with status 429."""
        path, metadata = await self._named(PODS, pod, "eviction")
        options: Object = {"preconditions": {"uid": metadata.get("uid")}}
        if grace is not None:
            options["gracePeriodSeconds"] = round(seconds(grace, "grace period"))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
        body = eviction | {"metadata": {"name": metadata["name"]}}
        await self._requests.unless_replaced(PODS, self._requests.write(PODS, "POST", path, body))

    async def scale(self, obj: object, replicas: int) -> Object:
        """Set the number of replicas through the scale subresource, and return the Scale."""
        resource, path, metadata = await self._locate(obj, "scale")
        patch: Object = {"spec": {"replicas": replicas}}
        if metadata.get("uid"):
            patch["metadata"] = {"uid": metadata["uid"]}
        return await self._requests.write(resource, "PATCH", path, patch, MERGE_PATCH)

    async def token(
        self, account: object, *, audiences: Sequence[str] = (), expires: Duration = "1h"
    ) -> str:
        """Request a token for a ServiceAccount."""
        path, _ = await self._named(ACCOUNTS, account, "token")
        spec = {
            "audiences": [audiences] if isinstance(audiences, str) else list(audiences),
            "expirationSeconds": round(seconds(expires, "token's life", longest_hours=inf)),
        }
        answer = await self._requests.write(ACCOUNTS, "POST", path, {"spec": spec})
        return str(answer["status"]["token"])

    async def logs(
        self, pod: object, *, container: str = "", tail: int | None = None, previous: bool = False
    ) -> str:
        """Return a container's log, or its last `tail` lines."""
        path, metadata = await self._named(PODS, pod, "log")
        wanted = {"container": container, "tailLines": tail, "previous": previous or None}
        params: dict[str, Any] = {k: v for k, v in wanted.items() if v not in (None, "")}
        self._requests.check_if_leading()
        content = await self._access.client.read_bytes(path, params, 60, MOST_OUTPUT + 1)
        if len(content) > MOST_OUTPUT:
            raise TenureError(
                f"the log of {metadata['name']} is over {MOST_OUTPUT >> 20} MiB; give tail="
            )
        return content.decode(errors="replace")

    async def exec(
        self,
        pod: object,
        command: Sequence[str],
        *,
        container: str = "",
        stdin: bytes | None = None,
        timeout: Duration = "1m",
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command in a container to its end. A failing command is no error."""
        if isinstance(command, str) or not command:
            raise TenureError('give the command as a list of words, as in ["sh", "-c", "date"]')
        path, metadata = await self._named(PODS, pod, "exec")
        query = [("command", word) for word in command] + [("stdout", "1"), ("stderr", "1")]
        query += [("container", container)] * bool(container) + [("stdin", "1")] * bool(stdin)
        target, what = f"{path}?{urlencode(query)}", f"{command[0]} in {metadata['name']}"
        self._requests.check()
        try:
            async with (
                asyncio.timeout(seconds(timeout, "timeout")),
                self._access.client.websocket(target, PROTOCOLS, self._requests.check) as socket,
            ):
                streams = await _converse(socket, stdin, what)
        except TimeoutError:
            raise Unreachable(f"{what} did not end within {timeout}, and may still run") from None
        code = _exit_code(streams[STATUS], what)
        return subprocess.CompletedProcess(command, code, streams[STDOUT], streams[STDERR])

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        params: Mapping[str, str | int] | None = None,
        content_type: str = JSON,
    ) -> Object:
        """Send any request that is answered with a JSON object. Caches do not hear of it first."""
        if not PATH.fullmatch(path):
            raise TenureError(
                f"{path[:200]!r} is not an API path; give a percent-encoded one such as /version, "
                "and its query as params="
            )
        self._requests.check_if_leading()
        options = {"body": to_plain(body), "params": params, "content_type": content_type}
        return await self._requests.send(method.upper(), path, **options)

    async def _named(self, resource: Resource, obj: object, sub: str) -> tuple[str, Object]:
        """The path and metadata of an object of `resource`, or of a `[namespace/]name`."""
        if isinstance(obj, str):
            namespace, _, name = obj.rpartition("/")
            return self._path(resource, namespace, name, sub), {"name": name}
        found, path, metadata = await self._locate(obj, sub)
        if found != resource:
            raise TenureError(f"a {found.kind} has no {sub}; give a {resource.kind}, or its name")
        return path, metadata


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
