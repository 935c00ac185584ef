"""Finding the class and the plan that an instance's spec names."""

from tenure import Object
from tenure.catalog.api.kinds import FORMS, KindFamily, family_of
from tenure.catalog.api.names import object_name
from tenure.catalog.rules.origins import Origin, origin_of, record_of
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.rules.progress import needs_deletion
from tenure.catalog.shared.catalog import Catalog, family_in, placement_of


def is_removed(entry: Object) -> bool:
    return bool((entry.get("status") or {}).get("removedFromBrokerCatalog"))


def form_of(instance: Object) -> str:
    family = family_of(instance)
    return next((f for f in FORMS if instance["spec"].get(family.field(f"Class{f}"))), "Name")


def is_listed(broker: Object | None) -> bool:
    """Whether the stored classes and plans are those of the broker's current spec."""
    status = (broker or {}).get("status") or {}
    return bool(broker and status.get("reconciledGeneration") == broker["metadata"]["generation"])


def requested_plan(instance: Object) -> str:
    return str(instance["spec"].get(family_of(instance).field(f"Plan{form_of(instance)}"), ""))


def _name_in(instance: Object, properties: Object) -> str:
    """Return what the spec called the plan of `properties`. Tenure 0.1.0 kept only its own name."""
    form = family_of(instance).field(f"Plan{form_of(instance)}")
    return str(properties.get("requestedPlan") or properties.get(form, ""))


def accepted_plan(instance: Object) -> str:
    """Return what the spec called the plan when the instance's placement got that plan."""
    status, record = instance["status"], record_of(instance)
    if "externalProperties" in status:
        return _name_in(instance, status["externalProperties"])
    recorded = record.plan if record else requested_plan(instance)
    if origin_of(instance) is Origin.RESTORED:
        return recorded
    return _name_in(instance, status.get("inProgressProperties") or {}) or recorded


def find_offer(catalog: Catalog, instance: Object) -> tuple[Object, Object]:
    """Return an instance's class and plan.

    A broker may rename either, or give its name to another. So once the broker may hold the
    instance, the class is found by its id, and so is the plan until the spec names another.
    """
    status, placement = instance.get("status") or {}, placement_of(instance)
    if not (placement and needs_deletion(status)):
        service = _find_class(catalog, instance)
        return service, _find_plan(catalog, instance, service)
    service, wanted = _placed(catalog, instance, placement, "class"), requested_plan(instance)
    pending = status.get("inProgressProperties") or {}
    if "placement" in pending and wanted == _name_in(instance, pending):
        return service, _placed(catalog, instance, pending["placement"], "plan")
    if wanted in ("", accepted_plan(instance)):
        return service, _placed(catalog, instance, placement, "plan")
    return service, _find_plan(catalog, instance, service)


def first_placement(catalog: Catalog, instance: Object) -> Object:
    """Return the placement that an instance with none would get. A restored one keeps its ids."""
    family, spec = family_of(instance), instance["spec"]
    identifier = spec.get("externalID") or instance["metadata"]["uid"]
    # Anyone may edit the `…Ref` fields, so they count only in a copy that a controller wrote.
    if origin_of(instance) is Origin.RESTORED:
        record = record_of(instance)
        if record and family_in(dict(record.placement)) is family:
            kept = {k: v for k, v in record.placement.items() if k != "bindingID"}
            return kept | {"instanceID": identifier}
        service, plan = (
            caches[family].get(
                spec.get(family.field(ref), {}).get("name", ""), family.home(instance)
            )
            for caches, ref in ((catalog.classes, "ClassRef"), (catalog.plans, "PlanRef"))
        )
        if service and plan:
            return place(family, identifier, service, plan)
    service = _find_class(catalog, instance)
    return place(family, identifier, service, _find_plan(catalog, instance, service))


def _placed(catalog: Catalog, instance: Object, placement: Object, what: str) -> Object:
    """Return a placement's class or plan. One that its broker no longer lists gets a stand-in."""
    if entry := catalog.entry(instance, placement, what):
        return entry
    if not is_listed(catalog.entry(instance, placement_of(instance), "broker")):
        message = f"its broker {placement['brokerName']} is missing or not ready; see its status"
        raise Blocked("ReferencesNonexistentBroker", message)
    identifier = placement["serviceID" if what == "class" else "planID"]
    spec = {"externalID": identifier, "externalName": identifier}
    spec[family_in(placement).field("BrokerName")] = placement["brokerName"]
    return {"metadata": {"name": placement[f"{what}Name"]}, "spec": spec}


def plan_with_id(catalog: Catalog, instance: Object, placement: Object, plan_id: str) -> Object:
    """Return a plan of the placement's class, or a stand-in if the broker does not list it."""
    family = family_in(placement)
    key = f"{family.home(instance) or ''}/{placement['className']}"
    for plan in catalog.plans[family].list("class", key):
        if plan["spec"]["externalID"] == plan_id:
            return plan
    spec = {"externalID": plan_id, "externalName": plan_id}
    return {"metadata": {"name": object_name(plan_id)}, "spec": spec}


def _find_class(catalog: Catalog, instance: Object) -> Object:
    family, form = family_of(instance), form_of(instance)
    wanted, home = instance["spec"].get(family.field(f"Class{form}"), ""), family.home(instance)
    classes = catalog.classes[family]
    if form == "Name":
        found = list(filter(None, [classes.get(wanted, home)]))
    else:
        found = classes.list(FORMS[form], f"{home or ''}/{wanted}")
    return _the_one(found, "ReferencesNonexistentServiceClass", family.classes.kind, wanted)


def _find_plan(catalog: Catalog, instance: Object, service: Object) -> Object:
    family, form, wanted = family_of(instance), form_of(instance), requested_plan(instance)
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
    return {
        "brokerName": service["spec"][family.field("BrokerName")],
        "namespacedBroker": family.brokers.namespaced,
        "instanceID": instance_id,
        "className": service["metadata"]["name"],
        "serviceID": service["spec"]["externalID"],
    } | plan_keys(plan)


def plan_keys(plan: Object) -> Object:
    """Return the keys of a placement that come from its plan."""
    keys = {"planName": plan["metadata"]["name"], "planID": plan["spec"]["externalID"]}
    limit = plan["spec"].get("maximumPollingDuration")
    return keys | ({"maximumPollingDuration": limit} if limit else {})


def with_plan(placement: Object, other: Object) -> Object:
    """Return `placement` with the plan of another placement."""
    keys = ("planName", "planID", "maximumPollingDuration")
    kept = {key: value for key, value in placement.items() if key not in keys}
    return kept | {key: other[key] for key in keys if key in other}


def check_offered(service: Object, plan: Object) -> None:
    for entry, reason in (
        (service, "ReferencesDeletedServiceClass"),
        (plan, "ReferencesDeletedServicePlan"),
    ):
        if is_removed(entry):
            name = entry["spec"]["externalName"]
            raise Blocked(reason, f"the broker no longer offers {name}; choose another")
