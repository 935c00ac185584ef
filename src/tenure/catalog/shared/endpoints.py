"""The way to a broker: its URL, its TLS settings, and the credentials in its Secret."""

import base64

from tenure import Kube, key_of
from tenure.catalog.api.kinds import (
    BROKER_AUTH,
    CLUSTER,
    family_of,
)
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.parameters import secret_data
from tenure.catalog.shared.problems import Blocked
from tenure.kube.objects import finalizer_addition, finalizers_of
from tenure.kube.resources import Object

AUTH_REASON = "ErrorGettingAuthCredentials"


def auth_secret_of(broker: Object) -> tuple[str, str, str] | None:
    """Return the scheme, and the namespace and name of the broker's authentication Secret.

    A namespaced broker can name a Secret only in its own namespace.
    """
    for scheme, source in (broker["spec"].get("authInfo") or {}).items():
        reference = source["secretRef"]
        return (
            scheme,
            broker["metadata"].get("namespace") or reference["namespace"],
            reference["name"],
        )
    return None


async def endpoint_of(
    catalog: Catalog, kube: Kube, broker: Object, *, protect: bool = False
) -> Endpoint:
    """Read the broker's credentials. With `protect`, keep their Secret from being deleted."""
    spec, authorization, secrets = broker["spec"], "", []
    if reference := auth_secret_of(broker):
        scheme, namespace, name = reference
        secret = await kube.get("secrets", name, namespace)
        keys = ("username", "password") if scheme == "basic" else ("token",)
        if not secret or not (data := secret_data(secret)).keys() >= set(keys):
            needed = f"a Secret {namespace}/{name} with {' and '.join(keys)}"
            raise Blocked(AUTH_REASON, f"the broker needs {needed}; create it")
        # `echo` and editors leave a newline at the end.
        values = [data[key].rstrip(b"\r\n") for key in keys]
        token = base64.b64encode(b":".join(values)) if scheme == "basic" else values[0]
        if not (token.isascii() and token.decode().isprintable()):
            raise Blocked(AUTH_REASON, f"the token in {namespace}/{name} is not one ASCII line")
        authorization = f"{scheme.title()} {token.decode()}"
        secrets = [token.decode(), values[-1].decode(errors="replace")]
        if protect:
            await _protect(kube, secret)
    return Endpoint(
        spec["url"],
        authorization,
        tuple(secrets),
        spec.get("caBundle") or "",
        bool(spec.get("insecureSkipTLSVerify")),
        trusted=family_of(broker) is CLUSTER or catalog.options.allow_local_brokers,
    )


async def _protect(kube: Kube, secret: Object) -> None:
    metadata = secret["metadata"]
    if "deletionTimestamp" in metadata:
        name = key_of(secret)
        raise Blocked(AUTH_REASON, f"the Secret {name} is being deleted; give the broker another")
    if BROKER_AUTH not in finalizers_of(secret) or BROKER_AUTH not in metadata.get("labels", {}):
        patch = finalizer_addition(secret, BROKER_AUTH)
        patch["metadata"]["labels"] = {BROKER_AUTH: "true"}
        await kube.patch(secret, patch)
