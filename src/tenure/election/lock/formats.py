"""How each kind of object stores an election record."""

from typing import Protocol

import msgspec

from tenure.election.core.record import Record
from tenure.election.lock.annotation import LEADER, read_record, record_fields
from tenure.kube.resources import CONFIGMAPS, ENDPOINTS, LEASES, Object, Resource

GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}


class Format(Protocol):
    """How one kind of object stores an election record."""

    @property
    def resource(self) -> Resource: ...

    def decode(self, body: Object) -> tuple[Record, str, str]:
        """Return the record, its fingerprint, and why it must not be taken (or nothing)."""

    def encode(self, body: Object, record: Record) -> Object:
        """Return a copy of `body` that holds `record`."""


class LeaseFormat:
    """The record as the `spec` of a Lease."""

    resource = LEASES

    def decode(self, body: Object) -> tuple[Record, str, str]:
        spec = body.get("spec") or {}
        record = Record(
            spec.get("holderIdentity") or "",
            spec.get("leaseDurationSeconds") or 0,
            spec.get("acquireTime") or "",
            spec.get("renewTime") or "",
            spec.get("leaseTransitions") or 0,
        )
        problem = ""
        if strategy := spec.get("strategy"):
            problem = (
                f"the API server chooses its holder (strategy {strategy}); "
                "use another lock, or remove spec.strategy"
            )
        return record, msgspec.json.encode(spec, order="sorted").decode(), problem

    def encode(self, body: Object, record: Record) -> Object:
        spec = {
            "holderIdentity": record.holder,
            "leaseDurationSeconds": int(record.duration),
            "acquireTime": record.acquire_time,
            "renewTime": record.renew_time,
            "leaseTransitions": record.transitions % 2**31,
        }
        return body | {"spec": (body.get("spec") or {}) | spec}


class AnnotationFormat:
    """The record as JSON in an annotation of a ConfigMap or Endpoints object."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource

    def decode(self, body: Object) -> tuple[Record, str, str]:
        text = annotations_of(body).get(LEADER)
        try:
            return Record() if text is None else read_record(text), text or "", ""
        except ValueError as error:
            problem = (
                f"the record on its {self.resource.kind} cannot be read ({error}); "
                f"once sure that nobody leads, remove the annotation {LEADER}"
            )
            return Record(), text or "", problem

    def encode(self, body: Object, record: Record) -> Object:
        return annotate(body, LEADER, record_fields(record))


def annotations_of(body: Object) -> dict[str, str]:
    return body["metadata"].get("annotations") or {}


def annotate(body: Object, key: str, value: object) -> Object:
    """Return a copy of `body` with `value`, as compact JSON, in an annotation. None removes it."""
    annotations = {name: text for name, text in annotations_of(body).items() if name != key}
    if value is not None:
        annotations[key] = msgspec.json.encode(value).decode().translate(GO_ESCAPES)
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


_lease = LeaseFormat()
_configmap, _endpoints = AnnotationFormat(CONFIGMAPS), AnnotationFormat(ENDPOINTS)

# The objects of each kind of lock, in the order in which client-go writes them.
KINDS: dict[str, tuple[Format, ...]] = {
    "leases": (_lease,),
    "configmaps": (_configmap,),
    "endpoints": (_endpoints,),
    "configmapsleases": (_configmap, _lease),
    "endpointsleases": (_endpoints, _lease),
}
