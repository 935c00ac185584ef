"""The API's names. Brokers, classes and plans each come cluster-scoped and namespaced."""

import functools
import hashlib
from dataclasses import dataclass

from tenure import Object
from tenure.objects import Resource

GROUP, VERSION = "servicecatalog.k8s.io", "v1beta1"
FINALIZER = "kubernetes-incubator/service-catalog"
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
# Label and finalizer of a broker's authentication Secret.
BROKER_AUTH = f"{GROUP}/broker-auth"
# Annotation of the manager's copy of such a Secret.
COPY_OF = "tenure.dev/copy-of"
# Label of a binding's Secret.
BINDING_SECRET = f"{GROUP}/binding"
# Label of a binding, whose value is the hash of its instance's name.
INSTANCE_LABEL = f"{GROUP}/spec.instanceRef.name"
# Label of an instance with `spec.deletionProtection`, which the admission policy selects.
PROTECTED = "tenure.dev/protected"
# Annotation of an instance or a binding: what a restored copy needs in order to take over.
RECORD = "tenure.dev/placement"
# Annotation of a restored instance or binding: the cluster that may update and delete it.
CLAIMED_BY = "tenure.dev/claimed-by"
# Annotation with which a command asks the manager to wait a moment for `spec.deletedBy`.
SIGNING = "tenure.dev/deleted-by-follows"
# Annotation of a binding's Secret: whose credentials it holds, and their checksum.
STAMP = "tenure.dev/credentials"
# Annotation of a deleted instance or binding, whose id may be somebody else's.
DELETE_ANYWAY = "tenure.dev/delete-at-broker"
# Annotation of a restored instance, with its uid: an empty one will do if the broker has lost it.
ACCEPT_EMPTY = "tenure.dev/accept-empty"
# Annotation of a CRD, by which its deletion deletes its objects at their brokers too.
DEPROVISION_ALL = "tenure.dev/deprovision-all"
# The ways that a spec may name a class or a plan, each with the field that must match.
FORMS = {"ExternalName": "externalName", "ExternalID": "externalID", "Name": "name"}


@functools.cache
def _resource(kind: str) -> Resource:
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return Resource(GROUP, VERSION, plural, kind, namespaced=not kind.startswith("Cluster"))


def name_of(resource: Resource) -> str:
    """Return `PLURAL.GROUP/VERSION`, which is how a manager and `ctx.kube` name a resource."""
    return f"{resource.name}/{resource.version}"


INSTANCES, BINDINGS = _resource("ServiceInstance"), _resource("ServiceBinding")


@dataclass(frozen=True)
class KindFamily:
    """The broker, class and plan kinds that go together: the cluster-scoped or the namespaced."""

    prefix: str

    def field(self, suffix: str) -> str:
        """`field("ClassRef")` is `clusterServiceClassRef` or `serviceClassRef`."""
        return self.prefix[0].lower() + self.prefix[1:] + suffix

    def home(self, obj: Object) -> str | None:
        """Return the namespace where `obj` finds this family's objects: None for the cluster's."""
        return obj["metadata"].get("namespace") if self.brokers.namespaced else None

    @property
    def brokers(self) -> Resource:
        return _resource(f"{self.prefix}Broker")

    @property
    def classes(self) -> Resource:
        return _resource(f"{self.prefix}Class")

    @property
    def plans(self) -> Resource:
        return _resource(f"{self.prefix}Plan")


CLUSTER, NAMESPACED = FAMILIES = KindFamily("ClusterService"), KindFamily("Service")


def family_of(obj: Object) -> KindFamily:
    """Tell the family of a broker, class or plan by its kind, and of an instance by its spec."""
    if obj["kind"] != INSTANCES.kind:
        return CLUSTER if obj["kind"].startswith("Cluster") else NAMESPACED
    local = any(obj["spec"].get(NAMESPACED.field(f"Class{form}")) for form in FORMS)
    return NAMESPACED if local else CLUSTER


def broker_of(entry: Object) -> str:
    """The name of a class's or a plan's broker."""
    return str(entry["spec"].get(family_of(entry).field("BrokerName"), ""))


def hashed_labels(fields: dict[str, str]) -> dict[str, str]:
    """The labels by which svcat finds objects: `spec.externalName` and so on, as SHA-224."""
    return {f"{GROUP}/{k}": hashlib.sha224(v.encode()).hexdigest() for k, v in fields.items()}


def use_key(resource: Resource, namespace: str | None, name: str) -> str:
    """Return the key under which indexes file a broker, class or plan."""
    return f"{resource.kind}/{namespace if resource.namespaced else ''}/{name}"
