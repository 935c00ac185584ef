"""Finding and reading the configuration. Nothing here connects."""

import base64
import json
import ssl
import subprocess
import sys
import traceback

import pytest
import trustme
import yaml

from tenure.errors import TenureError
from tenure.kube import config as kube_config
from tenure.kube.config import load_config
from tenure.kube.config.credentials import Credentials

SAMPLE = """\
kind: Config
current-context: dev
preferences: {}
clusters:
- name: 2024-01-01
  cluster:
    server: https://api.example.com:6443/
contexts:
- name: dev
  context: {cluster: 2024-01-01, user: zoë, namespace: billing}
- name: bare
  context: {cluster: 2024-01-01, user: null}
users:
- name: zoë
  user:
    token: s3cret
"""
EXEC = "exec: {apiVersion: client.authentication.k8s.io/v1, command: login, %s}"


@pytest.fixture(autouse=True)
def _own_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(kube_config, "SERVICE_ACCOUNT", tmp_path / "account")
    for name in ("KUBECONFIG", "POD_NAMESPACE", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def saved(tmp_path):
    def save(content=SAMPLE, name="config"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def _pod(saved, monkeypatch):
    saved("s3cret", "account/token")
    saved("ops\n", "account/namespace")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    monkeypatch.setenv("KUBERNETES_MASTER", "https://elsewhere.invalid")


def test_the_option_beats_the_variable_which_beats_the_home_folder(saved, monkeypatch):
    saved(name=".kube/config")
    assert load_config().namespace == "billing"
    monkeypatch.setenv("KUBECONFIG", str(saved(SAMPLE.replace("billing", "variable"))))
    assert load_config().namespace == "variable"
    assert load_config(saved(SAMPLE.replace("billing", "option"), "o")).namespace == "option"


def test_a_named_context_beats_the_current_one(saved):
    config = load_config(saved(), "bare")
    assert (config.server, config.namespace) == ("https://api.example.com:6443", "default")
    assert not config.token
    assert not config.in_cluster


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        f"---\n{SAMPLE}---\n",
        json.dumps(yaml.safe_load(SAMPLE), indent="\t", default=str),
    ],
    ids=["bom", "utf-16 and crlf", "document marks", "json with tabs"],
)
def test_a_file_saved_another_way_gives_an_equal_config(saved, content):
    assert len({load_config(saved(content, "other")), load_config(saved())}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_token_and_pem_files_may_come_from_windows(saved, encoding):
    saved("s3cret\r\n".encode(encoding), "token")
    saved(trustme.CA().cert_pem.bytes().decode().replace("\n", "\r\n").encode(encoding), "ca")
    text = SAMPLE.replace("token: s3cret", "tokenFile: token")
    text = text.replace("server:", "certificate-authority: ca\n    server:")
    credential = await Credentials(load_config(saved(text))).current()
    assert (credential.token, len(credential.tls.get_ca_certs())) == ("s3cret", 1)
    assert not credential.tls.verify_flags & ssl.VERIFY_X509_STRICT


@pytest.mark.usefixtures("_pod")
def test_a_pod_uses_its_service_and_namespace(monkeypatch):
    config = load_config()
    assert config.in_cluster
    assert (config.server, config.namespace) == ("https://[fd00::1]:443", "ops")
    monkeypatch.setenv("POD_NAMESPACE", "other")
    assert load_config().namespace == "other"


@pytest.mark.usefixtures("_pod")
def test_in_a_pod_a_kubeconfig_wins_and_borrows_only_a_missing_namespace(saved):
    saved(name=".kube/config")
    assert (load_config().in_cluster, load_config().namespace) == (False, "billing")
    assert load_config(context="bare").namespace == "ops"


@pytest.mark.usefixtures("_pod")
def test_a_named_file_or_context_never_falls_back_to_the_pod(saved):
    for options in ({"kubeconfig": saved("")}, {"context": "prod"}):
        with pytest.raises(TenureError, match="no cluster is configured"):
            load_config(**options)


def test_with_no_cluster_the_sandbox_is_suggested(monkeypatch):
    monkeypatch.setenv("KUBERNETES_MASTER", "https://elsewhere.invalid")
    with pytest.raises(TenureError, match="`tenure sandbox up`"):
        load_config()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("current-context: dev", "", "pass --context with one of: dev, bare"),
        ("current-context: dev", r'current-context: "\e[2J"', r'no context "\\x1b'),
        ("user: zoë", "user: eve", 'no user "eve"; it has: zoë'),
        ("name: bare", "name: dev", 'two contexts named "dev"'),
        ("kind: Config", "kind: Pod", 'has the kind "Pod"'),
        ("https://api", "api", "must be https://"),
        ("https://api", "https://me:s3cret@api", "must be https://"),
        ("6443", "port", "must be https://"),
        ("server:", "proxy-url: ftp://me:s3cret@proxy\n    server:", "socks5://"),
        ("server:", "certificate-authority-data: s3cret!\n    server:", "not base64"),
        ("server:", "certificate-authority-data: czNjcmV0\n    server:", "not a PEM"),
        ("token: s3cret", "token: s3cret: x", "line 16"),
        ("token: s3cret", "token: *s3cret", "line 16"),
        ("token: s3cret", "token: [s3cret]", r"users\[0\].user.token"),
        ("token: s3cret", r'token: "s3cret\nX: y"', "not one line"),
        ("token: s3cret", "tokenFile: absent", "cannot read the token file .*absent"),
        ("token: s3cret", "client-certificate: crt", "has no key"),
        ("token: s3cret", r'as: "a\nb"', "control character"),
        ("token: s3cret", "auth-provider: {name: gcp}", '"gcp" is not supported'),
        ("token: s3cret", "exec: {command: login, apiVersion: v1alpha1}", "k8s.io/v1 or"),
        ("token: s3cret", EXEC % "interactiveMode: Always", "asks for a terminal"),
        ("preferences: {}", "\0", "not YAML text"),
        ("{}", "[" * 10**6, "line 3|nested too deeply"),
        ("{}", " " * 2**24 * 2, "over 16 MiB"),
    ],
    ids=lambda text: text[:24].encode("unicode_escape").decode(),
)
def test_a_bad_kubeconfig_gets_one_line_without_secrets(saved, old, new, message):
    with pytest.raises(TenureError, match=message) as raised:
        load_config(saved(SAMPLE.replace(old, new)))
    assert str(raised.value).isprintable()
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_a_named_file_must_be_readable(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(TenureError, match=f"cannot read the kubeconfig {path}"):
            load_config(path)


@pytest.mark.parametrize(
    "user",
    [
        "token: s3cret",
        "{username: me, password: s3cret}",
        EXEC % "args: [s3cret], env: [{name: KEY, value: s3cret}]",
    ],
)
def test_a_config_shows_no_secret(saved, monkeypatch, user):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:s3cret@proxy")
    shown = repr(load_config(saved(SAMPLE.replace("token: s3cret", user))))
    assert "api.example.com" in shown
    assert "s3cret" not in shown
    assert base64.b64encode(b"me:s3cret").decode() not in shown


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("api.example.com", "*", False),
        ("api.example.com", "other, EXAMPLE.com", False),
        ("api.example.com", "ample.com", True),
        ("api.example.com", "*.example.com", False),
        ("example.com", ".example.com", True),
        ("api.example.com", "example.com:6443", False),
        ("api.example.com", "example.com:443", True),
        ("192.0.2.1", "bad/rule,192.0.2.9/24", False),
        ("192.0.2.1", "2.1,198.51.100.0/24,fd00::/8", True),
        ("[fd00::1]", "fd00:0::1", False),
        ("[fd00::1]", "[fd00::1]:6443", False),
        ("localhost", "", False),
        ("127.0.0.2", "", False),
    ],
)
def test_proxy_variables_are_read_as_go_reads_them(saved, monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "upper:3128")
    monkeypatch.setenv("https_proxy", "lower:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    config = load_config(saved(SAMPLE.replace("api.example.com", host)))
    assert config.proxy == ("http://upper:3128" if proxied else "")


def test_importing_the_client_loads_nothing_optional():
    code = "import sys, tenure.kube.client, tenure.kube.config; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "aiohttp_socks", "tenure.kube.config.exec_plugin"} & set(loaded)
