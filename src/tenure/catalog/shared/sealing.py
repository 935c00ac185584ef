"""Checksums that tell whether a secret value has changed, and confirm no guess at it.

Anybody who reads a status could compute a plain checksum of a guess. So a checksum that covers a
secret is sealed: keyed with a Secret that only the manager reads. The seal goes around the plain
checksum, so that one which is already stored can be sealed without the value that it stands for.
"""

import base64
import secrets

from tenure import Context, TenureError


async def sealing_key(ctx: Context) -> bytes:
    """Read the key from its Secret beside the lock, which is created when first needed."""
    namespace, _, lock = ctx.lock.partition("/")
    metadata = {"namespace": namespace, "name": f"{lock}-checksum-key"}
    secret = await ctx.kube.get("secrets", metadata["name"], namespace) or await ctx.kube.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True}
        | {"data": {"key": base64.b64encode(secrets.token_bytes(32)).decode()}}
    )
    if not (key := (secret.get("data") or {}).get("key")):
        raise TenureError(f"the Secret {namespace}/{metadata['name']} has no key; delete it")
    return base64.b64decode(key)
