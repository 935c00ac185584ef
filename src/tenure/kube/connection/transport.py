"""Sending one request to a server that works. No write is ever sent twice."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import aiohttp
from yarl import URL

from tenure.concurrency import fair_timeout
from tenure.kube.config.credentials import Credential, Credentials
from tenure.kube.config.settings import Config
from tenure.kube.connection.backends import Backends
from tenure.kube.connection.failures import causes, explain, unreachable
from tenure.kube.connection.hangs import READY, Exchange, Hangs
from tenure.kube.connection.pool import NotSent, allow_pauses, new_pool
from tenure.kube.connection.refusals import api_error
from tenure.kube.connection.servers import Alarm, Servers
from tenure.kube.errors import ApiError, KubeError

T = TypeVar("T")

# Every API server's certificate has this name, while not every one has the server's own address.
SERVICE_NAME = "kubernetes.default.svc"
PROBE_TIMEOUT = 3.0


class Reopen(Exception):
    """Ends a watch whose connection is no longer trusted."""


@dataclass(slots=True)
class Request(Generic[T]):
    """What to send, and how to take in the answer."""

    method: str
    path: str
    query: str
    headers: dict[str, str]
    data: bytes | None
    # Called with the server and its response, whatever the status.
    receive: Callable[[str, aiohttp.ClientResponse], Awaitable[T]]
    # Whether a healthy server answers it at once, so that a hang is evidence against the server.
    prompt: bool = False
    # Whether it opens a watch, and so is repeated if it hangs when the watches are reopened.
    watch: bool = False


class Transport:
    """One event loop's connections to a cluster, which move on when a server fails."""

    def __init__(self, config: Config, servers: Servers) -> None:
        self._config = config
        self._servers = servers
        self._credentials = Credentials(config)
        self._loop = asyncio.get_running_loop()
        self._pool = new_pool(config.proxy)
        self._session = self._new_session()
        self._hangs = Hangs(servers, self.probe, self._pool.retire)
        # The open watches, each with its server. An alarm ends them with `Reopen`.
        self.watches: WeakKeyDictionary[aiohttp.ClientResponse, str] = WeakKeyDictionary()
        servers.subscribe(self._hear)

    def _new_session(self, **options: Any) -> aiohttp.ClientSession:
        proxy = self._config.proxy
        return aiohttp.ClientSession(
            connector=self._pool,
            proxy=proxy if proxy.startswith("http") else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "tenure"},
            **options,
        )

    async def close(self) -> None:
        if not self._session.closed:
            self._servers.unsubscribe(self._hear)
            await self._hangs.close()
            await self._session.close()
            await self._credentials.close()

    async def send(self, request: Request[T], timeout: float) -> T:
        """Return what `request.receive` makes of the answer. `timeout` covers every step."""
        try:
            async with asyncio.timeout(timeout):
                return await self._send(request)
        except KubeError:
            raise
        except Exception as error:
            server, cause = self._servers.current, explain(error)
            if isinstance(error, TimeoutError) and self._credentials.refreshing:
                cause += " waiting for the credential plugin"
            elif isinstance(error, TimeoutError):
                self._hangs.doubt(server)
            raise unreachable(self._config, server, cause) from None

    @asynccontextmanager
    async def websocket(
        self, target: str, protocols: Sequence[str], check: Callable[[], None]
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Open a websocket. That can start a command, so it is tried only once, after `check`."""
        credential, server = await self._credentials.current(), self._servers.current
        bearer = [("Authorization", f"Bearer {credential.token}")] if credential.token else []

        async def refuse_failures(
            request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            check()
            response = await self._send_once(request, handler)
            if response.status >= 300:
                async with response:
                    raise api_error(response, await response.read())
            return response

        try:
            async with (
                self._new_session(connector_owner=False, middlewares=[refuse_failures]) as session,
                session.ws_connect(
                    URL(server + target, encoded=True),
                    protocols=protocols,
                    headers=[*self._config.headers, *bearer],
                    ssl=credential.tls,
                    server_hostname=SERVICE_NAME if self._servers.is_learnt(server) else None,
                ) as socket,
            ):
                allow_pauses(socket.get_extra_info("socket"))
                yield socket
        except (NotSent, aiohttp.ClientError) as error:
            raise unreachable(self._config, server, explain(error)) from None

    async def probe(self, server: str, path: str = READY) -> bool:
        """Whether `server` answers a read of `path` as a working API server would."""
        with suppress(KubeError, NotSent, aiohttp.ClientError, OSError):
            async with fair_timeout(PROBE_TIMEOUT):
                credential = await self._credentials.current()
                async with await self._open(server, "GET", path, {}, None, credential) as response:
                    await response.read()
                    return response.status in (200, 404)
        return False

    async def check_backends(self) -> None:
        """Behind one address, keep opening connections in order to find a silent backend."""
        backends = Backends()
        while True:
            await asyncio.sleep(backends.period)
            url = URL(server := self._servers.current)
            if len(self._servers.addresses) > 1 or self._config.proxy or url.scheme != "https":
                continue
            with suppress(KubeError):
                tls = (await self._credentials.current()).tls
                if not await backends.answer(url, tls, self._pool.dial_limit):
                    self._hangs.met_silent_backend(server)

    async def _send(self, request: Request[T]) -> T:
        dial_limit, refusing = self._pool.dial_limit, dict[str, str]()
        may_renew = request.method == "GET"
        while True:
            if self._session.closed:
                raise unreachable(self._config, self._servers.current, "the client is closed")
            credential = await self._credentials.current()
            server = self._servers.current
            try:
                return await self._exchange(request, server, credential, dial_limit)
            except NotSent as failure:
                cause = failure.__cause__ or failure
                if isinstance(cause, TimeoutError):
                    dial_limit *= 1.5
                else:
                    refusing[server] = explain(cause)
                self._skip(server, refusing, cause)
            except _Abandoned:
                if request.method != "GET":
                    raise unreachable(self._config, server, "it fell silent") from None
            except ApiError as error:
                if error.status != 401 or not may_renew:
                    raise
                may_renew = False

    def _skip(self, server: str, refusing: dict[str, str], cause: BaseException) -> None:
        """Choose where to dial after `server` took no connection. Raise if none is left."""
        left = [each for each in (*self._servers.after(server), server) if each not in refusing]
        if not left:
            # In a fixed order, so that the log can tell a repeated failure from a new one.
            (first, why), *rest = sorted(refusing.items())
            others = "".join(f"; nor {each}: {reason}" for each, reason in rest)
            raise unreachable(self._config, first, why + others) from None
        if left[0] == server:
            self._hangs.doubt(server)
        self._servers.leave(server, left[0], explain(cause))

    async def _exchange(
        self, request: Request[T], server: str, credential: Credential, dial_limit: float
    ) -> T:
        method, limit, answered = request.method, asyncio.timeout(None), False
        reading = method == "GET"
        exchange = Exchange(server, request.path, reading, request.prompt, request.watch, limit)
        target = request.path + request.query
        try:
            async with limit:
                self._hangs.sent(exchange)
                try:
                    response = await self._open(
                        server,
                        method,
                        target,
                        request.headers,
                        request.data,
                        credential,
                        dial_limit,
                    )
                    answered, status = True, response.status
                    self._servers.answered()
                    if status == 401:
                        self._credentials.reject(credential)
                    elif status in (403, 503) or (request.prompt and status in (429, 500, 504)):
                        self._hangs.refused(server, status)
                    return await request.receive(server, response)
                finally:
                    self._hangs.ended(exchange, answered=answered)
        except asyncio.CancelledError:
            # What silenced this connection has probably silenced the idle ones too.
            self._pool.retire()
            raise
        except TimeoutError:
            if limit.expired():
                raise _Abandoned from None
            raise

    async def _open(
        self,
        server: str,
        method: str,
        target: str,
        headers: dict[str, str],
        data: bytes | None,
        credential: Credential,
        dial_limit: float | None = None,
    ) -> aiohttp.ClientResponse:
        bearer = [("Authorization", f"Bearer {credential.token}")] if credential.token else []
        tls, others = credential.tls, self._credentials.other_contexts(credential)
        while True:
            try:
                return await self._session.request(
                    method,
                    URL(server + target, encoded=True),
                    headers=[*headers.items(), *self._config.headers, *bearer],
                    data=data,
                    ssl=tls,
                    server_hostname=SERVICE_NAME if self._servers.is_learnt(server) else None,
                    timeout=aiohttp.ClientTimeout(connect=dial_limit),
                    allow_redirects=False,
                    middlewares=() if method == "GET" else (self._send_once,),
                )
            except NotSent as error:
                untrusted = any(isinstance(c, ssl.SSLCertVerificationError) for c in causes(error))
                if not untrusted or not (other := next(others, None)):
                    raise
                tls = other

    async def _send_once(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # aiohttp resends a PUT or DELETE when it sees one of its own connection errors.
        try:
            return await handler(request)
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(self._config, str(request.url.origin()), explain(error)) from None

    def _hear(self, alarm: Alarm) -> None:
        with suppress(RuntimeError):  # The loop has closed, though this client was left open.
            self._loop.call_soon_threadsafe(self._distrust, alarm)

    def _distrust(self, alarm: Alarm) -> None:
        self._pool.retire()
        if alarm.silent:
            self._hangs.give_up_on(alarm.server)
        for response, server in self.watches.items():
            if alarm.server in (None, server):
                response.content.set_exception(Reopen())


class _Abandoned(Exception):
    """The wait for an answer was ended, because the server was found to be silent."""
