"""What must hold before an instance is deprovisioned."""

from tenure import key_of
from tenure.catalog.api.kinds import BINDINGS, hashed_labels, name_of
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.problems import Blocked
from tenure.catalog.shared.progress import needs_deletion
from tenure.kube.resources import Object


async def require_no_bindings(brokered: BrokeredObject) -> None:
    catalog = brokered.catalog
    bindings = catalog.bindings.list("instance", key_of(brokered.obj))
    if not _bound(catalog, bindings) and brokered.status.get("currentOperation") != "Deprovision":
        # A new leader's cache may not show its predecessor's last binding yet.
        labels = hashed_labels({"spec.instanceRef.name": brokered.obj["metadata"]["name"]})
        selector = ",".join(map("=".join, labels.items()))
        bindings = await brokered.ctx.kube.list(
            name_of(BINDINGS), brokered.namespace, labels=selector
        )
    if bound := _bound(catalog, bindings):
        message = f"its bindings must be deleted first: {', '.join(bound[:5])}"
        raise Blocked("DeprovisionBlockedByExistingCredentials", message)


def _bound(catalog: Catalog, bindings: list[Object]) -> list[str]:
    return [
        binding["metadata"]["name"]
        for binding in bindings
        if needs_deletion(
            catalog.memory.unwritten.get(binding["metadata"]["uid"]) or binding.get("status") or {}
        )
    ]
