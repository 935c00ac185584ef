"""Requests and watches. No write is sent twice, unless its caller names a policy for that."""

import asyncio
import random
import re
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from math import inf
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from tenure.concurrency import FairTimer, Slots
from tenure.kube.config.settings import Config
from tenure.kube.connection.endpoints import keep_learning
from tenure.kube.connection.failures import explain, unreachable
from tenure.kube.connection.refusals import api_error, log_warnings
from tenure.kube.connection.servers import Servers
from tenure.kube.connection.transport import Reopen, Request, Transport
from tenure.kube.decoding import decode_event, decode_object, decode_page, unread
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object
from tenure.kube.retry import Retrier, Retry

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
MAX_EVENT_BYTES = 32 * 2**20  # an object is at most 1.5 MiB in etcd, but JSON escapes swell it
WATCH_SECONDS = (300, 600)
# A watch usually gets a bookmark each minute, but the API promises none. So a longer silence is no
# failure, only a reason to open the watch again.
WATCH_SILENCE = 70.0
# A watch that stays silent for this long past its own timeout has a dead connection.
WATCH_OVERDUE = 2.0
GROUP_VERSION = re.compile(r"/apis/([^/]+/[^/]+)/.")

T = TypeVar("T")
Params = Mapping[str, str | int]


def fails_to_convert(error: BaseException) -> bool:
    """Whether a conversion webhook was reached, and refused an object. Only the message tells."""
    message = error.message if isinstance(error, ApiError) else ""
    return "conversion webhook for" in message and 'failed: Post "' not in message


class Client:
    """The Kubernetes API of one cluster, on one event loop. Every failure is a `KubeError`.

    A command that reads every kind there is turns `deprecations` off: its user chose none of them.
    """

    def __init__(self, config: Config, *, deprecations: bool = True) -> None:
        self.config = config
        self.servers = Servers.of(config)
        # Called with the method and the status of each answer, which came from `last_server`.
        self.on_answer: Callable[[str, int], None] = lambda method, status: None
        self.last_server = self.servers.current
        # By apiVersion, the 404s that were about no object, and so cast doubt on its discovery.
        self.unserved: Counter[str] = Counter()
        self._deprecations = deprecations
        self._transport = Transport(config, self.servers)
        self.check_backends = self._transport.check_backends
        self.websocket = self._transport.websocket
        # Each list that is under way needs a connection, beside those that the watches hold.
        self._listing = Slots()
        self._retrier = Retrier(self.is_ready)
        self._date: tuple[str, float] | None = None
        self._learning: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if learning := self._learning:
            self._learning = None
            learning.cancel()
            self.servers.learning.release()
            await asyncio.wait([learning])
        await self._transport.close()

    async def is_ready(self) -> bool:
        """Whether the server in use says that it has finished starting."""
        return await self._transport.probe(self.servers.current)

    def server_time(self) -> float | None:
        """Return the server's wall clock, or None before it has answered.

        A Date header has whole seconds, so this is behind by up to one, plus the latency.
        """
        if self._date is None:
            return None
        date, received = self._date
        try:
            return parsedate_to_datetime(date).timestamp() + time.monotonic() - received
        except (ValueError, OverflowError):
            return None

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = 30.0,
        prompt: bool = False,
        retry: Retry | None = None,
    ) -> Object:
        """Send `body` as JSON to the percent-encoded `path`, and wait `timeout` for the answer.

        Without `retry`, a read gets `Retry.READING` and a write is sent once. So is a `prompt`
        request, such as a renewal, since its sender has a deadline; and if it hangs, another
        server is sought at once.
        """
        method, headers, data = method.upper(), {"Accept": accept}, None
        if body is not None:
            headers["Content-Type"], data = content_type, msgspec.json.encode(body)
            if why := unread(data):
                raise KubeError(f"not writing {path} from an object that was read in part: {why}")

        async def receive(server: str, response: aiohttp.ClientResponse) -> Object:
            async with response:
                await self._check(server, response)
                return decode_object(await response.read())

        request = Request(method, path, _query(params), headers, data, receive, prompt)
        return await self._send(request, timeout, retry)

    async def read_page(
        self,
        path: str,
        params: Params,
        accept: str,
        timeout: float,
        most_bytes: float = inf,
        raw: bool = False,
    ) -> tuple[Object | None, int]:
        """Return one page of a list and its size, or None for a page of over `most_bytes`."""

        async def receive(
            server: str, response: aiohttp.ClientResponse
        ) -> tuple[Object | None, int]:
            async with response:
                await self._check(server, response)
                content = await _read_up_to(response, most_bytes)
                if len(content) > most_bytes:
                    return None, len(content)
                return decode_page(bytes(content), raw=raw), len(content)

        request = Request("GET", path, _query(params), {"Accept": accept}, None, receive)
        async with self._listing.take():
            return await self._send(request, timeout)

    async def read_bytes(self, path: str, params: Params, timeout: float, most_bytes: int) -> bytes:
        """Return the first `most_bytes` of an answer that is not JSON, such as a log."""

        async def receive(server: str, response: aiohttp.ClientResponse) -> bytes:
            async with response:
                await self._check(server, response)
                return bytes((await _read_up_to(response, most_bytes))[:most_bytes])

        request = Request("GET", path, _query(params), {"Accept": "*/*"}, None, receive)
        return await self._send(request, timeout)

    @asynccontextmanager
    async def watch(
        self,
        path: str,
        *,
        params: Params | None = None,
        accept: str = JSON,
        timeout: float = 30.0,
        raw: bool = False,
    ) -> AsyncIterator[AsyncIterator[tuple[str, Object]]]:
        """Open a watch within `timeout`, and give its `(type, object)` events until it ends.

        It also ends, with no error, after a long silence or when its connection is in doubt.
        With `raw`, only the metadata is decoded, as by `decoding.raw_object`.
        """
        query: Params = {
            "watch": 1,
            "timeoutSeconds": random.randint(*WATCH_SECONDS),
            **(params or {}),
        }

        async def receive(server: str, response: aiohttp.ClientResponse) -> aiohttp.ClientResponse:
            await self._check(server, response)
            self._transport.watches[response] = server
            return response

        request = Request("GET", path, _query(query), {"Accept": accept}, None, receive, watch=True)
        response = await self._send(request, timeout)
        self._start_learning()
        try:
            async with aclosing(
                self._events(response, int(query["timeoutSeconds"]), raw)
            ) as events:
                yield events
        finally:
            del self._transport.watches[response]
            response.close()

    async def _events(
        self, response: aiohttp.ClientResponse, timeout: int, raw: bool
    ) -> AsyncGenerator[tuple[str, Object]]:
        failed = partial(unreachable, self.config, self._transport.watches[response])
        server, short = self._transport.watches[response], timeout < WATCH_SILENCE
        silence = timeout if short else WATCH_SILENCE - WATCH_OVERDUE
        pending, chunks = bytearray(), _Chunks(response, silence)
        try:
            while chunk := await chunks.read():
                pending += chunk
                lines: list[bytearray] = []
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                for line in filter(bytearray.strip, lines):
                    kind, obj = decode_event(bytes(line), raw=raw)
                    if kind == "ERROR":
                        code = obj.get("code")
                        raise ApiError(code if isinstance(code, int) else 500, obj)
                    yield kind, obj
                if len(pending) > MAX_EVENT_BYTES:
                    raise failed(f"a watch event is over {MAX_EVENT_BYTES >> 20} MiB")
        except Reopen:
            if short and chunks.fell_silent:
                # Whatever has silenced this connection has probably silenced the others too.
                self.servers.reopen_watches(server)
            return
        except KubeError:
            raise
        except Exception as error:
            raise failed(explain(error)) from None
        finally:
            chunks.timer.cancel()
        if pending.strip():
            raise failed("the answer was cut off")

    async def _send(self, request: Request[T], timeout: float, retry: Retry | None = None) -> T:
        send = partial(self._transport.send, request, timeout)
        try:
            if not retry and (request.method != "GET" or request.prompt):
                return await send()
            return await self._retrier.run(retry or Retry.READING, send)
        except ApiError as error:
            unserved = error.status == 404 and not error.details.get("kind")
            if unserved and (found := GROUP_VERSION.match(request.path)):
                self.unserved[found[1]] += 1
            raise

    async def _check(self, server: str, response: aiohttp.ClientResponse) -> None:
        """Take in the headers of an answer, and raise unless it is a success."""
        self.last_server = server
        self.on_answer(response.method, response.status)
        log_warnings(response, deprecations=self._deprecations)
        # A proxy's error page carries the proxy's clock.
        if response.content_type == JSON and (date := response.headers.get("Date")):
            self._date = date, time.monotonic()
        if not 200 <= response.status < 300:
            async with response:
                error = api_error(response, await response.read())
            # A server whose own cache cannot convert an object says 429, but waiting does not help.
            raise ApiError(500, error.body) if fails_to_convert(error) else error

    def _start_learning(self) -> None:
        """Only a client that watches lives long enough to need the other servers' addresses."""
        config = self.config
        wanted = config.in_cluster and not config.servers and not config.proxy
        if wanted and self.servers.learning.acquire(blocking=False):
            read = partial(self.request, "GET")
            self._learning = asyncio.create_task(
                keep_learning(self.servers, read, self._transport.probe)
            )


