"""The actions that only read. None of them reads a Secret."""

import json
from argparse import Namespace
from collections.abc import Sequence

from tenure.catalog.api.kinds import BINDINGS, FORMS, INSTANCES, broker_of, family_of
from tenure.catalog.rules.changes import VERSION
from tenure.catalog.shared.references import is_removed
from tenure.cli.output import Table, print_document, warn
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.orders.lookup import CatalogLookup, Offer, check_name, choices, choose, name
from tenure.orders.placing import bindings_of
from tenure.orders.waiting import words
from tenure.text import printable

KINDS = ("class", "plan", "instance", "binding", "broker")
SCHEMAS = {
    "Provision schema": "instanceCreateParameterSchema",
    "Update schema": "instanceUpdateParameterSchema",
    "Bind schema": "serviceBindingCreateParameterSchema",
}

# What `describe` shows: each label's text, lines, flag or document. Empty values are left out.
Fields = dict[str, str | list[str] | bool | Object | None]


async def marketplace(lookup: CatalogLookup, args: Namespace) -> int:
    offers = [offer for offer in await lookup.offers(args.broker) if offer.available]
    if args.output != "text":
        print_document({"classes": list(map(_summary, offers))}, args.output)
    elif offers:
        rows = [
            [
                name(o.service),
                broker_of(o.service),
                ",".join(map(name, o.available)),
                _about(o.service),
            ]
            for o in offers
        ]
        Table(["CLASS", "BROKER", "PLANS", "DESCRIPTION"], 1, {}).print(rows)
    else:
        warn("nothing is on offer; register a broker, and check that a manager runs")
    return 0


async def describe(lookup: CatalogLookup, args: Namespace) -> int:
    match args.kind:
        case "class":
            offer = choose(await lookup.offers(args.broker), args.name)
            obj, fields = offer.service, _class(offer)
        case "plan":
            offer, obj = _find_plan(await lookup.offers(args.broker), args.name)
            fields = _plan(offer, obj)
        case "instance":
            obj = await lookup.find(INSTANCES, check_name(args.name))
            fields = _instance(obj, await bindings_of(lookup, args.name))
        case "binding":
            obj = await lookup.find(BINDINGS, check_name(args.name))
            fields = _binding(obj)
        case _:
            obj = await lookup.broker(args.name)
            fields = _broker(obj)
    if args.output == "text":
        _print({"Name": name(obj), "Namespace": obj["metadata"].get("namespace")} | fields)
    else:
        obj["metadata"].pop("managedFields", None)
        print_document(obj, args.output)
    return 0


def _find_plan(offers: list[Offer], wanted: str) -> tuple[Offer, Object]:
    service, slash, plan = wanted.partition("/")
    if slash:
        offer = choose(offers, service)
        return offer, offer.plan(plan)
    every = [(offer, plan) for offer in offers for plan in offer.plans]
    named = [(offer, plan) for offer, plan in every if name(plan) == wanted]
    if len(named) == 1:
        return named[0]
    known = choices((f"{name(o.service)}/{name(p)}" for o, p in named or every), wanted)
    advice = f"choose from {known}" if known else "nothing is on offer"
    raise TenureError(
        f"there is {'more than one' if named else 'no'} plan {wanted[:253]!r}; {advice}"
    )


def _about(entry: Object) -> str:
    return " ".join(entry["spec"].get("description", "").split())


def _summary(offer: Offer) -> Object:
    def common(entry: Object) -> Object:
        return {
            "name": name(entry),
            "id": entry["spec"]["externalID"],
            "description": _about(entry),
        }

    return common(offer.service) | {
        "broker": broker_of(offer.service),
        "namespace": offer.service["metadata"].get("namespace"),
        "plans": [common(plan) | {"free": plan["spec"].get("free")} for plan in offer.available],
    }


def _entry(entry: Object) -> Fields:
    return {
        "Description": _about(entry),
        "Status": "removed from the broker's catalog" if is_removed(entry) else "on offer",
        "Broker": broker_of(entry),
        "External id": entry["spec"]["externalID"],
        "Default parameters": entry["spec"].get("defaultProvisionParameters"),
    }


