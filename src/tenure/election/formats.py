"""How each kind of object stores an election record."""

from typing import Protocol

import msgspec

from tenure.election.record import Record
from tenure.kube.resources import LEASES, Object, Resource


class Format(Protocol):
    @property
    def resource(self) -> Resource: ...

    def decode(self, body: Object) -> tuple[Record, str, str]:
        """Return the record, its fingerprint, and why it must not be taken (or nothing)."""

    def encode(self, body: Object, record: Record) -> Object:
        """Return a copy of `body` that holds `record`."""


class LeaseFormat:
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
            "leaseTransitions": record.transitions,
        }
        return body | {"spec": (body.get("spec") or {}) | spec}


KINDS: dict[str, tuple[Format, ...]] = {"leases": (LeaseFormat(),)}
