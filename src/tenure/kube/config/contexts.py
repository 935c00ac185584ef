"""Turning one context of a kubeconfig into a `Config`."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote

import msgspec

from tenure.errors import TenureError
from tenure.kube.config.files import as_text, read_text
from tenure.kube.config.kubeconfig import Cluster, Exec, Kubeconfig, User
from tenure.kube.config.settings import Config, Plugin, Source
from tenure.kube.config.urls import checked_server
from tenure.kube.resources import Object
from tenure.text import printable

T = TypeVar("T")

_EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


def resolve(kubeconfig: Kubeconfig, name: str) -> Config:
    """Return the context called `name`. Its namespace is "" where it names none."""
    context = _named(kubeconfig.contexts, "context", name)
    cluster = _named(kubeconfig.clusters, "cluster", context.cluster)
    user = _named(kubeconfig.users, "user", context.user) if context.user else User()
    try:
        config = Config(
            server=checked_server(cluster.server, f'the cluster "{context.cluster}"'),
            namespace=context.namespace,
            proxy=cluster.proxy_url,
            headers=tuple(_headers(cluster, user)),
        )
        # Like kubectl, send no credentials where anyone on the way could read them.
        if config.server.startswith("https:"):
            config = _with_user(_with_trust(config, cluster), cluster, user)
    except TenureError as error:
        raise TenureError(printable(f'kubeconfig context "{name}": {error}')) from None
    return config


def _named(entries: dict[str, T], kind: str, name: str) -> T:
    if name not in entries:
        known = ", ".join(list(entries)[:10]) or "none"
        raise TenureError(printable(f'the kubeconfig has no {kind} "{name}"; it has: {known}'))
    return entries[name]


def _headers(cluster: Cluster, user: User) -> Iterator[tuple[str, str]]:
    if cluster.disable_compression:
        yield "Accept-Encoding", "identity"
    pairs = [("User", user.as_user), ("Uid", user.as_uid)]
    pairs += [("Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    for name, value in pairs:
        if value and not user.as_user:
            raise TenureError("as-uid, as-groups and as-user-extra need a user; set `as` too")
        if not value.isprintable():
            raise TenureError("an `as` field holds a control character; remove it")
        if value:
            yield f"Impersonate-{name}", value


def _source(field: str, path: str, data: str) -> Source:
    if path and data:
        raise TenureError(f"both {field} and {field}-data are set; keep one")
    try:
        return Source(as_text(base64.b64decode("".join(data.split()), validate=True)), path)
    except ValueError:
        raise TenureError(f"{field}-data is not base64; encode the PEM text again") from None


def _with_trust(config: Config, cluster: Cluster) -> Config:
    ca = _source(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    if ca and cluster.insecure_skip_tls_verify:
        raise TenureError("both a certificate authority and insecure-skip-tls-verify; keep one")
    return replace(
        config,
        ca=ca,
        insecure=cluster.insecure_skip_tls_verify,
        server_name=cluster.tls_server_name,
    )


def _with_user(config: Config, cluster: Cluster, user: User) -> Config:
    token = Source(user.token.strip(), user.token_file)
    certificate = _source(
        "client-certificate", user.client_certificate, user.client_certificate_data
    )
    key = _source("client-key", user.client_key, user.client_key_data) if certificate else Source()
    if certificate and not key:
        raise TenureError("the client certificate has no key; set client-key or client-key-data")
    if (provider := user.auth_provider) and not token:
        if provider.name != "oidc" or not provider.config.get("id-token"):
            raise TenureError(
                f'the auth-provider "{provider.name}" is not supported, other than oidc with an '
                "id-token; use the exec plugin that replaces it"
            )
        token = Source(provider.config["id-token"].strip())
    config = replace(config, token=token, certificate=certificate, key=key)
    if user.username:
        if token:
            raise TenureError("the user has both a token and a username; keep one")
        secret = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return replace(config, headers=(*config.headers, ("Authorization", f"Basic {secret}")))
    if user.exec and not token and not certificate:
        ca = config.ca
        pem = read_text(ca.path, "certificate authority") if ca.path else ca.text
        return replace(config, plugin=_plugin(user.exec, cluster, pem))
    return config


def _plugin(spec: Exec, cluster: Cluster, ca: str) -> Plugin:
    if not spec.command:
        raise TenureError("exec has no command; set one")
    if spec.api_version not in _EXEC_VERSIONS:
        raise TenureError(
            f'exec has the apiVersion "{spec.api_version}"; use {" or ".join(_EXEC_VERSIONS)}'
        )
    if spec.interactive_mode == "Always":
        raise TenureError(
            "the exec plugin asks for a terminal, and gets none here; "
            "log in with kubectl, then set interactiveMode: IfAvailable"
        )
    request: Object = {"interactive": False}
    if spec.provide_cluster_info:
        extensions = {entry.name: entry.extension for entry in cluster.extensions}
        fields = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": ca and f"{ca}\n".encode(),
            "proxy-url": cluster.proxy_url,
            "disable-compression": cluster.disable_compression,
        }
        request["cluster"] = {name: value for name, value in fields.items() if value}
        request["cluster"]["config"] = extensions.get("client.authentication.k8s.io/exec")
    try:
        info = msgspec.json.encode(
            {"kind": "ExecCredential", "apiVersion": spec.api_version, "spec": request}
        )
    except (TypeError, RecursionError):
        raise TenureError("the cluster's exec extension must be plain JSON data") from None
    env = [(variable.name, variable.value) for variable in spec.env]
    env.append(("KUBERNETES_EXEC_INFO", info.decode()))
    return Plugin(spec.command, spec.api_version, spec.args, tuple(env), spec.install_hint)
