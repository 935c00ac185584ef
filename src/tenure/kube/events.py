"""Events that `kubectl describe` shows."""

import time
from datetime import UTC, datetime

from tenure.kube.client import Client
from tenure.kube.resources import EVENTS, Object

TIMEOUT = 10.0
LONGEST_MESSAGE = 1024


def new_event(about: Object, component: str, kind: str, reason: str, message: str) -> Object:
    """`about` needs its apiVersion, kind and uid, or the event is shown nowhere."""
    metadata, stamp = about["metadata"], datetime.now(UTC).isoformat()
    reference = {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
    name = f"{metadata.get('name', '')[:230].rstrip('.-')}.{time.time_ns():x}"
    return {
        "metadata": {"name": name, "namespace": metadata.get("namespace") or "default"},
        "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **reference},
        "type": kind,
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "source": {"component": component},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }


async def post(client: Client, event: Object) -> None:
    path = EVENTS.path(event["metadata"]["namespace"])
    await client.request("POST", path, body=event, timeout=TIMEOUT)


async def post_event(
    client: Client, about: Object, component: str, kind: str, reason: str, message: str
) -> None:
    await post(client, new_event(about, component, kind, reason, message))
