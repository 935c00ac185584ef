"""A real local control plane: etcd, kube-apiserver and kube-controller-manager on loopback."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from tenure.errors import TenureError

if TYPE_CHECKING:
    from tenure.sandbox.control_plane import Sandbox

__all__ = ["DEFAULT_VERSION", "Sandbox"]

DEFAULT_VERSION = "1.34"


def require_extra() -> None:
    if not all(find_spec(name) for name in ("psutil", "rattler", "trustme")):
        raise TenureError(
            "the sandbox extra is not installed; run pip install '.[sandbox]' in a clone of Tenure"
        )


def __getattr__(name: str) -> object:
    # pytest imports this package on every run, in projects without the extra too.
    if name != "Sandbox":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra()
    from tenure.sandbox.control_plane import Sandbox

    return Sandbox
