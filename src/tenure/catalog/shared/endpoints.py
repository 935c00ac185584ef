"""The way to a broker: its URL, its TLS settings, and the credentials in its Secret."""

import base64

from tenure import Kube, Object, key_of
from tenure.catalog.api.kinds import (
    BROKER_AUTH,
    CLUSTER,
    family_of,
)
from tenure.catalog.osb.client import API_VERSION, Endpoint
from tenure.catalog.rules.moves import url_of
from tenure.catalog.rules.parameters import secret_data
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.reach import reach_of
from tenure.objects import finalizer_addition, finalizers_of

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


def spare_name(name: str) -> str:
    """Return the name of the manager's copy of a namespaced broker's Secret."""
    return f"{name[:240].rstrip('.-')}.tenure-copy"


async def endpoint_of(
    catalog: Catalog, kube: Kube, broker: Object, *, protect: bool = False
) -> Endpoint:
    """Read the broker's credentials.

    With `protect`, their Secret must exist, and is kept from being deleted.
    """
    spec, authorization, secrets = broker["spec"], "", []
    if reference := auth_secret_of(broker):
        scheme, namespace, name = reference
        secret = await kube.get("secrets", name, namespace)
        if not (secret or protect) and family_of(broker) is not CLUSTER:
            secret = await kube.get("secrets", spare_name(name), namespace)
        keys = ("username", "password") if scheme == "basic" else ("token",)
        if not secret or not (data := secret_data(secret)).keys() >= set(keys):
            needed = f"a Secret {namespace}/{name} with {' and '.join(keys)}"
            raise Blocked(
                AUTH_REASON, f"the broker needs {needed}; {_advice(catalog, broker, namespace)}"
            )
        # `echo` and editors leave a newline at the end.
        values = [data[key].rstrip(b"\r\n") for key in keys]
        token = base64.b64encode(b":".join(values)) if scheme == "basic" else values[0]
        if not (token.isascii() and token.decode().isprintable()):
            raise Blocked(AUTH_REASON, f"the token in {namespace}/{name} is not one ASCII line")
        authorization = f"{scheme.title()} {token.decode()}"
        secrets = [token.decode(), values[-1].decode(errors="replace")]
        if protect:
            await protect_secret(kube, secret)
    return Endpoint(
        url_of(broker),
        authorization,
        tuple(secrets),
        spec.get("caBundle") or "",
        bool(spec.get("insecureSkipTLSVerify")),
        reach=await reach_of(catalog, kube, broker),
        version=spec.get("osbVersion") or API_VERSION,
    )


def _advice(catalog: Catalog, broker: Object, namespace: str) -> str:
    found = catalog.namespaces.get(namespace)
    if not (found and "deletionTimestamp" in found["metadata"]):
        return "create it"
    way_out = "name one elsewhere" if family_of(broker) is CLUSTER else "see tenure catalog abandon"
    return f"that namespace is being deleted and takes no new Secret, so {way_out}"


async def protect_secret(kube: Kube, secret: Object) -> Object:
    """Add the label and the finalizer. A deleted Secret that has the finalizer stays usable."""
    metadata, held = secret["metadata"], BROKER_AUTH in finalizers_of(secret)
    if "deletionTimestamp" in metadata and not held:
        name = key_of(secret)
        raise Blocked(AUTH_REASON, f"the Secret {name} is being deleted; give the broker another")
    if held and BROKER_AUTH in (metadata.get("labels") or {}):
        return secret
    patch = finalizer_addition(secret, BROKER_AUTH)
    patch["metadata"]["labels"] = {BROKER_AUTH: "true"}
    return await kube.patch(secret, patch)
