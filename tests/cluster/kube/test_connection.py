"""How a client finds a working API server, and what it makes of misleading answers."""

import asyncio
import json
import logging
import secrets
import socket
import ssl
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.balancer import Balancer
from support.fleet import error_line, tenure
from support.proxies import Gateway, Tunnel
from support.waiting import eventually
from yarl import URL

from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.config.settings import Source
from tenure.kube.config.tls import tls_context
from tenure.kube.connection import backends
from tenure.kube.connection.endpoints import addresses_in
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import CONFIGMAPS
from tenure.kube.retry import Retry

ALL = CONFIGMAPS.path("default")
NONE = {"fieldSelector": "metadata.name=none"}
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def refusal(status, *headers):
    body = json.dumps({"kind": "Status", "code": status, "message": "not now"})
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", "Connection: close", *headers]
    return "\r\n".join([*lines, "", body]).encode()


@pytest.fixture
def config(tenure_sandbox):
    return load_config(tenure_sandbox.kubeconfig)


@pytest.fixture
def gateways(tenure_sandbox, config):
    """Two gateways to the sandbox, and a config that lists both."""
    ca = trustme.CA()
    with Gateway(tenure_sandbox, ca=ca) as first, Gateway(tenure_sandbox, ca=ca) as second:
        trust = Source(first.ca_pem.decode())
        yield first, second, replace(config, servers=(first.url, second.url), ca=trust)


@pytest.fixture
def gateway(gateways):
    first, _, config = gateways
    first.config = replace(config, servers=(first.url,))
    return first


