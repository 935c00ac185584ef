"""Finding the programs that nodes need, and saying what to install for those that are missing."""

import os
import shutil
from pathlib import Path

from tenure.errors import TenureError
from tenure.sandbox import binaries

# conda-forge has none of these. Each is given with its package on Debian and Ubuntu.
FROM_PATH = {
    **dict.fromkeys(("containerd", "containerd-shim-runc-v2", "ctr"), "containerd"),
    **dict.fromkeys(("unshare", "nsenter", "setpriv"), "util-linux"),
    **{name: name for name in ("bash", "hostname", "mount")},
    "nft": "nftables",
    "ip": "iproute2",
}


def find_on_path() -> dict[str, Path]:
    # A user's PATH often lacks the folders that hold ip and nft.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    found = {name: shutil.which(name, path=path) for name in FROM_PATH}
    if missing := [name for name, place in found.items() if not place]:
        packages = " ".join(dict.fromkeys(FROM_PATH[name] for name in missing))
        raise TenureError(
            f"nodes need {', '.join(missing)} on PATH; on Debian, run: apt install {packages}"
        )
    return {name: Path(place).resolve() for name, place in found.items() if place}


def tools() -> Path:
    """Return the `bin` folder of crun and jq. The CNI plugins are in `../lib/cni`."""
    return binaries.install("crun", "cni-plugins", "jq")
