"""The controllers that `tenure manager` has built in."""

import argparse
import importlib
from typing import Protocol, cast

from tenure import Manager, Object, TenureError
from tenure.election.flags import add_shards_flag

LOCK = "tenure-controller-manager"
# Each name is a package of Tenure, whose `setup` module is a `BuiltIn`.
NAMES = ("catalog", "deployer")
DEFAULT = "catalog"


class BuiltIn(Protocol):
    """What the `setup` module of a built-in controller provides."""

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        """Add the controller's flags to `tenure manager`, and to `tenure manifests`."""

    def manager_flags(self, args: argparse.Namespace) -> list[str]:
        """Turn the parsed flags back into arguments, for the manager's container."""

    def install(self, manager: Manager, args: argparse.Namespace) -> None:
        """Declare the controllers, with their CRDs and the rights that they need."""

    def extras(self, namespace: str, account: str) -> list[Object]:
        """Return other objects to install, given the manager's namespace and ServiceAccount."""


def load(name: str) -> BuiltIn:
    return cast(BuiltIn, importlib.import_module(f"tenure.{name}.setup"))


def build(args: argparse.Namespace) -> Manager:
    shards = args.shards or 1
    if shards > 1 and "catalog" in args.controllers:
        raise TenureError(
            "the catalog cannot be sharded, since one process must limit the calls to each broker "
            "and keep two objects from claiming one id; leave out --shards, or the catalog"
        )
    manager = Manager(LOCK, shards=shards)
    for name in args.controllers:
        load(name).install(manager, args)
    return manager


def add_controller_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--controllers",
        metavar="LIST",
        type=_names,
        default=DEFAULT,
        help=f"any of {', '.join(NAMES)}, with commas between (default: {DEFAULT})",
    )
    add_shards_flag(parser)
    for name in NAMES:
        load(name).add_flags(parser)


def _names(text: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    for name in names:
        if name not in NAMES:
            raise TenureError(f"there is no controller {name!r}; choose from {', '.join(NAMES)}")
    return names