class _Chunks:
    """Reads a watch, and raises `Reopen` once it is overdue. One timer serves many reads."""

    def __init__(self, response: aiohttp.ClientResponse, silence: float) -> None:
        self.fell_silent, self._silence = False, silence
        self._content, self._loop = response.content, asyncio.get_running_loop()
        self._waiting_since = inf
        self.timer: asyncio.TimerHandle | FairTimer
        self._check()

    async def read(self) -> bytes:
        self._waiting_since = self._loop.time()
        try:
            return await self._content.readany()
        finally:
            self._waiting_since = inf

    def _check(self) -> None:
        if (left := self._silence - max(self._loop.time() - self._waiting_since, 0)) > 0:
            self.timer = self._loop.call_later(left, self._check)
        else:
            self.timer = FairTimer(WATCH_OVERDUE, partial(self._give_up, self._waiting_since))

    def _give_up(self, silent_since: float) -> None:
        if self._waiting_since == silent_since:
            self.fell_silent = True
            self._content.set_exception(Reopen())
        else:
            self._check()


def _query(params: Params | None) -> str:
    return _encoded(*[(key, str(value)) for key, value in params.items()]) if params else ""


@lru_cache(64)
def _encoded(*pairs: tuple[str, str]) -> str:
    """Nearly all writes have the same query."""
    return f"?{urlencode(pairs)}"


async def _read_up_to(response: aiohttp.ClientResponse, most_bytes: float) -> bytearray:
    content = bytearray()
    while len(content) <= most_bytes and (chunk := await response.content.readany()):
        content += chunk
    return content
