"""Requests and watches on a real API server, directly and through a gateway that fails."""

import asyncio
import secrets
import socket
import time
import traceback
from contextlib import AsyncExitStack
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from support.proxies import Gateway
from support.waiting import eventually

from tenure.kube import client as kube_client
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.config.settings import Source
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import Resource

MAPS = Resource("", "v1", "configmaps", "ConfigMap")
ALL = MAPS.path("default")
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def answer(status, body=b"", *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", "Connection: close", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


@pytest.fixture
def name():
    return f"client-{secrets.token_hex(4)}"


@pytest.fixture
async def client(tenure_sandbox):
    async with Client(load_config(tenure_sandbox.kubeconfig)) as client:
        yield client


@pytest.fixture
def gateway(tenure_sandbox):
    with Gateway(tenure_sandbox) as gateway:
        yield gateway


@pytest.fixture
async def relayed(client, gateway):
    config = replace(client.config, server=gateway.url, ca=Source(gateway.ca_pem.decode()))
    async with Client(config) as relayed:
        yield relayed


async def test_a_watch_sees_a_create_a_patch_and_a_delete(client, name):
    path = MAPS.path("default", name)
    async with client.watch(ALL, params={"fieldSelector": f"metadata.name={name}"}) as events:
        await client.request("POST", ALL, body=named(name))
        assert (await anext(events))[0] == "ADDED"
        patch = [{"op": "add", "path": "/data", "value": {"a": "é\n"}}]
        patched = await client.request(
            "PATCH", path, body=patch, content_type="application/json-patch+json"
        )
        assert await anext(events) == ("MODIFIED", patched)
        await client.request("DELETE", path)
        assert (await anext(events))[0] == "DELETED"


async def test_a_watch_carries_an_event_of_six_megabytes(client, name):
    data = {"a": "<" * 1_000_000}  # Go writes each as six bytes
    await client.request("POST", ALL, body=named(name, data=data))
    async with client.watch(ALL, params={"fieldSelector": f"metadata.name={name}"}) as events:
        assert (await anext(events))[1]["data"] == data
    await client.request("DELETE", MAPS.path("default", name))


async def test_a_watch_ends_quietly_when_the_server_ends_it(client, name):
    params = {"fieldSelector": f"metadata.name={name}", "timeoutSeconds": 1}
    async with client.watch(ALL, params=params) as events:
        assert [event async for event in events] == []


async def test_an_error_event_raises_its_status(client, name):
    # A new kind has no history from before it existed, so this version is always too old.
    kind = Resource(f"{name}.example.com", "v1", "things", "Thing")
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": kind.group,
        "scope": "Namespaced",
        "names": {"plural": kind.plural, "kind": kind.kind},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    await client.request("POST", definitions, body=named(kind.name, spec=spec))
    async with asyncio.timeout(60):
        while True:
            with pytest.raises(ApiError) as raised:
                async with client.watch(kind.path(), params={"resourceVersion": 1}) as events:
                    await anext(events)
            if raised.value.status not in (404, 429):  # not served yet
                break
            await asyncio.sleep(0.02)
    await client.request("DELETE", f"{definitions}/{kind.name}")
    assert (raised.value.status, raised.value.reason) == (410, "Expired")


async def test_open_watches_do_not_starve_a_request(client):
    async with AsyncExitStack() as stack:
        for _ in range(101):  # aiohttp's default pool holds 100
            watch = client.watch(ALL, params={"fieldSelector": "metadata.name=none"})
            await stack.enter_async_context(watch)
        assert (await client.request("GET", "/api"))["kind"] == "APIVersions"


async def test_an_error_in_the_body_of_a_watch_is_the_callers_own(client):
    with pytest.raises(TimeoutError):
        async with client.watch(ALL):
            raise TimeoutError


async def test_a_refusal_carries_the_servers_status(client, name):
    with pytest.raises(ApiError) as raised:
        await client.request("GET", MAPS.path("default", name))
    error = raised.value
    assert (error.status, error.reason, error.retry_after) == (404, "NotFound", None)
    assert error.details == error.body["details"] == {"name": name, "kind": "configmaps"}
    assert str(error) == f'configmaps "{name}" not found (HTTP 404)'


async def test_server_time_follows_the_date_header(client, relayed, gateway):
    assert client.server_time() is None
    before = time.time()
    await client.request("GET", "/api")
    assert before - 1 <= client.server_time() <= time.time()
    date = "Date: Sun, 09 Sep 2001 01:46:40 GMT"
    gateway.faults.append(answer(200, b"{}", date, "Content-Type: application/json"))
    await relayed.request("GET", "/api")
    assert 1e9 < relayed.server_time() < relayed.server_time() < 1e9 + 3600


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_whose_reply_is_lost_is_sent_once(relayed, gateway, name, method):
    await relayed.request("POST", ALL, body=named(name))
    gateway.faults.append("drop")
    with pytest.raises(Unreachable):
        await relayed.request(method, MAPS.path("default", name), body=named(name))
    assert [request.method for request in gateway.seen] == ["POST", method]


async def test_after_a_401_a_read_is_tried_twice_and_a_write_once(relayed, gateway):
    async with Client(replace(relayed.config, token=Source("wrong"))) as client:
        for method in ("GET", "PUT"):
            with pytest.raises(ApiError, match="HTTP 401"):
                await client.request(method, ALL)
    assert [request.method for request in gateway.seen] == ["GET", "GET", "PUT"]


async def test_requests_share_a_connection_and_no_cookies(relayed, gateway):
    for _ in range(2):
        await relayed.request("GET", "/api")
    first, second = gateway.seen
    assert (second.port, second.headers["Cookie"]) == (first.port, None)


async def test_a_path_and_its_parameters_arrive_as_given(relayed, gateway):
    gateway.faults.append(answer(200, b"{}"))
    path = MAPS.path("..", "a/b:c ?")
    await relayed.request("GET", path, params={"continue": "a+b&c=", "limit": 5})
    url = urlsplit(gateway.seen[0].path)
    assert (url.path, parse_qs(url.query)) == (path, {"continue": ["a+b&c="], "limit": ["5"]})


async def test_a_proxys_error_page_is_judged_by_its_status(relayed, gateway):
    gateway.faults.append(answer(503, b"<html>\x1b[2J", "Retry-After: 7"))
    with pytest.raises(ApiError) as raised:
        await relayed.request("GET", ALL)
    assert (raised.value.body, raised.value.retry_after) == ({}, 7)
    assert str(raised.value) == "Service Unavailable (HTTP 503)"


async def test_a_redirect_is_not_followed(relayed, gateway):
    gateway.faults.append(answer(307, b"", f"Location: {gateway.url}/api"))
    with pytest.raises(ApiError, match="HTTP 307"):
        await relayed.request("PUT", ALL)
    assert len(gateway.seen) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (answer(200, b"<html>Log in"), "not Kubernetes JSON"),
        (answer(200, b"[]"), "not Kubernetes JSON"),
        (answer(200, b'{"a": 1}')[:-2], "cut off"),
        (b"SSH-2.0\r\n\r\n", "not HTTP"),
    ],
)
async def test_an_unusable_answer_is_unreachable(relayed, gateway, fault, message):
    gateway.faults.append(fault)
    with pytest.raises(Unreachable, match=f"{gateway.url}: .*{message}"):
        await relayed.request("GET", ALL)


