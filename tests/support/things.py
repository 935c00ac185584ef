"""A small custom resource for tests of the operator API, and objects to go with it."""

import msgspec

import tenure

GROUP = "things.tenure.test"


class Spec(msgspec.Struct, rename="camel"):
    size: int = 1


class Status(msgspec.Struct, rename="camel"):
    size: int = 0
    note: str | None = None
    conditions: list[tenure.Condition] = []


def declare(**options):
    """A manager, and its cache of things."""
    manager = tenure.Manager("things", **options)
    scale = (".spec.size", ".status.size")
    return manager, manager.crd("Thing", f"{GROUP}/v1", spec=Spec, status=Status, scale=scale)


def thing(name="a", size=1, **metadata):
    metadata["name"] = name
    return {
        "apiVersion": f"{GROUP}/v1",
        "kind": "Thing",
        "metadata": metadata,
        "spec": {"size": size},
    }


def config(name, labels=None, **data):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def pod(name, **metadata):
    spec = {"containers": [{"name": "main", "image": "none"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def deployment(name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name)["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
