"""Whether a Service has anything behind it, as far as the kept objects show."""

from tenure.admin.namespaces.explain import NO_ENDPOINTS, NO_SERVICE, has_ready
from tenure.inspection.evidence import Evidence
from tenure.kube.objects import join_key, key_of
from tenure.kube.resources import Object


def readiness(obj: Object) -> dict[str, bool]:
    """Map the Service that an object tells of, if any, to whether that Service can answer."""
    metadata = obj["metadata"]
    match obj["kind"]:
        case "Service" if (obj.get("spec") or {}).get("type") == "ExternalName":
            return {key_of(obj): True}
        case "Endpoints":
            return {key_of(obj): any(each.get("addresses") for each in obj.get("subsets") or [])}
        case "EndpointSlice":
            service = (metadata.get("labels") or {}).get("kubernetes.io/service-name")
            return {join_key(metadata.get("namespace"), str(service)): has_ready([obj])}
    return {}


class Backends:
    """The Services, Endpoints and EndpointSlices in the evidence."""

    def __init__(self, evidence: Evidence) -> None:
        self._listed = evidence.listed
        self._services: set[str] = set()
        self._ready: dict[str, bool] = {}
        for _, obj in evidence.objects:
            if obj["kind"] == "Service":
                self._services.add(key_of(obj))
            for name, ready in readiness(obj).items():
                self._ready[name] = ready or self._ready.get(name, False)

    def fault(self, service: str) -> str | None:
        """Say why `namespace/name` cannot answer. Empty means that it can, and None is unknown."""
        namespace = service.partition("/")[0]
        if service in self._ready:
            return "" if self._ready[service] else NO_ENDPOINTS
        if service in self._services:
            return NO_ENDPOINTS if ("EndpointSlice", namespace) in self._listed else None
        return NO_SERVICE if {("Service", namespace), ("Service", None)} & self._listed else None
