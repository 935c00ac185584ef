"""Finding the catalog's objects by name. The error for an unknown name lists the known names."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tenure import ApiError, TenureError
from tenure.catalog.api.kinds import KindFamily, broker_of, family_of
from tenure.catalog.shared.references import is_removed
from tenure.election.settings import LABEL
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.listwatch import Selection, pages
from tenure.kube.resources import Object, Resource

MOST_CHOICES = 20
NOT_INSTALLED = (
    "the service catalog is not installed in this cluster; "
    "run 'tenure manifests --image IMAGE | kubectl apply -f -'"
)


def check_name(text: str) -> str:
    if len(text) > 253 or not re.fullmatch(rf"{LABEL}(\.{LABEL})*", text):
        raise TenureError(
            f"{text[:80]!r} is not a name; give at most 253 lower-case letters, digits and '-'"
        )
    return text


def name(obj: Object) -> str:
    """Return the external name of a class or a plan, and the object name of anything else."""
    return str(obj["spec"].get("externalName") or obj["metadata"]["name"])


def choices(names: Iterable[str], wanted: str = "") -> str:
    """List `names` for an error message. If there are too many, list those most like `wanted`."""
    shown = everything = sorted(set(names))
    if len(everything) > MOST_CHOICES:
        shown = difflib.get_close_matches(wanted[:253], everything, MOST_CHOICES, cutoff=0)
    more = len(everything) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _named(found: list[Object], wanted: str, what: str, otherwise: str) -> list[Object]:
    """Return the objects with the name or id `wanted`, preferring those still on offer."""
    named = [each for each in found if name(each) == wanted]
    named = named or [each for each in found if each["spec"].get("externalID") == wanted]
    if named:
        return [each for each in named if not is_removed(each)] or named
    known = choices((name(each) for each in found if not is_removed(each)), wanted)
    advice = f"choose from {known}" if known else otherwise
    raise TenureError(f"there is no {what.replace('{}', repr(wanted[:253]), 1)}; {advice}")


@dataclass(frozen=True)
class Offer:
    """A stored class and its plans, including any that have left the broker's catalog."""

    service: Object
    plans: list[Object]

    @property
    def available(self) -> list[Object]:
        return [] if is_removed(self.service) else [p for p in self.plans if not is_removed(p)]

    def plan(self, wanted: str | None) -> Object:
        """Return the plan named `wanted`, or with None, the class's only plan."""
        of = name(self.service)
        if wanted is not None:
            return _named(self.plans, wanted, f"plan {{}} of {of}", "it offers none")[0]
        if len(self.available) == 1:
            return self.available[0]
        if not self.available:
            raise TenureError(f"{of} has no plan on offer; see 'tenure catalog marketplace'")
        known = choices(map(name, self.available))
        raise TenureError(f"{of} has several plans; give --plan with one of {known}")


@dataclass(frozen=True)
class CatalogLookup:
    """Reads the catalog's objects from the API server, as one namespace sees them."""

    client: Client
    namespace: str
    families: Sequence[KindFamily]
    warn: Callable[[str], None]

    async def all(self, resource: Resource) -> list[Object]:
        selection = Selection(resource, self.namespace)
        try:
            return [obj async for items, _ in pages(self.client, selection) for obj in items]
        except ApiError as error:
            raise TenureError(NOT_INSTALLED) if error.status == 404 else error from None

    async def get(self, resource: Resource, wanted: str) -> Object | None:
        try:
            return await self.client.request("GET", resource.path(self.namespace, wanted))
        except ApiError as error:
            if error.is_missing(resource):
                return None
            raise TenureError(NOT_INSTALLED) if error.status == 404 else error from None

    async def patch(self, resource: Resource, obj: Object, **patch: Object) -> Object:
        """Send a merge patch to `obj`, and never to a later object of its name."""
        metadata = obj["metadata"]
        body = patch | {"metadata": {"uid": metadata["uid"]} | patch.get("metadata", {})}
        path = resource.path(metadata.get("namespace"), metadata["name"])
        return await self.client.request("PATCH", path, body=body, content_type=MERGE_PATCH)

    async def find(self, resource: Resource, wanted: str) -> Object:
        """Return the instance or binding `wanted`, or raise an error that lists the others."""
        if obj := await self.get(resource, wanted):
            return obj
        known = choices(map(name, await self.all(resource)), wanted)
        advice = f"choose from {known}" if known else "it has none, so check -n"
        what = resource.kind.removeprefix("Service").lower()
        raise TenureError(f"there is no {what} {wanted!r} in {self.namespace}; {advice}")

    async def broker(self, wanted: str) -> Object:
        brokers = await self._across_families(lambda family: [family.brokers])
        first, *others = _named(brokers, wanted, "broker {}", "none is registered")
        if others:
            raise TenureError(f"two brokers are named {wanted}; give --scope cluster or namespace")
        return first

    async def offers(self, broker: str | None = None) -> list[Offer]:
        entries = await self._across_families(lambda family: [family.classes, family.plans])
        plans: dict[tuple[KindFamily, str], list[Object]] = {}
        services = []
        for entry in sorted(entries, key=name):
            family = family_of(entry)
            if entry["kind"] == family.classes.kind:
                services.append(entry)
            else:
                owner = entry["spec"].get(family.field("ClassRef"), {}).get("name")
                plans.setdefault((family, owner), []).append(entry)
        if broker is not None and broker not in map(broker_of, services):
            known = choices(map(broker_of, services), broker)
            advice = f"choose from {known}" if known else "no broker does"
            raise TenureError(f"no broker {broker[:253]!r} offers anything; {advice}")
        return [
            Offer(service, plans.get((family_of(service), service["metadata"]["name"]), []))
            for service in services
            if broker in (None, broker_of(service))
        ]

    async def _across_families(self, kinds: Callable[[KindFamily], list[Resource]]) -> list[Object]:
        """List each family, and only warn of one that is forbidden, as it often is to a tenant."""
        found, refusals = [], []
        for family in self.families:
            try:
                found += [obj for resource in kinds(family) for obj in await self.all(resource)]
            except ApiError as error:
                refusals.append(error)
                if error.status != 403 or len(refusals) == len(self.families):
                    raise
        for refusal in refusals:
            self.warn(f"some offers may be missing: {refusal}")
        return found


def choose(offers: list[Offer], wanted: str) -> Offer:
    services = [offer.service for offer in offers]
    advice = "nothing is on offer, so register a broker and check that a manager runs"
    first, *others = named = _named(services, wanted, "class {}", advice)
    if others:
        brokers = set(map(broker_of, named))
        flag = f"--broker with one of {choices(brokers)}" if len(brokers) > 1 else "--scope"
        raise TenureError(f"more than one class is named {name(first)}; give {flag}")
    return next(offer for offer in offers if offer.service is first)
