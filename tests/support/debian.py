"""Programs that conda-forge lacks, unpacked from Debian's packages without installing them."""

import os
import shutil
import subprocess

from tenure.sandbox.binaries import cache_folder

NFT_LIBRARIES = ["libnftables1", "libnftnl11", "libjansson4", "libmnl0", "libxtables12", "libedit2"]


def _unpack(root, packages):
    root.mkdir(parents=True, exist_ok=True)
    subprocess.run(["apt-get", "download", *packages], cwd=root, check=True)
    for package in list(root.glob("*.deb")):
        subprocess.run(["dpkg", "--extract", package, root], check=True)
        package.unlink()


def program(name):
    """Return the path of a program whose package has its name, and needs no other."""
    root = cache_folder() / "debian"
    if not (path := shutil.which(name) or shutil.which(name, path=root / "usr" / "bin")):
        _unpack(root, [name])
    return path or root / "usr" / "bin" / name


def path_with_node_programs():
    """Return a PATH that has containerd and nft."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if shutil.which("containerd", path=path) and shutil.which("nft", path=path):
        return path
    root = cache_folder() / "debian"
    if not (nft := root / "usr" / "bin" / "nft").exists():
        _unpack(root, ["containerd", "nftables", *NFT_LIBRARIES])
        (libraries,) = root.glob("usr/lib/*-linux-gnu")
        nft.write_text(
            f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{root}/usr/sbin/nft" "$@"\n'
        )
        nft.chmod(0o755)
    return f"{root}/usr/bin:{path}"
