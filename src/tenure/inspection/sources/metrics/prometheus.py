"""Asking a Prometheus server which replicas say that they lead."""

import os
import ssl
from base64 import b64encode

import aiohttp
import msgspec
from yarl import URL

from tenure.errors import TenureError
from tenure.inspection.evidence import Evidence, Source
from tenure.inspection.sources.metrics.reader import STATUS, MetricsReader
from tenure.kube.connection.failures import explain
from tenure.text import printable

TIME_LIMIT = 30
SIZE_LIMIT = 32 * 2**20
CHECK_ADDRESS = "give --prometheus the server's base address, without /graph or /api"


class Series(msgspec.Struct):
    """One series in the answer to an instant query: its labels and its sample."""

    metric: dict[str, str]
    # The time of the query, and the sample.
    value: tuple[float, float]


class Vector(msgspec.Struct):
    """The series that an instant query matched."""

    result: list[Series]


class Answer(msgspec.Struct):
    """The body of a successful answer from `/api/v1/query`."""

    data: Vector
    warnings: list[str] = []


async def ask_prometheus(evidence: Evidence, url: str) -> None:
    address = _parse(url)
    # The URL's user and query can each be a credential, so messages leave both out.
    name = printable(str(address.with_user(None).with_query(None).with_fragment(None)))
    try:
        answer = msgspec.json.decode(await _query(address), type=Answer, strict=False)
    except TenureError as error:
        raise TenureError(f"cannot ask Prometheus at {name}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise TenureError(f"{name} does not answer as Prometheus does; {CHECK_ADDRESS}") from None
    reader = MetricsReader(evidence, Source(name))
    for series in answer.data.result:
        reader.add(STATUS, series.metric, series.value[1])
    if not reader.close():
        advice = "check that it scrapes the replicas' /metrics"
        evidence.gap(f"{name} has no {STATUS} series; {advice}")
    if answer.warnings:
        evidence.gap(f"{name} warns that its answer may be partial; check its stores")


def _parse(url: str) -> URL:
    try:
        address = URL(url)
        # An @ after the host is the rest of a password that has an unescaped / or #.
        stray = "@" in address.raw_path_qs + address.raw_fragment
        if address.scheme in ("http", "https") and address.host and not stray:
            return address
    except ValueError:
        pass
    raise TenureError(
        "--prometheus needs a URL such as http://localhost:9090, with any password percent-encoded"
    )


def _authorization(address: URL) -> dict[str, str]:
    if address.user or address.password:
        pair = f"{address.user or ''}:{address.password or ''}"
        return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
    token = os.environ.get("PROMETHEUS_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise TenureError("PROMETHEUS_TOKEN is not one line of ASCII; set it to the token alone")
    return {"Authorization": f"Bearer {token}"} if token else {}


async def _query(address: URL) -> bytearray:
    target = (address.with_user(None) / "api/v1/query").with_query(address.query)
    target, headers = target.update_query(query=STATUS), _authorization(address)
    tls, body = ssl.create_default_context(), bytearray()
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIME_LIMIT)) as session,
            session.get(target, headers=headers, ssl=tls, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise TenureError(f"it answered HTTP {response.status}; {_advice(response.status)}")
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > SIZE_LIMIT:
                    limit = f"{SIZE_LIMIT // 2**20} MiB"
                    raise TenureError(f"its answer is over {limit}; use --from with saved metrics")
    except aiohttp.ClientConnectorCertificateError:
        raise TenureError("its certificate is not trusted; set SSL_CERT_FILE to its CA") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise TenureError(f"{explain(error)}; check that it is up and within reach") from None
    return body


def _advice(status: int) -> str:
    if status in (401, 403):
        return "set PROMETHEUS_TOKEN to a token that may query it, or put user:password@ in the URL"
    if 300 <= status < 400:
        return "redirects are not followed, so give the final address, and a token if it needs one"
    return "look at its log" if status >= 500 else CHECK_ADDRESS
