"""`--prometheus`, against a real server. Stand-ins play only the proxies in front of one."""

import asyncio
import json
import ssl

import pytest
import trustme
from aiohttp import web
from support.fleet import error_line, tenure
from support.ports import free_port
from support.prometheus import install_prometheus, prometheus
from support.waiting import until

from tenure import TenureError
from tenure.inspection.evidence import Evidence
from tenure.inspection.sources.metrics import prometheus as source


@pytest.fixture(autouse=True)
def _installed(monkeypatch, request):
    monkeypatch.delenv("PROMETHEUS_TOKEN", raising=False)
    if request.node.get_closest_marker("full"):
        install_prometheus()


def gauges(url):
    evidence = Evidence()
    asyncio.run(source.ask_prometheus(evidence, url))
    return {gauge.pod: gauge.leading for gauge in evidence.gauges}


@pytest.mark.full
def test_prometheus_names_the_leader_and_then_its_successor(fleet, tmp_path):
    a, b = fleet.lead("a", listen=True), fleet.stand_by("b", listen=True)
    labels = {"namespace": fleet.namespace}
    targets = {a.port: labels | {"pod": "a"}, b.port: labels | {"pod": "b"}}
    with prometheus(tmp_path, targets) as url:
        until(lambda: gauges(url) == {"a": True, "b": False})
        (row,) = json.loads(tenure("leaders", "--prometheus", url, "-o", "json").stdout)
        assert (row["namespace"], row["name"]) == (fleet.namespace, "job")
        assert (row["state"], row["pod"]) == ("active", "a")
        a.stop()
        until(lambda: gauges(url + "/") == {"b": True})


@pytest.mark.full
def test_no_series_is_not_shown_as_no_elections(tmp_path):
    with prometheus(tmp_path, {}) as url:
        result = tenure("leaders", "--prometheus", url)
        assert result.returncode == 2
        assert "has no leader_election_master_status series" in result.stderr
        with pytest.raises(TenureError, match="HTTP 404; give --prometheus the server's base"):
            gauges(url + "/elsewhere")


async def test_https_is_trusted_by_ssl_cert_file_and_not_otherwise(tmp_path, monkeypatch):
    async def refuse(_):
        return web.Response(status=401)

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    runner, port = web.ServerRunner(web.Server(refuse)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    command = ["leaders", "--prometheus", f"https://127.0.0.1:{port}"]
    try:
        assert "not trusted" in error_line(await asyncio.to_thread(tenure, *command))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert "HTTP 401" in error_line(await asyncio.to_thread(tenure, *command))
    finally:
        await runner.cleanup()


def test_an_unreachable_server_is_one_line_without_credentials():
    url = f"http://me:hunter2@127.0.0.1:{free_port()}/?key=hunter2"
    line = error_line(tenure("leaders", "--prometheus", url))
    assert "connection refused" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "url", ["me:hunter2@127.0.0.1", "http://127.0.0.1:1/hunter2@127.0.0.1", "http://[", "http://"]
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(TenureError, match="needs a URL") as caught:
        gauges(url)
    assert "hunter2" not in str(caught.value)


async def refusal(respond, user=""):
    """Ask a server that answers with `respond()`. Returns the error, and the requests made."""
    requests = []

    async def handle(request):
        requests.append(request)
        return await respond()

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://{user}127.0.0.1:{runner.addresses[0][1]}/prefix?tenant=t"
        with pytest.raises(TenureError) as caught:
            await source.ask_prometheus(Evidence(), url)
    finally:
        await runner.cleanup()
    return str(caught.value), requests


@pytest.mark.parametrize(
    ("user", "header"), [("", "Bearer hunter2"), ("me:hunter2@", "Basic bWU6aHVudGVyMg==")]
)
async def test_credentials_are_sent_once_and_never_shown(monkeypatch, user, header):
    async def redirect():
        return web.Response(status=302, headers={"Location": "/login?hunter2"}, text="hunter2")

    monkeypatch.setenv("PROMETHEUS_TOKEN", "hunter2\n")
    message, (request,) = await refusal(redirect, user)
    assert request.headers["Authorization"] == header
    assert (request.path, request.query["tenant"]) == ("/prefix/api/v1/query", "t")
    assert "redirects are not followed" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (403, "", "set PROMETHEUS_TOKEN"),
        (200, "<html>", "does not answer as Prometheus does"),
        (200, " " * 101, "its answer is over"),
    ],
)
async def test_an_unusable_answer_is_explained(monkeypatch, status, text, expected):
    async def respond():
        return web.Response(status=status, text=text)

    monkeypatch.setattr(source, "SIZE_LIMIT", 100)
    assert expected in (await refusal(respond))[0]


async def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(source, "TIME_LIMIT", 0.1)
    assert "timed out" in (await refusal(asyncio.Event().wait))[0]
