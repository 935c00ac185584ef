"""Whether instances and bindings still need a broker."""

from tenure import Kube
from tenure.catalog.api.kinds import BINDINGS, INSTANCES, family_of, name_of, use_key
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.progress import needs_deletion
from tenure.kube.resources import Object

# An object whose namespace is gone cannot store its status, so its deletion at the broker causes no
# watch event. Finalizers that wait for such a deletion look again this often.
RECHECK = 5.0


def if_deleted(obj: Object) -> list[str]:
    """An index of the objects that wait for their finalizers."""
    return [""] if "deletionTimestamp" in obj["metadata"] else []


async def is_needed(catalog: Catalog, kube: Kube, broker: Object) -> bool:
    """Whether any instance or binding must still be deleted at `broker`.

    A new leader's cache may be behind, so only the API server is trusted to say no.
    """
    family, name = family_of(broker), broker["metadata"]["name"]
    home = family.home(broker)
    # An instance written by the original catalog records no broker, only its class.
    classes = catalog.classes[family].keys("broker", f"{home or ''}/{name}")
    needs = {use_key(family.brokers, home, name)}
    needs |= {use_key(family.classes, home, key.rpartition("/")[2]) for key in classes}

    def needs_broker(obj: Object) -> bool:
        status = catalog.memory.unwritten.get(obj["metadata"]["uid"]) or obj.get("status") or {}
        return needs_deletion(status) and bool(needs & catalog.uses(obj | {"status": status}))

    for cache in (catalog.instances, catalog.bindings):
        for key in (key for need in sorted(needs) for key in cache.keys("uses", need)):
            namespace, _, each = key.partition("/")
            if (cached := cache.get(each, namespace)) and needs_broker(cached):
                return True
    for resource in (INSTANCES, BINDINGS):
        if any(map(needs_broker, await kube.list(name_of(resource), home))):
            return True
    return False
