"""Programs from conda-forge, installed once into the user's cache."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tenure.errors import TenureError
from tenure.sandbox import DEFAULT_VERSION, require_extra


def parse_version(version: str) -> tuple[int, ...]:
    """Return the two or three numbers of a Kubernetes version."""
    if not re.fullmatch(r"v?[0-9]{1,4}(\.[0-9]{1,4}){1,2}", version):
        raise TenureError(f"{version!r} is no Kubernetes version; write it like {DEFAULT_VERSION}")
    return tuple(int(number) for number in version.removeprefix("v").split("."))


def kubernetes(version: str = DEFAULT_VERSION) -> Path:
    """Return the folder that holds this release's servers and kubectl, with etcd and etcdctl."""
    release = ".".join(map(str, parse_version(version)))
    return install(f"kubernetes-server {release}.*", f"kubernetes-client {release}.*", "etcd 3.4.*")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "tenure"


def install(*specs: str) -> Path:
    """Return the `bin` folder of an environment with these packages, such as `prometheus 2.*`."""
    cache = cache_folder()
    label = re.sub(r"[^a-z0-9]+", "-", specs[0]).strip("-")[:40]
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:8]
    prefix = cache / f"{label}-{digest}"
    # Written last: a prefix without it is what an interrupted install left.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    require_extra()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _run_installer(prefix, specs, lock.fileno())
                complete.touch()
    except OSError as error:
        raise TenureError(
            f"cannot install into {cache}: {error.strerror}; set XDG_CACHE_HOME to another folder"
        ) from None
    return prefix / "bin"


def _run_installer(prefix: Path, specs: tuple[str, ...], lock: int) -> None:
    # A process of its own needs no event loop from the caller, and Ctrl-C ends it at once. It
    # shares the lock, so that nobody else writes to the prefix should it outlive us.
    result = subprocess.run(
        [sys.executable, "-P", "-m", "tenure.sandbox.installer", prefix, *specs],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=[lock],
    )
    if result.returncode:
        raise TenureError(
            result.stdout.strip() or f"the installer ended with {result.returncode}; try again"
        )
