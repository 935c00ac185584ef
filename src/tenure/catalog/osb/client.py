"""Requests to an Open Service Broker. What an answer means is in `outcomes`."""

import asyncio
import base64
import errno
import functools
import socket
import ssl
import time
import uuid
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from tenure import Object
from tenure.catalog.osb.addresses import Network, Reach, is_local
from tenure.catalog.osb.outcomes import Reply

API_VERSION = "2.17"
LARGEST_REPLY, LARGEST_CATALOG = 2**20, 16 * 2**20
LONGEST_RETRY_AFTER = 3600.0
EVERY_USER_KEY: Object = {"username": "", "uid": "", "groups": [], "extra": {}}
LOCAL_REFUSAL = "a namespaced broker may not use a local address without --allow-local-brokers"
REFUSAL = (
    "a namespaced broker must be at a public address, or be a Service of its own namespace that "
    "has a selector; an admin can open another network with --allow-broker-network"
)
# What the request that this task is making may dial.
_reach: ContextVar[Reach] = ContextVar("reach")


@dataclass(frozen=True)
class Endpoint:
    """How to reach one broker: its URL, its credentials and its TLS settings."""

    url: str
    authorization: str = field(default="", repr=False)
    # The values to redact from the broker's messages.
    secrets: tuple[str, ...] = field(default=(), repr=False)
    ca_bundle: str = ""
    insecure: bool = False
    # The addresses that the broker may have, or None for any.
    reach: Reach | None = field(default=Reach(), repr=False)
    version: str = API_VERSION


class _Failed(Exception):
    """Carries a failure out through aiohttp, which would retry on one of its own exceptions."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def _guarded_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Judge an address as it is dialled, so that no DNS name or spelling gets past."""
    family, kind, protocol, _, address = info
    if not _reach.get().allows(address[0], address[1]):
        raise PermissionError(errno.EACCES, LOCAL_REFUSAL if is_local(address[0]) else REFUSAL)
    return socket.socket(family, kind, protocol)


@functools.lru_cache(maxsize=64)
def _trust(ca_bundle: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_bundle:
        context.load_verify_locations(cadata=base64.b64decode(ca_bundle).decode("ascii", "ignore"))
    else:
        context.load_default_certs()
    return context


class OsbClient:
    """The HTTP client for all brokers. It sends each request at most once."""

    def __init__(self, timeout: float, networks: Sequence[Network] = ()) -> None:
        """`networks` are open to every broker."""
        self._timeout, self._networks = timeout, tuple(networks)
        # Never reuse a connection: if the broker had just closed it, a call's fate would be
        # unknown. Nor use a proxy from the environment, which would dial past the guard.
        self._sessions = {
            trusted: aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, force_close=True, socket_factory=None if trusted else _guarded_socket
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                middlewares=(_send_once,),
                trust_env=False,
            )
            for trusted in (True, False)
        }

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def call(
        self,
        endpoint: Endpoint,
        method: str,
        path: list[str],
        *,
        query: dict[str, str] | None = None,
        body: Object | None = None,
        user: Object | None = None,
        limit: int = LARGEST_REPLY,
    ) -> Reply:
        """Send one request to `/v2/` and the segments in `path`. Failures are replies too."""
        try:
            url = _url(endpoint.url, path, query)
            tls = False if endpoint.insecure else _trust(endpoint.ca_bundle)
        except ssl.SSLError:
            return Reply(failure="the caBundle holds no PEM certificate", sent=False)
        except ValueError as error:
            return Reply(failure=str(error), sent=False)
        headers = {
            "X-Broker-API-Version": endpoint.version,
            "X-Broker-API-Request-Identity": str(uuid.uuid4()),
        }
        if endpoint.authorization:
            headers["Authorization"] = endpoint.authorization
        if user:
            identity = base64.b64encode(msgspec.json.encode(EVERY_USER_KEY | user)).decode()
            headers["X-Broker-API-Originating-Identity"] = f"kubernetes {identity}"
        options: dict[str, Any] = {"headers": headers, "ssl": tls, "allow_redirects": False}
        if body is not None:
            headers["Content-Type"], options["data"] = "application/json", msgspec.json.encode(body)
        if endpoint.reach:
            _reach.set(replace(endpoint.reach, opened=self._networks))
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._sessions[endpoint.reach is None].request(method, url, **options) as response,
            ):
                return await _read(response, limit)
        except _Failed as failed:
            return failed.reply
        except TimeoutError:
            return Reply(failure=f"no answer within {self._timeout:g}s")
        except aiohttp.InvalidURL:
            return Reply(failure="the broker's url is not valid", sent=False)
        except aiohttp.ClientError:
            return Reply(failure="the answer was cut off")


async def _send_once(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would resend on its own errors, and hide that the first request may have arrived."""
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError as error:
        # Through aiohttp 3.13.2 at least, a certificate's error has no `os_error`.
        cause = getattr(error, "certificate_error", None) or error.os_error
        text = (
            "connection refused" if cause.errno == errno.ECONNREFUSED else cause.strerror or cause
        )
        raise _Failed(
            Reply(failure=f"cannot connect to {error.host}: {text}", sent=False)
        ) from None
    except aiohttp.ClientError:
        raise _Failed(Reply(failure="the connection closed before an answer")) from None


def _url(base: str, path: list[str], query: dict[str, str] | None) -> URL:
    try:
        url = URL(base)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise ValueError("the broker's url must be http(s)://HOST[:PORT][/PATH], with no password")
    if any(segment in ("", ".", "..") for segment in path):
        raise ValueError("the id cannot be part of a URL")
    tail = "/".join(quote(segment, safe="") for segment in path)
    parameters = f"?{urlencode(query, quote_via=quote)}" if query else ""
    return URL(f"{url.origin()}{url.raw_path.rstrip('/')}/v2/{tail}{parameters}", encoded=True)


async def _read(response: aiohttp.ClientResponse, limit: int) -> Reply:
    content, body, failure = bytearray(), None, ""
    async for chunk in response.content.iter_chunked(2**16):
        content += chunk
        if len(content) > limit:
            failure = f"the answer is over {limit >> 20} MiB"
            break
    else:
        try:
            body = msgspec.json.decode(content, type=Object)
        except (ValueError, msgspec.DecodeError, RecursionError):
            failure = "the answer is not a JSON object"
    return Reply(
        response.status, body, _retry_after(response.headers.get("Retry-After", "")), failure
    )


def _retry_after(text: str) -> float | None:
    try:
        wait = (
            float(text)
            if text.isdecimal()
            else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return min(max(wait, 0), LONGEST_RETRY_AFTER)