def _class(offer: Offer) -> Fields:
    spec = offer.service["spec"]
    return _entry(offer.service) | {
        "Bindable": bool(spec.get("bindable")),
        "Plan can change": bool(spec.get("planUpdatable")),
        "Tags": ", ".join(spec.get("tags") or []),
        "Plans": [f"{name(p)}: {'removed' if is_removed(p) else _about(p)}" for p in offer.plans],
    }


def _plan(offer: Offer, plan: Object) -> Fields:
    spec = plan["spec"]
    return {
        "Class": name(offer.service),
        **_entry(plan),
        "Free": spec.get("free"),
        "Bindable": bool(spec.get("bindable", offer.service["spec"].get("bindable"))),
        **{label: spec.get(field) for label, field in SCHEMAS.items()},
    }


def _instance(instance: Object, bindings: list[Object]) -> Fields:
    def reference(what: str) -> str | None:
        named = (instance["spec"].get(family_of(instance).field(what + form)) for form in FORMS)
        return next(filter(None, named), None)

    status = instance.get("status") or {}
    return {
        "Class": reference("Class"),
        "Plan": reference("Plan"),
        **_brokered_fields(instance),
        "Protected": instance["spec"].get("deletionProtection"),
        "Version": status.get("externalProperties", {}).get(VERSION),
        "Available version": status.get("availableMaintenance"),
        "Dashboard": status.get("dashboardURL"),
        "Bindings": [f"{name(binding)}: {_state(binding)}" for binding in bindings],
    }


def _binding(binding: Object) -> Fields:
    spec, status = binding["spec"], binding.get("status") or {}
    return {
        "Instance": spec["instanceRef"]["name"],
        "Secret": spec.get("secretName"),
        **_brokered_fields(binding),
        "Issued": status.get("credentials", {}).get("issuedAt"),
        "Expires": status.get("credentials", {}).get("expiresAt"),
        "Old bindings": [
            f"{each['id']}: valid until {each.get('unbindAfter', 'the next rotation')}"
            for each in status.get("retired", ())
        ],
    }


def _brokered_fields(obj: Object) -> Fields:
    sources = (each["secretKeyRef"] for each in obj["spec"].get("parametersFrom") or [])
    return _conditions(obj) | {
        "External id": obj["spec"].get("externalID"),
        "Deletion policy": obj["spec"].get("deletionPolicy"),
        "Parameters": obj["spec"].get("parameters"),
        "Parameters from": [f"{source['name']}[{source['key']}]" for source in sources],
    }


def _broker(broker: Object) -> Fields:
    spec = broker["spec"]
    return {
        "URL": spec["url"],
        "Authentication": ", ".join(spec.get("authInfo") or ["none"]),
        **_conditions(broker),
        "Last fetched": (broker.get("status") or {}).get("lastCatalogRetrievalTime"),
        "Restrictions": spec.get("catalogRestrictions"),
    }


def _state(obj: Object) -> str:
    state = (obj.get("status") or {}).get("lastConditionState") or "waiting for a manager"
    return f"{state}, being deleted" if "deletionTimestamp" in obj["metadata"] else state


def _conditions(obj: Object) -> Fields:
    conditions = (obj.get("status") or {}).get("conditions") or []
    return {
        "Status": _state(obj),
        "Conditions": [
            f"{each['type']}={each['status']} since {each.get('lastTransitionTime')}, {words(each)}"
            for each in conditions
        ],
    }


def _lines(value: str | list[str] | bool | Object | None) -> Sequence[str]:
    if isinstance(value, bool):
        return ["yes" if value else "no"]
    if not value:
        return []
    if isinstance(value, dict):
        return json.dumps(value, indent=2, ensure_ascii=False).split("\n")
    return [value] if isinstance(value, str) else value


def _print(fields: Fields) -> None:
    shown = {f"{label}:": lines for label, value in fields.items() if (lines := _lines(value))}
    indent = max(map(len, shown)) + 2
    for label, lines in shown.items():
        for index, line in enumerate(lines):
            print(("" if index else label).ljust(indent) + printable(line))
