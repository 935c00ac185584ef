"""What a test gives a trial besides the manager: its rights, its flags and other projects' CRDs."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from tenure.errors import TenureError
from tenure.kube.resources import CRDS, Object
from tenure.runtime.types.convert import to_plain

Flags = str | Iterable[str]
Crd = str | os.PathLike[str] | Object
Crds = Crd | Iterable[Crd]
SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Setting:
    """The arguments that `Trial` and `explore` share, checked, and with their files read."""

    restricted: bool
    flags: list[str]
    crds: list[Object]

    @classmethod
    def of(cls, restricted: bool, flags: Flags, crds: Crds) -> Self:
        try:
            words = shlex.split(flags) if isinstance(flags, str) else list(map(str, flags))
        except ValueError as error:
            raise TenureError(f"cannot split the flags ({error}); give them as a list") from None
        sources = [crds] if isinstance(crds, str | os.PathLike | dict) else crds
        return cls(restricted, words, [crd for source in sources for crd in _crds_in(source)])


def _crds_in(source: Crd) -> list[Object]:
    """A project's release file has its workloads too, which a trial has no use for."""
    is_path = isinstance(source, str | os.PathLike)
    documents = _read(Path(source)) if isinstance(source, str | os.PathLike) else [to_plain(source)]
    if not (found := [each for each in _objects(documents) if each.get("kind") == CRDS.kind]):
        raise TenureError(
            f"{source if is_path else 'an object in crds='} holds no {CRDS.kind}; "
            "give a CRD, or a file or folder with some"
        )
    # The project's conversion webhook does not run here, and without it nothing could be read.
    return [crd | {"spec": crd.get("spec", {}) | {"conversion": None}} for crd in found]


def _objects(documents: Iterable[Any]) -> Iterator[Object]:
    for each in documents:
        if isinstance(each, dict):
            yield from _objects(each["items"] or ()) if "items" in each else [each]


def _read(path: Path) -> list[Any]:
    try:
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if each.suffix in SUFFIXES)
            return [document for file in files for document in _read(file)]
        return list(yaml.load_all(path.read_bytes(), _Loader))
    except (OSError, yaml.YAMLError) as error:
        raise TenureError(f"cannot read CRDs from {path}: {error}") from None


class _Loader(yaml.CSafeLoader):
    """Reads a bare `=` or a date as text, as kubectl does. Prometheus's CRDs have the first."""


for _tag in ("value", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
