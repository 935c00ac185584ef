"""The programs of one sandbox: conda-forge's, or those in the folder `KUBEBUILDER_ASSETS`."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tenure.errors import TenureError
from tenure.sandbox import DEFAULT_VERSION, binaries

ASSETS = "KUBEBUILDER_ASSETS"
NEEDED = ("etcd", "kube-apiserver", "kubectl")
CONTROLLER_MANAGER = "kube-controller-manager"


@dataclass(frozen=True)
class Programs:
    """A folder with etcd, kube-apiserver and kubectl, and the releases of the first two."""

    folder: Path
    version: str
    etcd: tuple[int, ...]

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    @property
    def can_stream_lists(self) -> bool:
        """Kubernetes streams a list only from an etcd whose progress notifications it trusts."""
        return self.etcd >= (3, 5, 13) or (3, 4, 31) <= self.etcd < (3, 5)


def check_nodes(count: int) -> None:
    if count and os.environ.get(ASSETS):
        raise TenureError(f"nodes need conda-forge's programs; unset {ASSETS}")


def find(version: str | None) -> Programs:
    if not (named := os.environ.get(ASSETS)):
        try:
            folder = binaries.kubernetes(version := version or DEFAULT_VERSION)
        except TenureError as error:
            raise TenureError(f"{error}. Or set {ASSETS} to a folder from setup-envtest") from None
        return Programs(folder, version, binaries.parse_version(_version_of(folder / "etcd")))
    folder = Path(named).resolve()
    if missing := [name for name in NEEDED if not os.path.isfile(folder / name)]:
        raise TenureError(
            f"{ASSETS} names {folder}, which lacks {', '.join(missing)}; set it to what "
            "'setup-envtest use -p path' prints, or unset it"
        )
    found, wanted = _version_of(folder / "kube-apiserver"), version or ""
    if wanted and not f"{found}.".startswith(f"{wanted.removeprefix('v')}."):
        raise TenureError(f"{ASSETS} has Kubernetes {found}; unset it, or ask for no version")
    return Programs(folder, found, binaries.parse_version(_version_of(folder / "etcd")))


def _version_of(program: Path) -> str:
    try:
        # Nothing is inherited, since etcd would read its ETCD_* variables.
        said = subprocess.run([program, "--version"], capture_output=True, text=True, env={}).stdout
    except OSError as error:
        said = error.strerror or ""
    if not (found := re.search(r"\d+\.\d+\.\d+", said)):
        raise TenureError(
            f"{program} does not tell its version ({said.strip()[:80] or 'it failed'}); "
            "use an executable that was built for this machine"
        )
    return found[0]
