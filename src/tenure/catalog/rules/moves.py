"""Whether the broker at a changed URL is still the one that holds an object. No I/O.

`placement.brokerURL` is where a broker last showed that it knows the object. At any other URL, "it
is gone" may only mean that another broker has never heard of it.
"""

from tenure import Object
from tenure.catalog.osb.outcomes import Reply

# By method, the statuses that a broker gives only for an instance that it knows. The only PUT that
# goes to an unconfirmed URL is that of a new binding.
KNOWN = {"GET": (200,), "PUT": (200, 201), "PATCH": (200, 202), "DELETE": (200, 202)}


def url_of(broker: Object) -> str:
    return str(broker["spec"]["url"]).rstrip("/")


def was_at(broker: Object, url: str) -> bool:
    """Whether `broker` is at `url`, or its admin says that it has moved from there."""
    earlier = broker["spec"].get("previousURLs") or []
    return url in (url_of(broker), *(each.rstrip("/") for each in earlier))


def located(placement: Object, broker: Object) -> Object:
    """Return `placement` with what the broker's spec settles. One with no URL gets the broker's."""
    settled = was_at(broker, placement.get("brokerURL") or url_of(broker))
    return placement | ({"brokerURL": url_of(broker)} if settled else {})


def note_answer(placement: Object, url: str, method: str, reply: Reply) -> None:
    """Move `placement` to `url` if the answer from there shows that the broker has moved."""
    known = reply.status in KNOWN[method] and reply.body is not None
    if known and (reply.body or {}).get("state") != "failed":
        placement["brokerURL"] = url


def doubt(placement: Object, url: str) -> str:
    """Say why the broker at `url` may not be the one that holds the object, if it may not be."""
    old = placement.get("brokerURL", url)
    return f"the broker at {old} may still hold it; {advice(old)}" if old != url else ""


def advice(old: str) -> str:
    return f"put the broker's url back, or add {old} to its previousURLs if it has moved from there"
