"""From a broker's catalog to the classes and plans that it should have. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec

from tenure import Object
from tenure.catalog.api.kinds import KindFamily, family_of, hashed_labels
from tenure.catalog.api.names import object_name
from tenure.catalog.brokers.restrictions import SYNC_FAILED, Restrictions
from tenure.catalog.rules.problems import Blocked
from tenure.objects import Resource

MOST_ENTRIES = 10_000
# In bytes, and well under the size of the largest object that etcd stores.
LARGEST_ENTRY = 2**20

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Entry(msgspec.Struct):
    """The fields that services and plans share in an OSB catalog."""

    id: _Text
    name: _Text
    description: str | None = None
    metadata: Object | None = None
    bindable: bool | None = None
    plan_updateable: bool | None = None


class _Service(_Entry, kw_only=True):
    """A service in an OSB catalog. Plans are decoded one by one, so a bad plan spoils no other."""

    plans: list[Any]
    instances_retrievable: bool | None = None
    bindings_retrievable: bool | None = None
    allow_context_updates: bool | None = None
    tags: list[str] | None = None
    requires: list[str] | None = None


class _Input(msgspec.Struct):
    """The JSON Schema for the parameters of one kind of request."""

    parameters: Object | None = None


class _Inputs(msgspec.Struct):
    """The schemas for creating and for updating."""

    create: _Input | None = None
    update: _Input | None = None


class _Schemas(msgspec.Struct):
    """A plan's schemas, for instances and for bindings."""

    service_instance: _Inputs | None = None
    service_binding: _Inputs | None = None


class _Maintenance(msgspec.Struct, omit_defaults=True):
    """The version of the software behind a plan, which an update can bring an instance to."""

    version: str | None = None
    description: str | None = None


class _Plan(_Entry):
    """A plan in an OSB catalog."""

    free: bool | None = None
    binding_rotatable: bool | None = None
    maintenance_info: _Maintenance | None = None
    schemas: _Schemas | None = None
    maximum_polling_duration: Annotated[int, msgspec.Meta(ge=0)] | None = None


E = TypeVar("E", bound=_Entry)


@dataclass
class Offering:
    """A class and its plans, as the objects to store."""

    service: Object
    plans: list[Object]


@dataclass
class Listing:
    """What a broker's catalog offers, and what is wrong with the entries that were left out."""

    offerings: list[Offering] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # The stored objects to keep, each as a kind, what to compare, and the value to match.
    present: set[tuple[str, str, str]] = field(default_factory=set)

    def has(self, entry: Object) -> bool:
        """Whether the catalog lists a stored class or plan, or has a bad entry that may mean it."""
        spec = entry["spec"]
        parent = (spec.get(family_of(entry).field("ClassRef")) or {}).get("name", "")
        marks = {
            (entry["kind"], "id", spec.get("externalID", "")),
            (entry["kind"], f"name in {parent}", spec.get("externalName", "")),
            (entry["kind"], "class", parent),
        }
        return bool(marks & self.present)


def read_catalog(
    broker: Object,
    catalog: Object,
    name_for: Callable[[Resource, str], str] = lambda _, external_id: object_name(external_id),
) -> Listing:
    services = catalog.get("services")
    if not isinstance(services, list):
        raise Blocked(SYNC_FAILED, "the answer has no list of services; check the broker's url")
    plans = (each.get("plans") for each in services if isinstance(each, dict))
    if len(services) + sum(len(each) for each in plans if isinstance(each, list)) > MOST_ENTRIES:
        raise Blocked(SYNC_FAILED, f"the catalog has over {MOST_ENTRIES} services and plans")
    reader = _Reader(broker, name_for)
    for raw in services:
        reader.read_service(raw)
    return reader.listing


def restrictions_of(broker: Object) -> Restrictions:
    return Restrictions(family_of(broker), broker["spec"].get("catalogRestrictions") or {})


