"""Finding the class and the plan that an instance's spec names."""

from tenure.catalog.api.kinds import FORMS, KindFamily, family_of
from tenure.catalog.shared.catalog import Catalog, placement_of
from tenure.catalog.shared.problems import Blocked
from tenure.catalog.shared.progress import needs_deletion
from tenure.kube.resources import Object


def is_removed(entry: Object) -> bool:
    return bool((entry.get("status") or {}).get("removedFromBrokerCatalog"))


def form_of(instance: Object) -> str:
    family = family_of(instance)
    return next((f for f in FORMS if instance["spec"].get(family.field(f"Class{f}"))), "Name")


def find_class(catalog: Catalog, instance: Object) -> Object:
    """Find an instance's class. Anyone may edit the spec's `…Ref` fields, so they are ignored."""
    family, form, placement = family_of(instance), form_of(instance), placement_of(instance)
    wanted, home = instance["spec"].get(family.field(f"Class{form}"), ""), family.home(instance)
    # A provisioned instance keeps its class, even if the class is renamed or gains a namesake.
    if placement and needs_deletion(instance["status"]):
        form, wanted = "Name", placement["className"]
    classes = catalog.classes[family]
    if form == "Name":
        found = list(filter(None, [classes.get(wanted, home)]))
    else:
        found = classes.list(FORMS[form], f"{home or ''}/{wanted}")
    return _the_one(found, "ReferencesNonexistentServiceClass", family.classes.kind, wanted)


def find_plan(catalog: Catalog, instance: Object, service: Object) -> Object:
    family, form = family_of(instance), form_of(instance)
    wanted = instance["spec"].get(family.field(f"Plan{form}"))
    plans = catalog.plans[family].list(
        "class", f"{family.home(instance) or ''}/{service['metadata']['name']}"
    )
    found = [plan for plan in plans if not wanted or plan_name(plan, form) == wanted]
    of = f"{family.plans.kind} of {service['spec']['externalName']}"
    return _the_one(found, "ReferencesNonexistentServicePlan", of, wanted)


def plan_name(plan: Object, form: str) -> str:
    return str(plan["metadata" if form == "Name" else "spec"][FORMS[form]])


def _the_one(found: list[Object], reason: str, what: str, wanted: str | None) -> Object:
    found = [entry for entry in found if not is_removed(entry)] or found
    if len(found) == 1:
        return found[0]
    if not found:
        raise Blocked(reason, f"there is no {what} {wanted or ''}; see tenure catalog marketplace")
    advice = "name it by its external id" if wanted else "name one"
    raise Blocked(reason, f"there is more than one {what} {wanted or ''}".rstrip() + f"; {advice}")


def place(family: KindFamily, instance_id: str, service: Object, plan: Object) -> Object:
    spec = plan["spec"]
    placement = {
        "brokerName": service["spec"][family.field("BrokerName")],
        "namespacedBroker": family.brokers.namespaced,
        "instanceID": instance_id,
        "className": service["metadata"]["name"],
        "serviceID": service["spec"]["externalID"],
        "planName": plan["metadata"]["name"],
        "planID": spec["externalID"],
    }
    limit = spec.get("maximumPollingDuration")
    return placement | ({"maximumPollingDuration": limit} if limit else {})


def check_offered(service: Object, plan: Object) -> None:
    for entry, reason in (
        (service, "ReferencesDeletedServiceClass"),
        (plan, "ReferencesDeletedServicePlan"),
    ):
        if is_removed(entry):
            name = entry["spec"]["externalName"]
            raise Blocked(reason, f"the broker no longer offers {name}; choose another")
