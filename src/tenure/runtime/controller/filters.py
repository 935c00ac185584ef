"""Which changes bring about a reconcile, and of which objects."""

import msgspec

from tenure.errors import TenureError
from tenure.kube.objects import finalizers_of, key_of
from tenure.kube.resources import Object, Resource
from tenure.runtime.cache.store import Report
from tenure.runtime.spec.declarations import ControllerSpec
from tenure.runtime.types.convert import to_type


def passes(spec: ControllerSpec, old: Object, new: Object, report: Report) -> bool:
    """Whether a filter lets an update through. It never hides a deletion or a lost finalizer."""
    when, finalizer, shape = spec.when, spec.finalizer, spec.primary.type
    was, now = old["metadata"], new["metadata"]
    if not when or was["uid"] != now["uid"] or "deletionTimestamp" in now:
        return True
    if finalizer and finalizer not in finalizers_of(new):
        return True
    if when == "generation":
        # Kinds such as ConfigMap have no generation.
        return "generation" not in now or was.get("generation") != now["generation"]
    # Listeners share the objects, so the function gets copies.
    copies = msgspec.json.decode(msgspec.json.encode([old, new]))
    try:
        typed = [to_type(each, shape) if shape else each for each in copies]
    except (Exception, SystemExit):
        # The reconcile reports an object that does not fit.
        return True
    try:
        return bool(when(*typed))
    except (Exception, SystemExit) as error:
        what = f"{spec.name}: when= failed on {key_of(new)}, which is reconciled regardless"
        report(what, error)
        return True


def complete_key(key: object, resource: Resource, namespace: str | None) -> str:
    """Return a key of `resource`, in `namespace` if the key names none."""
    if not isinstance(key, str) or not key or key.count("/") > 1:
        raise TenureError(f"{key!r} is not a key; give NAMESPACE/NAME, as tenure.key_of does")
    given, _, name = key.rpartition("/")
    if not resource.namespaced:
        if given:
            raise TenureError(f"a {resource.kind} has no namespace; give {name!r}, not {key!r}")
        return name
    if not (given or namespace):
        raise TenureError(f"the key {key!r} lacks the {resource.kind}'s namespace; give NS/{name}")
    return f"{given or namespace}/{name}"
