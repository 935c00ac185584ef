"""Finding the cluster as kubectl does: a kubeconfig first, then the pod's service account."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tenure.errors import TenureError
from tenure.kube.config.credentials import Credentials
from tenure.kube.config.files import read_text
from tenure.kube.config.proxy import proxy_from_environment
from tenure.kube.config.settings import Config, Source
from tenure.kube.config.urls import checked_proxy, checked_server
from tenure.text import printable

__all__ = ["Config", "load_config"]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def load_config(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    servers: Iterable[str] | None = None,
) -> Config:
    """Return the cluster and user that kubectl would use, given the same options."""
    paths = [os.fspath(kubeconfig)] if kubeconfig else _default_paths()
    config, names = None, []
    if paths:
        # A pod has no kubeconfig, and so never pays for importing YAML.
        from tenure.kube.config.contexts import resolve
        from tenure.kube.config.kubeconfig import merge

        merged = merge(paths)
        names = list(merged.contexts)
        if name := context or merged.current_context:
            config = resolve(merged, name)
    if config is None:
        # Whoever names a file or a context does not mean the cluster that we happen to run in.
        if kubeconfig or context or not _in_pod():
            raise _no_cluster(paths, names, context)
        config = _from_pod()
    addresses = _checked_servers(config, servers or ())
    first = addresses[0] if addresses else config.server
    config = replace(
        config,
        servers=addresses,
        namespace=config.namespace or _pod_namespace() or "default",
        proxy=checked_proxy(config.proxy or proxy_from_environment(first)),
    )
    Credentials(config).check()
    return config


def _checked_servers(config: Config, servers: Iterable[str]) -> tuple[str, ...]:
    given = [servers] if isinstance(servers, str) else list(servers)
    if any("," in server for server in given):
        raise TenureError("a server's URL holds a comma; give each server by itself")
    addresses = tuple(dict.fromkeys(checked_server(server, "--server") for server in given))
    # Credentials are loaded only for https, and must never travel without it.
    scheme = config.server.partition(":")[0]
    if not all(address.startswith(f"{scheme}:") for address in addresses):
        raise TenureError(f"the cluster is configured for {scheme}; start each --server with that")
    return addresses


def _default_paths() -> list[str]:
    listed = os.environ.get("KUBECONFIG")
    paths = listed.split(os.pathsep) if listed else [os.path.expanduser("~/.kube/config")]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def _no_cluster(paths: list[str], contexts: list[str], context: str | None) -> TenureError:
    fix = "set KUBECONFIG, pass --kubeconfig, or start a local cluster with `tenure sandbox up`"
    if contexts:
        cause = "the kubeconfig has no current context"
        fix = f"pass --context with one of: {', '.join(contexts[:10])}"
    elif context:
        cause = f'there is no kubeconfig to hold the context "{context}"'
    elif paths:
        cause = f"{os.pathsep.join(paths)} has no contexts"
    elif listed := os.environ.get("KUBECONFIG"):
        cause = f"KUBECONFIG names {listed}, which does not exist"
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        cause = "this pod has no service account token"
        fix = f"set automountServiceAccountToken: true, or else {fix}"
    else:
        cause = "there is no ~/.kube/config"
    return TenureError(printable(f"no cluster is configured: {cause}; {fix}"))


def _in_pod() -> bool:
    return bool(
        os.environ.get("KUBERNETES_SERVICE_HOST")
        and os.environ.get("KUBERNETES_SERVICE_PORT")
        and os.path.isfile(SERVICE_ACCOUNT / "token")
    )


def _from_pod() -> Config:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    ca = SERVICE_ACCOUNT / "ca.crt"
    return Config(
        server=checked_server(f"https://{address}", "KUBERNETES_SERVICE_HOST and _PORT"),
        namespace="",
        in_cluster=True,
        ca=Source(path=str(ca)) if os.path.exists(ca) else Source(),
        token=Source(path=str(SERVICE_ACCOUNT / "token")),
    )


def _pod_namespace() -> str:
    if not _in_pod():
        return ""
    file = SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (
        read_text(str(file), "namespace file") if os.path.exists(file) else ""
    )
