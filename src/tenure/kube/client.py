"""Requests and watches. No write is ever sent twice."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import unquote, urlencode, urlsplit

import aiohttp
import msgspec
from yarl import URL

from tenure.kube.connection.failures import explain
from tenure.kube.connection.servers import Servers
from tenure.kube.credentials import Credentials
from tenure.kube.errors import ApiError, KubeError, Unreachable
from tenure.kube.resources import Object
from tenure.kube.settings import Config
from tenure.text import printable

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
MAX_EVENT_BYTES = 32 * 2**20  # an object is at most 1.5 MiB in etcd, but JSON escapes swell it
WATCH_SECONDS = (300, 600)
WATCH_GRACE = 15.0

Params = Mapping[str, str | int]


class _Event(msgspec.Struct):
    type: str
    object: Object


_decode_object = msgspec.json.Decoder(Object).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Client:
    """Connections to one cluster, on one event loop. Every failure is a `KubeError`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.servers = Servers.of(config)
        self.last_server = config.server
        # Called with the method and the status of each answer.
        self.on_answer: Callable[[str, int], None] = lambda method, status: None
        self._credentials = Credentials(config)
        self._date: tuple[str, float] | None = None
        self._session = aiohttp.ClientSession(
            connector=_connector(config.proxy),
            proxy=config.proxy if config.proxy.startswith("http") else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            # aiohttp rounds its limits up to whole seconds, so ours are asyncio's.
            timeout=aiohttp.ClientTimeout(),
            headers={"User-Agent": "tenure"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()
        await self._credentials.close()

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
    ) -> Object:
        """Send `body` as JSON to the percent-encoded `path`. `timeout` covers every step."""
        headers, data = {"Accept": accept}, None
        if body is not None:
            headers["Content-Type"], data = content_type, msgspec.json.encode(body)
        with self._failures():
            async with (
                asyncio.timeout(timeout),
                await self._send(method.upper(), path, params, headers, data) as response,
            ):
                return _decode_object(await response.read())

    @asynccontextmanager
    async def watch(
        self, path: str, *, params: Params | None = None, accept: str = JSON, timeout: float = 30.0
    ) -> AsyncIterator[AsyncIterator[tuple[str, Object]]]:
        """Open a watch within `timeout`, and give its `(type, object)` events until it ends."""
        query = {"watch": 1, "timeoutSeconds": random.randint(*WATCH_SECONDS), **(params or {})}
        with self._failures():
            async with asyncio.timeout(timeout):
                response = await self._send("GET", path, query, {"Accept": accept}, None)
        # A server that outlasts its own limit is behind a dead connection.
        deadline = asyncio.get_running_loop().time() + int(query["timeoutSeconds"]) + WATCH_GRACE
        try:
            async with aclosing(self._events(response.content, deadline)) as events:
                yield events
        finally:
            response.close()

    async def _events(
        self, stream: aiohttp.StreamReader, deadline: float
    ) -> AsyncGenerator[tuple[str, Object]]:
        pending = bytearray()
        with self._failures():
            while True:
                async with asyncio.timeout_at(deadline):
                    chunk = await stream.readany()
                if not chunk:
                    break
                pending += chunk
                lines: list[bytearray] = []
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                for line in filter(bytearray.strip, lines):
                    event = _decode_event(line)
                    if event.type == "ERROR":
                        code = event.object.get("code")
                        raise ApiError(code if isinstance(code, int) else 500, event.object)
                    yield event.type, event.object
                if len(pending) > MAX_EVENT_BYTES:
                    raise self._unreachable(f"a watch event is over {MAX_EVENT_BYTES >> 20} MiB")
        if pending.strip():
            raise self._unreachable("the answer was cut off")

    async def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        headers: dict[str, str],
        data: bytes | None,
    ) -> aiohttp.ClientResponse:
        """Return a successful response whose body is still to be read."""
        query = f"?{urlencode(params)}" if params else ""
        url = URL(self.config.server + path + query, encoded=True)
        reading = method == "GET"
        may_retry = reading
        while True:
            if self._session.closed:
                raise self._unreachable("the client is closed")
            credential = await self._credentials.current()
            bearer = [("Authorization", f"Bearer {credential.token}")] if credential.token else []
            try:
                response = await self._session.request(
                    method,
                    url,
                    headers=[*headers.items(), *self.config.headers, *bearer],
                    data=data,
                    ssl=credential.tls,
                    allow_redirects=False,
                    middlewares=() if reading else (self._send_once,),
                )
            except asyncio.CancelledError:
                # What silenced this connection has probably silenced the idle ones too.
                self._credentials.redial(credential)
                raise
            self.on_answer(method, response.status)
            # A proxy's error page carries the proxy's clock.
            if response.content_type == JSON and (date := response.headers.get("Date")):
                self._date = date, time.monotonic()
            if 200 <= response.status < 300:
                return response
            if response.status == 401:
                self._credentials.reject(credential)
            async with response:
                error = _api_error(response, await response.read())
            if not (may_retry and response.status == 401):
                raise error
            may_retry = False

    async def _send_once(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # aiohttp resends a PUT or DELETE when it sees one of its own connection errors.
        with self._failures():
            return await handler(request)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except KubeError:
            raise
        except Exception as error:
            cause = explain(error)
            if isinstance(error, TimeoutError) and self._credentials.refreshing:
                cause += " waiting for the credential plugin"
            raise self._unreachable(cause) from None

    def _unreachable(self, cause: str) -> Unreachable:
        proxy = self.config.proxy
        route = f" through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]}" if proxy else ""
        return Unreachable(printable(f"cannot reach {self.config.server}{route}: {cause}"))


def _connector(proxy: str) -> aiohttp.TCPConnector:
    # Watches hold their connections, so a limit on the pool could starve a renewal.
    pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": 60}
    if not proxy.startswith("socks"):
        return aiohttp.TCPConnector(**pool)
    from aiohttp_socks import ProxyConnector

    url = urlsplit(proxy)
    return ProxyConnector(
        host=url.hostname or "",
        port=url.port or 1080,
        username=url.username and unquote(url.username),
        password=url.password and unquote(url.password),
        rdns=True,
        **pool,
    )


def _api_error(response: aiohttp.ClientResponse, content: bytes) -> ApiError:
    try:
        body = _decode_object(content)
    except (ValueError, msgspec.DecodeError, RecursionError):
        body = {}
    delay = response.headers.get("Retry-After", "")
    return ApiError(
        response.status,
        body if body.get("kind") == "Status" else {},
        float(delay) if delay.isdecimal() else None,
    )
