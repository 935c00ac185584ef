"""The rights that follow from what a manager has declared."""

from collections.abc import Iterator, Sequence

from tenure.kube.resources import CRDS
from tenure.manifests import access
from tenure.manifests.access import Grant
from tenure.manifests.objects import app_name
from tenure.runtime.schedules.sheets import LANDMARK, PAGES, sheet_name
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.spec.needs import Need
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.configurations import MUTATING, VALIDATING

READ, WRITE = "get list watch", "create update patch delete"
# Manifests are printed without a cluster to ask. A `*` stands for every resource of its group.
CLUSTER_SCOPED = {
    "": {"namespaces", "nodes", "persistentvolumes"},
    "admissionregistration.k8s.io": {"*"},
    "apiextensions.k8s.io": {"*"},
    "apiregistration.k8s.io": {"*"},
    "authentication.k8s.io": {"*"},
    "authorization.k8s.io": {"subjectaccessreviews"},
    "certificates.k8s.io": {"certificatesigningrequests", "clustertrustbundles", "signers"},
    "config.openshift.io": {"*"},
    "flowcontrol.apiserver.k8s.io": {"*"},
    "networking.k8s.io": {"ingressclasses", "ipaddresses", "servicecidrs"},
    "node.k8s.io": {"*"},
    "rbac.authorization.k8s.io": {"clusterroles", "clusterrolebindings"},
    "resource.k8s.io": {"deviceclasses", "resourceslices"},
    "scheduling.k8s.io": {"priorityclasses"},
    "security.openshift.io": {"securitycontextconstraints"},
    "storage.k8s.io": {
        *("storageclasses", "csidrivers", "csinodes"),
        *("volumeattachments", "volumeattributesclasses"),
    },
}


def rights(declarations: Declarations, home: str, lock: str, *, mounted: bool) -> list[Grant]:
    """With a `mounted` certificate, the manager needs no Secret of its own."""
    needs = [*_to_reconcile(declarations), *declarations.needs]
    needs += _to_schedule(declarations, home, lock)
    if declarations.has_webhooks:
        needs += _to_serve(declarations, home, app_name(lock), mounted)
    crds = [*(each.crd for each in declarations.definitions), *declarations.included]
    crds = [each for each in crds if each["kind"] == CRDS.kind]
    global_crds = {crd["metadata"]["name"] for crd in crds if crd["spec"]["scope"] == "Cluster"}
    granted = list(grants(needs, declarations.namespaces, global_crds))
    if declarations.controllers or declarations.leader_tasks or declarations.schedules:
        # A cluster-scoped object's events go to `default`, where kustomize would leave no Role.
        places: Sequence[str | None] = declarations.namespaces or [None]
        primaries = [Need.parse(cache.resource, "get") for _, cache in declarations.primaries]
        if any(not each.namespace for each in grants(primaries, ["default"], global_crds)):
            places = [None]
        granted += [Grant(place, "", "events", ("create",)) for place in places]
    return [*access.to_elect(home, lock), *granted]


def _to_reconcile(declarations: Declarations) -> Iterator[Need]:
    for cache in declarations.caches:
        yield Need.parse(cache.resource, READ)
    own = {each.resource.name: each for each in declarations.definitions}
    controllers = {each.name: each for each in declarations.controllers}
    for name, cache in declarations.primaries:
        primary, controller = cache.resource, controllers.get(name)
        definition = own.get(primary.partition("/")[0])
        if definition or (controller and controller.finalizer):
            yield Need.parse(primary, "update patch" if definition else "patch")
        if definition and "status" in definition.version["subresources"]:
            yield Need.parse(f"{primary}/status", "get update patch")
        for child in controller.owns if controller else ():
            yield Need.parse(child.resource, WRITE)
            # Some clusters, such as OpenShift, ask for this right to set blockOwnerDeletion.
            yield Need.parse(f"{primary}/finalizers", "update")


def _to_schedule(declarations: Declarations, home: str, lock: str) -> Iterator[Need]:
    for schedule in declarations.schedules:
        pages = [None, *range(PAGES if schedule.each else 0)]
        names = [sheet_name(lock, schedule.name, page) for page in pages]
        yield Need.parse("configmaps", "get create patch", names, home)
        yield Need.parse("namespaces", "get", [LANDMARK])


def _to_serve(declarations: Declarations, home: str, app: str, mounted: bool) -> Iterator[Need]:
    if not mounted:
        yield Need.parse("secrets", "get create patch", [configurations.service_name(app)], home)
    for admission in declarations.admissions:
        if "scale" in configurations.subresources(admission):
            # A Scale lacks the object, and only a CRD says where that has its replicas.
            yield (need := Need.parse(admission.cache.resource, "get"))
            if configurations.is_custom(need.group) and not admission.has_schema:
                yield Need.parse(CRDS.name, "get", [f"{need.plural}.{need.group}"])
        resource = MUTATING if admission.mutates else VALIDATING
        name = configurations.configuration_name(app, home)
        yield Need.parse(resource.name, "get patch", [name])
        yield Need(*configurations.SERVED, "", (configurations.SERVE,), (name,), "*")
    for name in declarations.converted:
        yield Need.parse(CRDS.name, "get patch", [name])


def grants(needs: Sequence[Need], watched: Sequence[str], global_crds: set[str]) -> Iterator[Grant]:
    """Place each need in a namespace, or in the whole cluster."""
    for need in needs:
        cluster_scoped = f"{need.plural}.{need.group}" in global_crds or CLUSTER_SCOPED.get(
            need.group, set()
        ) & {need.plural, "*"}
        places: Sequence[str | None] = [need.namespace] if need.namespace else watched or [None]
        if cluster_scoped or need.namespace == "*":
            places = [None]
        resource = "/".join(filter(None, [need.plural, need.subresource]))
        for place in places:
            yield Grant(place, need.group, resource, need.verbs, need.names)