@pytest.fixture
def silent():
    """The URL of a port that accepts connections and never answers, as a frozen server's does."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{unused.getsockname()[1]}"


def methods(gateway):
    return [request.method for request in gateway.seen]


@pytest.mark.parametrize("proxy", ["", "http", "socks5"])
async def test_every_socket_has_keepalive_and_a_user_timeout(config, proxy):
    with Tunnel(proxy or "http", config.server) as tunnel:
        client = Client(replace(config, proxy=proxy and tunnel.url))
        async with client, client.watch(ALL, params=NONE):
            (response,) = client._transport.watches
            sock = response.connection.transport.get_extra_info("socket")
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 6000


async def test_a_write_that_found_no_connection_goes_to_the_next_server(gateway, silent, closed):
    body = {"metadata": {"generateName": "once-"}}
    async with Client(replace(gateway.config, servers=(closed, silent, gateway.url))) as client:
        await client.request("POST", ALL, body=body)
        assert client.servers.current == gateway.url
    assert methods(gateway) == ["POST"]


async def test_behind_one_address_a_silent_backend_is_dialled_past(config, silent):
    with Balancer([silent, config.server]) as balancer:
        async with Client(replace(config, servers=(balancer.url,))) as client:
            assert (await client.request("GET", "/api"))["kind"] == "APIVersions"


async def test_behind_one_address_a_silent_backend_is_found_with_no_request_to_hang(config, silent):
    with Balancer([config.server, silent]) as balancer:
        client = Client(replace(config, servers=(balancer.url,)))
        async with client, client.watch(ALL, params=NONE) as events, asyncio.timeout(60):
            checks = asyncio.create_task(client.check_backends())
            assert [event async for event in events] == []
            checks.cancel()


async def test_behind_one_address_a_write_to_a_silent_backend_is_given_up(config, silent):
    with Balancer([config.server, silent]) as balancer:
        async with Client(replace(config, servers=(balancer.url,))) as client:
            await client.request("GET", "/api")
            balancer.connections[0].silent = True
            checks = asyncio.create_task(client.check_backends())
            with pytest.raises(Unreachable, match="it fell silent"):
                await client.request("POST", ALL, body={}, timeout=100)
            checks.cancel()


@pytest.mark.parametrize("count", [1, 2], ids=["one server", "two servers"])
async def test_only_an_address_with_one_server_behind_it_is_checked_less_often(config, count):
    tls = tls_context(ca="", insecure=True, server_name="", certificate="", key="")
    checked = backends.Backends()
    other_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("other").configure_cert(other_tls)
    serving = asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", ssl=other_tls)
    async with await serving as other:
        servers = [config.server, f"https://127.0.0.1:{other.sockets[0].getsockname()[1]}"]
        with Balancer(servers[:count]) as balancer:
            for _ in range(2 * backends.FIRST_PROOF + 2):
                assert await checked.answer(URL(balancer.url), tls, 60)
    assert checked.period == (backends.ONE_SERVER_PERIOD if count == 1 else backends.PERIOD)


@pytest.mark.parametrize("count", [1, 2], ids=["one address", "two addresses"])
async def test_a_hung_renewal_frees_the_other_clients_watches_and_requests(gateways, count):
    first, second, config = gateways
    config = replace(config, servers=config.servers[:count])
    first.faults += [STREAM, "hang", "hang", "hang"]
    async with Client(config) as election, Client(config) as work, work.watch(ALL) as events:
        write = asyncio.create_task(work.request("PUT", f"{ALL}/a", body={}, timeout=600))
        read = asyncio.create_task(work.request("GET", "/api", timeout=600))
        await eventually(lambda: len(first.seen) == 3)
        renewal = asyncio.create_task(election.request("PUT", f"{ALL}/b", body={}, prompt=True))
        assert [event async for event in events] == []
        assert (await read)["kind"] == "APIVersions"
        with pytest.raises(Unreachable, match="fell silent"):
            await write
        assert not renewal.done()
        renewal.cancel()
        assert work.servers.current == config.servers[-1]
    assert (methods(first) + methods(second)).count("PUT") == 2


async def test_a_slow_write_on_a_healthy_server_reopens_watches_and_waits_on(gateways):
    first, _, config = gateways
    first.faults += [STREAM, "hang"]
    async with Client(config) as client, client.watch(ALL) as events:
        write = asyncio.create_task(client.request("PUT", f"{ALL}/a", body={}, timeout=600))
        assert [event async for event in events] == []
        await client.request("GET", "/api")
        assert not write.done()
        write.cancel()


async def test_a_read_leaves_a_server_that_accepts_connections_and_answers_nothing(gateways):
    first, second, config = gateways
    first.faults += ["hang"] * 9
    async with Client(config) as client:
        assert (await client.request("GET", "/api"))["kind"] == "APIVersions"
    assert [request.path for request in second.seen] == ["/readyz", "/api"]


async def test_a_renewal_that_is_told_to_wait_makes_the_next_go_elsewhere(gateways):
    first, second, config = gateways
    first.faults.append(refusal(429, "Retry-After: 30"))
    async with Client(config) as client:
        with pytest.raises(ApiError, match="429"):
            await client.request("GET", "/api", prompt=True)
        await eventually(lambda: client.servers.current == second.url)


async def test_a_read_waits_as_long_as_a_429_asks_and_a_write_is_not_repeated(gateway):
    gateway.faults += [refusal(429, "Retry-After: 1"), refusal(429), None, refusal(429)]
    async with Client(gateway.config) as client:
        started = asyncio.get_running_loop().time()
        await client.request("GET", "/api")
        assert asyncio.get_running_loop().time() - started >= 1
        with pytest.raises(ApiError, match="429"):
            await client.request("PUT", f"{ALL}/a", body={})
    assert methods(gateway) == ["GET", "GET", "GET", "PUT"]


async def test_a_403_is_doubted_while_the_server_is_not_ready(gateway):
    gateway.faults += [refusal(403)] * 5
    async with Client(gateway.config) as client:
        await client.request("GET", "/api", retry=Retry.READING.also({403: 0}))
    assert [request.path for request in gateway.seen] == ["/api", "/readyz"] * 3 + ["/api"]


async def test_a_lasting_403_is_reported_and_the_next_is_believed_at_once(account):
    answers = []
    async with Client(load_config(account())) as client:
        client.on_answer = lambda method, status: answers.append(status)
        with pytest.raises(ApiError, match="cannot list resource"):
            await client.request("GET", ALL)
        assert len(answers) > 1
        answers.clear()
        with pytest.raises(ApiError, match="cannot list resource"):
            await client.request("GET", ALL)
    assert answers == [403]


async def test_each_distinct_warning_is_logged_once(config, caplog):
    fields = [f"f{secrets.token_hex(4)}" for _ in "ab"]
    async with Client(config) as client:
        for field in fields * 2:
            body = {"metadata": {"generateName": "w-"}, field: 1}
            await client.request("POST", ALL, body=body, params={"dryRun": "All"})
    await eventually(lambda: len(caplog.records) >= 2)
    assert [(record.levelno, record.message) for record in caplog.records] == [
        (logging.WARNING, f'the API server warns: unknown field "{field}"') for field in fields
    ]


async def test_a_rotated_authority_is_read_again(tenure_sandbox, gateway, tmp_path):
    file = tmp_path / "ca.crt"
    file.write_bytes(trustme.CA().cert_pem.bytes())
    async with Client(replace(gateway.config, ca=Source(path=str(file)))) as client:
        with pytest.raises(Unreachable, match="not trusted"):
            await client.request("GET", "/api")
        file.write_bytes(gateway.ca_pem)
        await client.request("GET", "/api")
        file.write_bytes(gateway.ca_pem[:100])
        client.servers.reopen_watches()
        client._transport._credentials._bundle_read_at = 0
        await client.request("GET", "/api")


def bare_certificate(subject, key, issuer_key, extension):
    """A certificate with no key identifiers, as many cluster installers make them."""
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        x509.Name.from_rfc4514_string("CN=kubernetes"),
        x509.Name.from_rfc4514_string(subject),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + timedelta(days=1),
    ).add_extension(extension, critical=False)
    return certificate.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


async def test_a_bundle_of_two_authorities_with_one_subject_trusts_both(gateway, tmp_path):
    *keys, stranger, leaf = (ec.generate_private_key(ec.SECP256R1()) for _ in range(4))
    as_ca = x509.BasicConstraints(ca=True, path_length=None)
    bundle = b"".join(bare_certificate("CN=kubernetes", key, key, as_ca) for key in keys)
    names = x509.SubjectAlternativeName([x509.DNSName("api")])
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8

    def serve_under(issuer):
        (path := tmp_path / "serving.pem").write_bytes(
            leaf.private_bytes(*pem, serialization.NoEncryption())
            + bare_certificate("CN=api", leaf, issuer, names)
        )
        gateway._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        gateway._tls.load_cert_chain(path)
        client._transport._pool.retire()

    config = replace(gateway.config, ca=Source(bundle.decode()), server_name="api")
    async with Client(config) as client:
        for issuer in keys * 3:
            serve_under(issuer)
            await client.request("GET", "/api")
        serve_under(stranger)
        with pytest.raises(Unreachable, match="not trusted"):
            await client.request("GET", "/api")


def endpoint_slice(port, *endpoints, kind="IPv4"):
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "namespace": "default"},
        "addressType": kind,
        "ports": [{"name": "https", "port": port, "protocol": "TCP"}],
        "endpoints": [{"addresses": [a], "conditions": {"ready": r}} for a, r in endpoints],
    }


def test_only_ready_ip_addresses_are_taken_from_the_endpoint_slice():
    listed = endpoint_slice(6443, ("fd00::1", True), ("fd00::2", False), kind="IPv6")
    assert addresses_in(listed) == ["https://[fd00::1]:6443"]
    assert addresses_in(endpoint_slice(6443, ("example.com", True), kind="FQDN")) == []


async def test_a_pod_leaves_the_service_for_a_listed_server_and_can_fall_back(
    tenure_sandbox, config
):
    key = "/registry/endpointslices/default/kubernetes"
    with Gateway(tenure_sandbox, names=["kubernetes.default.svc"]) as master:
        # The API refuses loopback endpoints, so the slice goes straight into etcd.
        listed = endpoint_slice(master.server_address[1], ("127.0.0.1", True))
        tenure_sandbox.etcdctl("put", key, json.dumps(listed))
        trust = Source(config.ca.text + "\n" + master.ca_pem.decode())
        client = Client(replace(config, in_cluster=True, ca=trust))
        async with client.watch(ALL, params=NONE) as events:
            assert [event async for event in events] == []
        tenure_sandbox.etcdctl("del", key)
        await client.request("GET", "/api")
        assert client.last_server == master.url
    async with client:
        client._transport._pool.retire()
        await client.request("GET", "/api")
        assert client.last_server == config.server


def test_a_command_takes_several_servers_and_names_each_that_failed(tenure_sandbox, closed):
    flags = ["leaders", "--kubeconfig", tenure_sandbox.kubeconfig, "--server", closed]
    # Other tests' locks, in their own namespaces, can give warnings.
    flags += ["-n", "kube-system"]
    found = tenure(*flags, "--server", tenure_sandbox.servers[0])
    assert (found.returncode, found.stderr) == (0, "")
    assert "kube-controller-manager" in found.stdout
    line = error_line(tenure(*flags, "--server", f"{closed}/b"))
    assert f"{closed}: connection refused; nor {closed}/b: connection refused" in line
    assert "start each --server" in error_line(tenure(*flags, "--server", "http://127.0.0.1:1"))
