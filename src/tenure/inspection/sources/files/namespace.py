"""The facts on one namespace's deletion, from saved evidence in place of a cluster."""

from math import inf

from tenure.admin.content import item_of
from tenure.admin.namespaces.explain import Catalog, NamespaceFacts
from tenure.errors import TenureError
from tenure.inspection.evidence import Evidence, Scope
from tenure.inspection.sources.backends import Backends
from tenure.inspection.sources.files.reader import read_paths
from tenure.inspection.sources.scopes import WEBHOOK_KINDS
from tenure.inspection.times import parse_time

PARTIAL = (
    "saved evidence shows only what was collected; for the rest, collect kubectl get "
    "$(kubectl api-resources --namespaced --verbs=list -o name | paste -sd,) -n {} -o yaml"
)


def saved_facts(paths: list[str], name: str, catalog: Catalog) -> NamespaceFacts:
    evidence = Evidence(Scope(namespace=name))
    read_paths(evidence, paths)
    found = NamespaceFacts(name, catalog, gaps=[gap.message for gap in evidence.gaps], now=-inf)
    items = {}
    for source, obj in evidence.objects:
        kind, item = obj["kind"], item_of(obj)
        found.now = max(found.now, source.capture.started_at or source.capture.newest)
        if item.namespace == name and kind != "Event":
            # The key of `details` is the uid, which a trimmed object may lack.
            item = item_of(obj | {"metadata": {"uid": f"{kind}/{item.name}"} | obj["metadata"]})
            items[kind, item.name], found.details[item.uid] = item, obj
        if kind == "Namespace" and item.name == name:
            found.namespace = obj
            found.now = max(found.now, parse_time(item.deleted) or -inf)
        elif kind == "Node":
            found.nodes[item.name] = obj
        elif kind == "APIService":
            found.api_services.append(obj)
        elif kind in WEBHOOK_KINDS:
            found.webhook_configurations.append(obj)
        elif kind == "Lease" and item.name == catalog.lock:
            found.leases = [*(found.leases or []), obj]
    if not found.namespace:
        advice = f"collect kubectl get namespace {name} -o yaml"
        raise TenureError(
            "; ".join([f"the evidence has no Namespace {name}", *found.gaps[:1], advice])
        )
    found.items = sorted(items.values(), key=lambda item: (item.resource.name, item.name))
    found.now, backends = max(found.now, 0), Backends(evidence)
    found.dead_services = {s: why for s in found.services() if (why := backends.fault(s))}
    found.partial = PARTIAL.format(name)
    return found
