"""Building the Go peer, with conda-forge's Go and Debian's client-go in the sandbox's cache."""

import hashlib
import os
import subprocess
from pathlib import Path

from support import debian

from benchmarks.report import progress
from tenure.errors import TenureError
from tenure.sandbox.binaries import cache_folder, install

GO = "go-nocgo 1.26.*"
# Debian 12 has no client-go, so the packages come from this release whatever the machine runs.
SUITE, PACKAGE = "trixie", "golang-k8s-client-go-dev"
SOURCE = Path(__file__).with_name("peer")
ROOT = cache_folder() / f"client-go-{SUITE}"


def _run(*argv: object, **options) -> str:
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    if done.returncode:
        raise TenureError(f"cannot build the Go peer, since {argv[0]} said:\n{done.stderr[-2000:]}")
    return done.stdout


def client_go() -> str:
    """Unpack client-go and what it needs, installing nothing, and return its version."""
    # Written last: a folder without it is what an interrupted download left.
    if (version := ROOT / "version").exists():
        return version.read_text()
    progress(f"unpacking {PACKAGE} into {ROOT}")
    number = debian.unpack_from(SUITE, PACKAGE, ROOT, "golang-*")
    version.write_text(number)
    return number


def peer() -> Path:
    """Return the Go program, which is built again whenever its source has changed."""
    files = sorted(SOURCE.glob("*.go"))
    digest = hashlib.sha256(GO.encode() + b"".join(map(Path.read_bytes, files))).hexdigest()[:8]
    if not (program := ROOT / f"peer-{digest}").exists():
        go = install(GO) / "go"
        client_go()
        progress("building the Go peer, which takes a few minutes the first time")
        env = os.environ | {"GO111MODULE": "off", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
        env |= {"GOPATH": str(ROOT / "usr/share/gocode"), "GOCACHE": str(ROOT / "compiled")}
        _run(go, "build", "-o", partial := program.with_suffix(".partial"), *files, env=env)
        partial.rename(program)
    return program
