"""What all the manifests share: a name, labels, and the way they are written."""

import re
from collections.abc import Iterable

import yaml

from tenure.controllers import LOCK
from tenure.kube.resources import Object

NAME = LOCK
LABELS = {"app.kubernetes.io/name": NAME}


def manifest(
    api_version: str, kind: str, namespace: str | None, name: str = NAME, **fields: object
) -> Object:
    where = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **where, "labels": LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# kubectl reads y, n, 1e3, 09 and 0o7 as booleans and numbers, where PyYAML sees no need for quotes.
_Dumper.add_implicit_resolver(
    "!ambiguous", re.compile(r"([yYnN]|[-+]?[\d.][\d._]*([eE][-+]?\d+)?|0o[0-7]+)$"), None
)


def to_yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=200)