async def test_a_hung_request_and_a_hung_watch_time_out(relayed, gateway):
    gateway.faults += ["hang", "hang"]
    with pytest.raises(Unreachable, match="timed out"):
        await relayed.request("GET", ALL, timeout=0.05)
    with pytest.raises(Unreachable, match="timed out"):
        async with relayed.watch(ALL, timeout=0.05):
            pytest.fail("entered a watch that the server had not accepted")


async def test_after_a_hung_request_idle_connections_are_not_trusted(relayed, gateway):
    await asyncio.gather(*(relayed.request("GET", "/api") for _ in range(3)))
    gateway.faults.append("hang")
    hung = asyncio.create_task(relayed.request("GET", "/api"))
    await eventually(lambda: len(gateway.seen) == 4)
    hung.cancel()
    await asyncio.wait([hung])
    await relayed.request("GET", "/api")
    first, *others, last = (request.port for request in gateway.seen)
    assert last not in {first, *others}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (STREAM + b'9\r\n{"type":"\r\n', "cut off"),
        (answer(200, b'{"type":"'), "cut off"),
        (answer(200, b"<html>\n"), "not Kubernetes JSON"),
        (answer(200, b"x" * (33 << 20)), "over 32 MiB"),
    ],
    ids=["broken chunks", "half a line", "html", "endless line"],
)
async def test_a_broken_watch_is_unreachable(relayed, gateway, fault, message):
    gateway.faults.append(fault)
    with pytest.raises(Unreachable, match=message):
        async with relayed.watch(ALL) as events:
            await anext(events)
    query = parse_qs(urlsplit(gateway.seen[0].path).query)
    assert 300 <= int(query["timeoutSeconds"][0]) <= 600


async def test_a_watch_that_stays_silent_ends_without_an_error(relayed, gateway, monkeypatch):
    monkeypatch.setattr(kube_client, "WATCH_SILENCE", 0.05)
    gateway.faults.append(STREAM)
    async with relayed.watch(ALL) as events:
        assert [event async for event in events] == []


@pytest.mark.parametrize("proxy", ["", "http://me:s3cret@{}", "socks5://me:s3cret@{}"])
async def test_a_refused_connection_is_said_plainly_and_without_secrets(client, proxy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        config = replace(client.config, server=f"https://{address}", proxy=proxy.format(address))
        async with Client(config) as refused:
            with pytest.raises(Unreachable, match=f"{address}: connection refused$") as raised:
                await refused.request("PUT", ALL)
    assert f"me:{'s3cret'}" not in "".join(traceback.format_exception(raised.value))


async def test_a_closed_client_is_unreachable(client):
    await client.close()
    with pytest.raises(Unreachable, match="the client is closed"):
        await client.request("GET", "/api")
