"""Given the same files, Tenure and the real kubectl are the same user, or both refuse."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack

import pytest
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from support.proxies import Gateway, Tunnel

from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.sandbox.binaries import kubernetes

WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
V1 = "client.authentication.k8s.io/v1"
NAMED = "https://cluster.invalid:6443"  # only ever dialled through a Tunnel


def b64(data):
    return base64.b64encode(data).decode()


class Files:
    def __init__(self, sandbox, folder, stack, patch):
        self.sandbox, self.folder, self.start, self.patch = sandbox, folder, stack, patch
        self.server, self.ca = sandbox.servers[0], sandbox.ca_file.read_bytes()
        self.token = yaml.safe_load(sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]
        self.cert, self.key = sandbox.client_certificate("alice", ["ops", "dev"])
        self.pair = {"client-certificate-data": b64(self.cert), "client-key-data": b64(self.key)}
        self.paths = []

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o700)
        return path.name

    def add(self, name, **document):
        self.file(name, yaml.safe_dump(document))
        self.paths.append(str(self.folder / name))

    def write(self, user=None, cluster=None, name="a/config"):
        usual = {"server": self.server, "certificate-authority-data": b64(self.ca)}
        self.add(
            name,
            clusters=[{"name": "c", "cluster": usual | (cluster or {})}],
            users=[{"name": "u", "user": {"token": self.token} if user is None else user}],
            contexts=[{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            **{"current-context": "x"},
        )

    def plugin(self, status, version=V1, answers=None, **options):
        output = {"apiVersion": answers or version, "kind": "ExecCredential", "status": status}
        self.file("a/login", '#!/bin/sh\nprintf %s "$KUBERNETES_EXEC_INFO" >>"$1"\nprintenv OUT')
        return {
            "exec": {
                "apiVersion": version,
                "command": "./login",
                "args": [str(self.folder / "info")],
                "env": [{"name": "OUT", "value": json.dumps(output)}],
                "interactiveMode": "Never",
                **options,
            }
        }

    def tunnel(self, scheme, **options):
        return self.start(Tunnel(scheme, self.server, **options))

    def gateway(self, **options):
        gateway = self.start(Gateway(self.sandbox, **options))
        server = f"{gateway.url}{gateway.prefix}/"
        return gateway, {"server": server, "certificate-authority-data": b64(gateway.ca_pem)}

    def kubectl(self):
        self.patch.setenv("KUBECONFIG", os.pathsep.join(self.paths))
        result = subprocess.run(
            [kubernetes("1.34") / "kubectl", "auth", "whoami", "-o", "json"],
            env={**os.environ, "HOME": str(self.folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        return None if result.returncode else json.loads(result.stdout)["status"]["userInfo"]

    async def tenure(self):
        self.patch.setenv("KUBECONFIG", os.pathsep.join(self.paths))
        async with Client(load_config()) as client:
            return (await client.request("POST", WHOAMI, body=REVIEW))["status"]["userInfo"]


@pytest.fixture
def f(tenure_sandbox, tmp_path, monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    with ExitStack() as stack:
        yield Files(tenure_sandbox, tmp_path, stack.enter_context, monkeypatch)


def several_files(f):
    f.paths += ["", str(f.folder / "missing")]
    paths = {"client-certificate": f.file("b/crt", f.cert), "client-key": f.file("b/key", f.key)}
    f.add("b/config", users=[{"name": "u", "user": paths}], clusters=None)
    f.write(cluster={"certificate-authority": f.file("a/ca", f.ca), **NO_CA})
    f.add("c/config", **{"current-context": "another"})


def intermediate_authority(f):
    f.write(cluster=f.gateway(ca=trustme.CA().create_child_ca())[1])


def authority_without_key_usage(f):
    """Such authorities are common in older clusters, and strict X.509 checks refuse them."""
    full = trustme.CA()
    key = load_pem_private_key(full.private_key_pem.bytes(), None)
    old = x509.load_pem_x509_certificate(full.cert_pem.bytes())
    dates = old.not_valid_before_utc, old.not_valid_after_utc
    kept = [e for e in old.extensions if not isinstance(e.value, x509.KeyUsage)]
    builder = x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), 1, *dates, kept)
    pem = builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    f.write(cluster=f.gateway(ca=trustme.CA.from_pem(pem, full.private_key_pem.bytes()))[1])


def oidc(f):
    # An unsigned token that expires in 2100, so that kubectl does not try to renew it.
    token = "e30." + b64(b'{"exp":4102444800}').rstrip("=") + ".x"
    config = {"id-token": token, "client-id": "t", "idp-issuer-url": "https://127.0.0.1"}
    return {"auth-provider": {"name": "oidc", "config": config}}, f"Bearer {token}"


NO_CA = {"certificate-authority-data": None}
AS = {
    "as": "zoë",
    "as-uid": "7",
    "as-groups": ["a", "b c"],
    "as-user-extra": {"example.com/Scopes": ["read", "write"]},
}
ACCEPTED = {
    "token": ("admin", lambda f: f.write()),
    "token file": ("admin", lambda f: f.write({"tokenFile": f.file("a/t", f"{f.token}\r\n")})),
    "token file over token": (
        "admin",
        lambda f: f.write({"token": "old", "tokenFile": f.file("a/t", f.token)}),
    ),
    "token for a missing file": ("admin", lambda f: f.write({"token": f.token, "tokenFile": "no"})),
    "certificate data": ("alice", lambda f: f.write(f.pair)),
    "several files": ("alice", several_files),
    "impersonation": ("zoë", lambda f: f.write({"token": f.token, **AS})),
    "exec token": ("admin", lambda f: f.write(f.plugin({"token": f.token}))),
    "exec v1beta1": ("admin", lambda f: f.write(f.plugin({"token": f.token}, f"{V1}beta1"))),
    "exec certificate": (
        "alice",
        lambda f: f.write(
            f.plugin({"clientCertificateData": f.cert.decode(), "clientKeyData": f.key.decode()})
        ),
    ),
    "token over exec": ("admin", lambda f: f.write({"token": f.token, **f.plugin({"token": "x"})})),
    "certificate over exec": ("alice", lambda f: f.write(f.pair | f.plugin({}))),
    "insecure": ("admin", lambda f: f.write(cluster={"insecure-skip-tls-verify": True, **NO_CA})),
    "server name": ("admin", lambda f: f.write(cluster={"tls-server-name": "localhost"})),
    "path prefix": ("admin", lambda f: f.write(cluster=f.gateway(prefix="/k8s/clusters/c-1")[1])),
    "intermediate authority": ("admin", intermediate_authority),
    "authority without key usage": ("admin", authority_without_key_usage),
}
REFUSED = {
    "wrong token": ("did not accept the credentials", lambda f: f.write({"token": "wrong"})),
    "unknown authority": ("certificate is not trusted", lambda f: f.write(cluster=NO_CA)),
    "wrong server name": (
        "not valid for 'other'",
        lambda f: f.write(cluster={"tls-server-name": "other"}),
    ),
    "insecure with an authority": (
        "keep one",
        lambda f: f.write(cluster={"insecure-skip-tls-verify": True}),
    ),
    "file and data": (
        "keep one",
        lambda f: f.write(cluster={"certificate-authority": f.file("a/ca", f.ca)}),
    ),
    "token and username": ("keep one", lambda f: f.write({"token": f.token, "username": "u"})),
    "another's key": (
        "not a matching",
        lambda f: f.write(f.pair | {"client-key-data": b64(f.sandbox.client_certificate("b")[1])}),
    ),
    "groups without a user": (
        "set `as`",
        lambda f: f.write({"token": f.token, "as-groups": ["g"]}),
    ),
    "exec in another version": (
        "did not answer in",
        lambda f: f.write(f.plugin({"token": f.token}, answers=f"{V1}beta1")),
    ),
    "exec not installed": (
        "was not found; brew install it",
        lambda f: f.write(f.plugin({}, command="./absent", installHint="brew\n install it\n")),
    ),
}


@pytest.mark.parametrize(("user", "arrange"), ACCEPTED.values(), ids=ACCEPTED)
async def test_is_the_same_user_as_kubectl(f, user, arrange):
    arrange(f)
    ours = await f.tenure()
    assert ours["username"] == user
    assert ours == f.kubectl()


@pytest.mark.parametrize(("message", "arrange"), REFUSED.values(), ids=REFUSED)
async def test_refuses_what_kubectl_refuses(f, message, arrange):
    arrange(f)
    with pytest.raises(TenureError, match=message):
        await f.tenure()
    assert f.kubectl() is None


@pytest.mark.parametrize("login", ["", "me:p%40ss@"])
@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_asks_the_same_of_a_proxy_as_kubectl(f, scheme, setting, login):
    proxy = f.tunnel(scheme, names=["localhost"])
    url = proxy.url.replace("://", f"://{login}")
    cluster = {
        "server": NAMED,
        "tls-server-name": "localhost",
        "certificate-authority-data": b64(f.ca + proxy.ca_pem),
    }
    if setting == "proxy-url":
        cluster[setting] = url
    else:
        f.patch.setenv(setting, url)
    f.write(f.pair, cluster)
    ours = await f.tenure()
    assert ours["username"] == "alice"
    assert ours == f.kubectl()
    assert len(proxy.seen) >= 2
    [(target, sent)] = set(proxy.seen)
    assert (target, bool(sent)) == ("cluster.invalid:6443", bool(login))


@pytest.mark.parametrize(
    ("scheme", "arrange"),
    [
        ("https", lambda f: ({"username": "a", "password": "b:c"}, f"Basic {b64(b'a:b:c')}")),
        ("https", oidc),
        ("http", lambda f: ({"token": f.token, "as": "bob"}, None)),
        ("http", lambda f: ({"username": "a", "password": "b"}, None)),
        ("http", lambda f: (f.plugin({"token": f.token}), None)),
    ],
    ids=["basic", "oidc", "no token over http", "no password over http", "no exec over http"],
)
async def test_sends_the_same_headers_as_kubectl(f, scheme, arrange):
    user, authorization = arrange(f)
    gateway, cluster = f.gateway(scheme=scheme)
    f.write(user, cluster)
    with pytest.raises(TenureError, match="HTTP 401"):
        await f.tenure()
    f.kubectl()
    assert len(gateway.seen) >= 2
    sent = {(r.headers["Authorization"], r.headers["Impersonate-User"]) for r in gateway.seen}
    assert sent == {(authorization, user.get("as"))}


async def test_tells_a_plugin_the_same_about_the_cluster_as_kubectl(f):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = {"tls-server-name": "localhost", "extensions": [extension]}
    f.write(f.plugin({"token": f.token}, provideClusterInfo=True), cluster)
    info = f.folder / "info"
    await f.tenure()
    ours = json.loads(info.read_text())
    info.unlink()
    f.kubectl()
    assert ours["spec"]["cluster"]["config"] == {"audience": "a"}
    assert ours == json.loads(info.read_text())
