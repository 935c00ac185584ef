"""Single requests to a sandbox's first API server, as the administrator.

A request costs a small part of a run of kubectl, so fixtures and polling loops use these.
"""

import functools
import http.client
import json
import ssl
from contextlib import closing

import yaml

from tenure import TenureError

# The API paths of the built-in kinds that are not in the core group.
_ROOTS = {
    "lease": "/apis/coordination.k8s.io/v1",
    "deployment": "/apis/apps/v1",
}


@functools.cache
def credentials(sandbox):
    """The TLS context and the header with which the administrator reaches this sandbox."""
    token = yaml.safe_load(sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]
    return ssl.create_default_context(cafile=sandbox.ca_file), {"Authorization": f"Bearer {token}"}


def request(sandbox, method, path, body=None):
    """Return the decoded reply. Like `Sandbox.kubectl`, raise `TenureError` for a refusal."""
    tls, headers = credentials(sandbox)
    address = sandbox.servers[0].removeprefix("https://")
    with closing(http.client.HTTPSConnection(address, timeout=60, context=tls)) as server:
        headers = headers | {"Content-Type": "application/json"}
        server.request(method, path, None if body is None else json.dumps(body), headers)
        reply = server.getresponse()
        text = reply.read().decode()
    if reply.status >= 400:
        raise TenureError(f"{method} {path} failed with {reply.status}: {text}")
    return json.loads(text)


def collection(namespace, kind):
    """The path of a built-in kind such as `secret`, or of a `v1` custom resource `PLURAL.GROUP`."""
    plural, _, group = kind.partition(".")
    if group:
        return f"/apis/{group}/v1/namespaces/{namespace}/{plural}"
    kind = kind.removesuffix("s")
    return f"{_ROOTS.get(kind, '/api/v1')}/namespaces/{namespace}/{kind}s"


def create_namespace(sandbox, name):
    request(sandbox, "POST", "/api/v1/namespaces", {"metadata": {"name": name}})


def token(sandbox, namespace, account):
    """A new token of a ServiceAccount."""
    path = f"{collection(namespace, 'serviceaccount')}/{account}/token"
    return request(sandbox, "POST", path, {"spec": {}})["status"]["token"]
