"""Saying in plain words why a request got no answer."""

import os
import socket
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

import aiohttp
import msgspec

from tenure.kube.config.settings import Config
from tenure.kube.errors import Unreachable
from tenure.text import printable


def unreachable(config: Config, server: str, cause: str) -> Unreachable:
    proxy = config.proxy
    route = f" through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]}" if proxy else ""
    return Unreachable(printable(f"cannot reach {server}{route}: {cause}"))


def explain(error: BaseException) -> str:
    """Describe `error`. aiohttp's own text can hold headers and a proxy's password."""
    chain = list(causes(error))
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError | RecursionError):
        return "the answer is not Kubernetes JSON; check the address and any proxy on the way"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the answer was cut off"
    for cause in reversed(chain):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({cause.verify_message}); "
                "check certificate-authority and tls-server-name"
            )
        if isinstance(cause, ssl.SSLError):
            reason = str(getattr(cause, "reason", None) or "no reason given")
            return f"TLS failed ({reason.lower().replace('_', ' ')})"
        if isinstance(cause, socket.gaierror):
            return f"the host name does not resolve ({cause.strerror})"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
    if isinstance(error, aiohttp.ClientConnectionError | ConnectionError):
        return "the connection closed before an answer"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not HTTP; check the address"
    if type(error).__module__.startswith("aiohttp_socks"):
        return f"the proxy failed ({error})"
    return f"the request failed ({type(error).__name__})"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
