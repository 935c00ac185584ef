"""The controllers that `tenure manager` has built in."""

import argparse
import importlib
from typing import Protocol, cast

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.runtime.manager import Manager

LOCK = "tenure-controller-manager"
# Each is a package of that name, whose `setup` module is a `BuiltIn`.
NAMES = ("catalog", "deployer")
DEFAULT = "catalog"


class BuiltIn(Protocol):
    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        """Add its flags to `tenure manager`, and to `tenure manifests`, which passes them on."""

    def manager_flags(self, args: argparse.Namespace) -> list[str]:
        """Spell out those flags again, for the manager's container."""

    def install(self, manager: Manager, args: argparse.Namespace) -> None: ...

    def rules(self) -> list[Object]:
        """The rules of the ClusterRole that it needs."""

    def crds(self) -> list[Object]: ...

    def extras(self, namespace: str, account: str) -> list[Object]:
        """Whatever else it needs installed, given the manager's namespace and ServiceAccount."""


def load(name: str) -> BuiltIn:
    return cast(BuiltIn, importlib.import_module(f"tenure.{name}.setup"))


def add_controller_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--controllers",
        metavar="LIST",
        type=_names,
        default=DEFAULT,
        help=f"any of {', '.join(NAMES)}, with commas between (default: {DEFAULT})",
    )
    for name in NAMES:
        load(name).add_flags(parser)


def _names(text: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    for name in names:
        if name not in NAMES:
            raise TenureError(f"there is no controller {name!r}; choose from {', '.join(NAMES)}")
    return names