class _Reader:
    """Builds the `Listing` of one catalog, a service at a time."""

    def __init__(self, broker: Object, name_for: Callable[[Resource, str], str]) -> None:
        self.listing = Listing()
        self._family, self._broker = family_of(broker), broker["metadata"]["name"]
        self._name_for = name_for
        self._restrictions = restrictions_of(broker)
        self._seen: set[tuple[str, str]] = set()

    def read_service(self, raw: object) -> None:
        classes, plans = self._family.classes, self._family.plans
        if not (entry := self._decode(raw, _Service, classes)):
            return
        service = self._object(classes, entry, _class_spec(entry))
        if not service:
            return
        name, offered, problems = service["metadata"]["name"], [], len(self.listing.problems)
        for each in entry.plans:
            if found := self._decode(each, _Plan, plans, name):
                plan = self._object(plans, found, _plan_spec(found, self._family, name))
                if plan:
                    offered.append(plan)
                    self.listing.present.add((plans.kind, "id", found.id))
        if offered:
            self.listing.offerings.append(Offering(service, offered))
        if offered or len(self.listing.problems) > problems:
            self.listing.present.add((classes.kind, "id", entry.id))

    def _decode(
        self, raw: object, shape: type[E], resource: Resource, parent: str = ""
    ) -> E | None:
        try:
            entry = msgspec.convert(raw, shape)
            stored = {k: v for k, v in msgspec.structs.asdict(entry).items() if k != "plans"}
            if (resource.kind, entry.id) in self._seen:
                problem = f"an earlier one has its id, {entry.id}"
            elif len(msgspec.json.encode(stored)) > LARGEST_ENTRY:
                problem = f"it is over {LARGEST_ENTRY >> 20} MiB"
            else:
                self._seen.add((resource.kind, entry.id))
                return entry
        except (msgspec.ValidationError, RecursionError) as error:
            problem = str(error)
        self._reject(raw if isinstance(raw, dict) else {}, resource, parent, problem)
        return None

    def _reject(self, raw: Object, resource: Resource, parent: str, problem: str) -> None:
        """Report a bad entry, and keep the stored object with its id or name from being removed."""
        external_id, name = (v if isinstance(v := raw.get(k), str) else "" for k in ("id", "name"))
        what = "plan" if parent else "service"
        self.listing.problems.append(f"{what} {name or external_id or 'without a name'}: {problem}")
        mark = ("id", external_id) if external_id else (f"name in {parent}", name)
        self.listing.present.add((resource.kind, *mark))
        if not parent:
            plans = self._family.plans.kind
            if external_id and (resource.kind, external_id) not in self._seen:
                self.listing.present.add((plans, "class", self._name_for(resource, external_id)))
            for plan in raw["plans"] if isinstance(raw.get("plans"), list) else ():
                if isinstance(plan, dict) and isinstance(plan.get("id"), str):
                    self.listing.present.add((plans, "id", plan["id"]))

    def _object(self, resource: Resource, entry: _Entry, own: Object) -> Object | None:
        """Return the class or plan to store, or None if the broker's restrictions exclude it."""
        labelled = {
            self._family.field("BrokerName"): self._broker,
            "externalName": entry.name,
            "externalID": entry.id,
        }
        given = {"description": entry.description or "", "externalMetadata": entry.metadata} | own
        spec: Object = labelled | {key: value for key, value in given.items() if value is not None}
        name, reference = self._name_for(resource, entry.id), self._family.field("ClassRef")
        if not self._restrictions.allow(name, spec):
            return None
        if reference in spec:
            labelled[f"{reference}.name"] = own[reference]["name"]
        labels = hashed_labels({f"spec.{key}": value for key, value in labelled.items()})
        return {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
        }


def _class_spec(service: _Service) -> Object:
    return {
        "bindable": bool(service.bindable),
        "bindingRetrievable": bool(service.bindings_retrievable),
        "instanceRetrievable": service.instances_retrievable,
        "allowContextUpdates": service.allow_context_updates,
        "planUpdatable": bool(service.plan_updateable),
        "tags": service.tags or None,
        "requires": service.requires or None,
    }


def _plan_spec(plan: _Plan, family: KindFamily, class_name: str) -> Object:
    schemas = plan.schemas or _Schemas()
    instance, binding = schemas.service_instance or _Inputs(), schemas.service_binding or _Inputs()
    maintenance = plan.maintenance_info or _Maintenance()
    return {
        family.field("ClassRef"): {"name": class_name},
        "free": plan.free is not False,
        "bindable": plan.bindable,
        "planUpdatable": plan.plan_updateable,
        "bindingRotatable": plan.binding_rotatable,
        "maintenanceInfo": msgspec.to_builtins(maintenance) if maintenance.version else None,
        "maximumPollingDuration": plan.maximum_polling_duration,
        "instanceCreateParameterSchema": instance.create and instance.create.parameters,
        "instanceUpdateParameterSchema": instance.update and instance.update.parameters,
        "serviceBindingCreateParameterSchema": binding.create and binding.create.parameters,
    }
