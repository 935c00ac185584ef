"""Programs that conda-forge lacks, unpacked from Debian's packages without installing them."""

import os
import shutil
import subprocess

from tenure.sandbox.binaries import cache_folder

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
NFT_LIBRARIES = ["libnftables1", "libnftnl11", "libjansson4", "libmnl0", "libxtables12", "libedit2"]


def _unpack(root, packages):
    root.mkdir(parents=True, exist_ok=True)
    subprocess.run(["apt-get", "download", *packages], cwd=root, check=True)
    for package in list(root.glob("*.deb")):
        subprocess.run(["dpkg", "--extract", package, root], check=True)
        package.unlink()


def unpack_from(suite, package, root, wanted):
    """Unpack `package` of another Debian release, with its `wanted` dependencies.

    Return its version. apt keeps its state in `root`, so that the machine's is left alone.
    """

    def run(*argv):
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    assert mirrors, f"{package} comes from Debian; run this there, after `apt-get update`"
    state = root / "apt"
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirrors[0]} {suite} main\n")
    (state / "apt.conf").write_text(f"""
        Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";
        Dir::Etc::sourcelist "{state}/sources.list"; Dir::Etc::sourceparts "{state}/empty";
        Acquire::Languages "none"; APT::Install-Recommends "false";
        #clear APT::Update; #clear Acquire::IndexTargets::deb::DEP-11;
    """)
    apt = ["apt-get", "--config-file", state / "apt.conf", "--yes"]
    run(*apt, "update", "--error-on=any")
    run(*apt, "install", "--download-only", package)
    for each in state.glob(f"archives/{wanted}.deb"):
        run("dpkg", "--extract", each, root)
    (archive,) = state.glob(f"archives/{package}_*.deb")
    version = run("dpkg-deb", "--field", archive, "Version").partition("-")[0]
    shutil.rmtree(state)
    return version


def etcd():
    """Return an etcd 3.5. conda-forge's newest is a 3.4."""
    root = cache_folder() / "etcd-trixie"
    if not (complete := root / "version").exists():
        complete.write_text(unpack_from("trixie", "etcd-server", root, "etcd-server_*"))
    return root / "usr" / "bin" / "etcd"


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
