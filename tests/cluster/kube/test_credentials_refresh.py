"""Credentials that change while a client runs."""

import asyncio
import json
import traceback
from dataclasses import replace

import psutil
import pytest
from support.proxies import Tunnel
from support.waiting import eventually

from tenure.kube import config as kube_config
from tenure.kube.client import Client
from tenure.kube.config import exec_plugin, load_config
from tenure.kube.config.settings import Plugin, Source
from tenure.kube.errors import ApiError, KubeError, Unreachable

V1 = "client.authentication.k8s.io/v1"


async def whoami(client, **options):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    answer = await client.request("POST", path, body=review, **options)
    return answer["status"]["userInfo"]["username"]


@pytest.fixture
def admin(tenure_sandbox):
    return load_config(tenure_sandbox.kubeconfig)


class Login:
    """A plugin whose n-th run prints the n-th status, once the file `hold` is gone."""

    def __init__(self, admin, folder, *statuses, script='cat "$(wc -l <runs)"'):
        self.folder = folder
        (folder / "runs").touch()
        for number, status in enumerate(statuses, 1):
            output = {"apiVersion": V1, "kind": "ExecCredential", "status": status}
            (folder / str(number)).write_text(json.dumps(output))
        script = f'cd "$0"; echo $$ >>runs; while [ -e hold ]; do sleep 0.02; done; {script}'
        plugin = Plugin("sh", V1, ("-c", script, str(folder)))
        self.client = Client(replace(admin, token=Source(), plugin=plugin))

    def runs(self):
        return [int(pid) for pid in (self.folder / "runs").read_text().split()]


async def test_a_pod_follows_its_rotating_token(tenure_sandbox, admin, tmp_path, monkeypatch):
    monkeypatch.setattr(kube_config, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", admin.server.rpartition(":")[2])
    (tmp_path / "ca.crt").write_bytes(tenure_sandbox.ca_file.read_bytes())
    (tmp_path / "token").write_text(tenure_sandbox.kubectl("create", "token", "default"))
    async with Client(load_config()) as client:
        assert await whoami(client) == "system:serviceaccount:default:default"
        (tmp_path / "token").unlink()
        assert await whoami(client) == "system:serviceaccount:default:default"
        (tmp_path / "token").write_text(admin.token.text)
        assert await whoami(client) == "admin"


async def test_the_server_may_have_an_ipv6_address(admin):
    with Tunnel("http", admin.server) as proxy:
        async with Client(replace(admin, server="https://[::1]:6443", proxy=proxy.url)) as client:
            assert await whoami(client) == "admin"
    assert proxy.seen == [("[::1]:6443", None)]


async def test_a_rotated_certificate_is_used_once_both_halves_are_there(
    tenure_sandbox, admin, tmp_path
):
    files = tmp_path / "crt", tmp_path / "key"
    old, new = (tenure_sandbox.client_certificate(user) for user in ("old", "new"))
    for file, content in zip(files, old, strict=True):
        file.write_bytes(content)
    certificate, key = (Source(path=str(file)) for file in files)
    async with Client(replace(admin, token=Source(), certificate=certificate, key=key)) as client:
        assert await whoami(client) == "old"
        files[0].write_bytes(new[0])
        assert await whoami(client) == "old"
        files[1].write_bytes(new[1])
        assert await whoami(client) == "new"


async def test_a_rejected_token_whose_file_is_gone_names_the_file(admin, tmp_path):
    file = tmp_path / "token"
    file.write_text("revoked")
    async with Client(replace(admin, token=Source(path=str(file)))) as client:
        with pytest.raises(ApiError):
            await whoami(client)
        file.unlink()
        with pytest.raises(KubeError, match=f"cannot read the token file {file}"):
            await whoami(client)


async def test_a_plugin_runs_again_only_when_its_token_has_expired(admin, tmp_path):
    login = Login(
        admin,
        tmp_path,
        {"token": admin.token.text, "expirationTimestamp": "2001-01-01T00:00:00Z"},
        {"token": admin.token.text, "expirationTimestamp": "2100-01-01T00:00:00.123456789+02:00"},
    )
    async with login.client as client:
        assert [await whoami(client) for _ in range(4)] == ["admin"] * 4
    assert len(login.runs()) == 2


async def test_reads_survive_a_401_with_one_refresh_between_them(admin, tmp_path):
    login = Login(admin, tmp_path, {"token": "revoked"}, {"token": admin.token.text})
    async with login.client as client:
        answers = await asyncio.gather(*(client.request("GET", "/api") for _ in range(8)))
    assert {answer["kind"] for answer in answers} == {"APIVersions"}
    assert len(login.runs()) == 2


async def test_a_write_fails_on_a_401_and_the_next_has_new_credentials(admin, tmp_path):
    login = Login(admin, tmp_path, {"token": "revoked"}, {"token": admin.token.text})
    async with login.client as client:
        with pytest.raises(ApiError, match="HTTP 401"):
            await whoami(client)
        assert await whoami(client) == "admin"


async def test_a_slow_plugin_outlives_the_requests_that_time_out_on_it(admin, tmp_path):
    (tmp_path / "hold").touch()
    login = Login(admin, tmp_path, {"token": admin.token.text})
    async with login.client as client:
        for _ in range(2):
            with pytest.raises(Unreachable, match=r"timed out.*credential plugin"):
                await whoami(client, timeout=0.05)
        (tmp_path / "hold").unlink()
        assert await whoami(client) == "admin"
    assert len(login.runs()) == 1


async def test_closing_ends_the_plugin_and_fails_its_requests(admin, tmp_path):
    (tmp_path / "hold").touch()
    login = Login(admin, tmp_path)
    async with login.client as client:
        request = asyncio.create_task(whoami(client))
        [pid] = await eventually(login.runs)
    assert not psutil.pid_exists(pid)
    with pytest.raises(KubeError, match="closed"):
        await request


async def test_a_hung_plugin_is_ended(admin, tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIME_LIMIT", 0.05)
    (tmp_path / "hold").touch()
    async with Login(admin, tmp_path).client as client:
        with pytest.raises(KubeError, match="did not finish"):
            await whoami(client)


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ("cat 1; exit 3", {"token": "s3cret"}, "failed with status 3"),
        ("echo s3cret", {}, "did not print a valid ExecCredential"),
        ("exec yes s3cret", {}, "over 1 MiB"),
        ("cat 1", {"clientKeyData": "s3cret"}, "neither a token nor a certificate"),
        ("cat 1", {"token": "s3cret\r\nX: y"}, "not one line"),
    ],
)
async def test_a_failing_plugin_is_explained_without_its_output(
    admin, tmp_path, script, status, message
):
    async with Login(admin, tmp_path, status, script=script).client as client:
        with pytest.raises(KubeError, match=message) as raised:
            await whoami(client)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))
