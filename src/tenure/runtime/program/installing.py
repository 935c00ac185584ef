"""From what a manager has declared to the objects that install it."""

from collections.abc import Iterator, Sequence

from tenure.kube.resources import CRDS, Object
from tenure.manifests import access, workload
from tenure.manifests.access import Grant
from tenure.manifests.objects import POLICY_KINDS, app_name
from tenure.manifests.operator import Operator
from tenure.runtime.schedules.claims import record_name
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.spec.needs import Need, grants
from tenure.runtime.types import custom
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.configurations import MUTATING, VALIDATING, Address

READ, WRITE = "get list watch", "create update patch delete"


def crds(declarations: Declarations, address: Address | None = None) -> list[Object]:
    """Without the webhooks' `address`, a CRD has no conversion until a manager registers one."""
    found = []
    for name, versions in declarations.versions.items():
        crd = custom.merged(versions)
        if address and name in declarations.converted:
            crd["spec"]["conversion"] = configurations.conversion(address)
        found.append(crd)
    return found + [each for each in declarations.included if each["kind"] == CRDS.kind]


def policies(declarations: Declarations) -> list[Object]:
    """The included admission policies, without which the CRDs may not be safe to serve."""
    return [each for each in declarations.included if each["kind"] in POLICY_KINDS]


def describe(
    declarations: Declarations, program: workload.Program, namespace: str, home: str, lock: str
) -> Operator:
    """The pods run in `namespace`, and the Lease `lock` is in `home`."""
    app, before, after = program.app, list(declarations.included), []
    if declarations.has_webhooks:
        address = configurations.in_manifests(app, namespace)
        before.append(workload.service(namespace, app, configurations.service_name(app)))
        admissions, watched = declarations.admissions, declarations.namespaces
        made = configurations.configurations(admissions, app, home, watched, address)
        after = [configuration for _, configuration in made]
    before = [each for each in before if each["kind"] != CRDS.kind]
    granted = rights(declarations, home, lock, mounted=bool(program.certificate))
    return Operator(program, namespace, home, lock, granted, before, after, declarations.shards)


def rights(declarations: Declarations, home: str, lock: str, *, mounted: bool) -> list[Grant]:
    """With a `mounted` certificate, the manager needs no Secret of its own."""
    needs = [*_to_reconcile(declarations), *declarations.needs]
    needs += _to_schedule(declarations, home, lock)
    if declarations.has_webhooks:
        needs += _to_serve(declarations, home, app_name(lock), mounted)
    scopes = {crd["metadata"]["name"]: crd["spec"]["scope"] for crd in crds(declarations)}
    global_crds = {name for name, scope in scopes.items() if scope == "Cluster"}
    granted = list(grants(needs, declarations.namespaces, global_crds))
    if declarations.controllers or declarations.leader_tasks or declarations.schedules:
        # The events of a cluster-scoped object go to the namespace `default`.
        places: Sequence[str | None] = declarations.namespaces or [None]
        primaries = [Need.parse(each.primary._name, "get") for each in declarations.controllers]
        if any(not each.namespace for each in grants(primaries, ["default"], global_crds)):
            places = [*places, "default"]
        granted += [Grant(place, "", "events", ("create",)) for place in places]
    return [*access.to_elect(home, lock), *granted]


def _to_reconcile(declarations: Declarations) -> Iterator[Need]:
    for cache in declarations.caches:
        yield Need.parse(cache._name, READ)
    own = {each.resource.name: each for each in declarations.definitions}
    for controller in declarations.controllers:
        primary = controller.primary._name
        definition = own.get(primary.partition("/")[0])
        if controller.finalizer or definition:
            yield Need.parse(primary, "update patch" if definition else "patch")
        if definition and "status" in definition.version["subresources"]:
            yield Need.parse(f"{primary}/status", "get update patch")
        for cache in controller.owns:
            yield Need.parse(cache._name, WRITE)
            # Some clusters, such as OpenShift, ask for this right to set blockOwnerDeletion.
            yield Need.parse(f"{primary}/finalizers", "update")


def _to_schedule(declarations: Declarations, home: str, lock: str) -> Iterator[Need]:
    for schedule in declarations.schedules:
        if schedule.each:
            yield Need.parse("configmaps", "get list create patch delete", (), home)
        else:
            name = record_name(lock, schedule.name)
            yield Need.parse("configmaps", "get create patch", [name], home)


def _to_serve(declarations: Declarations, home: str, app: str, mounted: bool) -> Iterator[Need]:
    if not mounted:
        yield Need.parse("secrets", "get create patch", [configurations.service_name(app)], home)
    for admission in declarations.admissions:
        resource = MUTATING if admission.mutates else VALIDATING
        yield Need.parse(resource.name, "get patch", [configurations.configuration_name(app, home)])
    for name in declarations.converted:
        yield Need.parse(CRDS.name, "get patch", [name])
