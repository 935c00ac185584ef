"""The process behind `binaries.install`: `python -m tenure.sandbox.installer PREFIX SPEC...`.

Progress goes to standard error, and the one line that explains a failure to standard output.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from rattler import Gateway, MatchSpec, Subdir, VirtualPackage, install, solve

from tenure.errors import TenureError

CHANNELS = ["conda-forge"]


async def _require_published(gateway: Gateway, spec: MatchSpec) -> None:
    platform = Subdir.current()
    name = str(spec).split()[0]
    found = await gateway.query(CHANNELS, [platform, "noarch"], [name], recursive=False)
    records = [record for subdir in found for record in subdir]
    if not any(spec.matches(record) for record in records):
        versions = dict.fromkeys(str(v) for v in sorted(record.version for record in records))
        choice = f"choose from {', '.join(versions)}" if versions else "it has no version at all"
        raise TenureError(f"conda-forge has no {spec} for {platform}; {choice}")


async def _install(prefix: Path, specs: list[str]) -> None:
    gateway = Gateway(cache_dir=prefix.parent / "repodata")
    for spec in specs:
        await _require_published(gateway, MatchSpec(spec))
    print(f"Installing {', '.join(specs)} into {prefix}", file=sys.stderr, flush=True)
    records = await solve(CHANNELS, specs, gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)


def main(prefix: str, *specs: str) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_install(Path(prefix), list(specs)))
    except TenureError as error:
        print(error, flush=True)
        return 1
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        advice = "check the connection to conda-forge and the free disk space"
        print(f"cannot install {', '.join(specs)}: {cause}; {advice}", flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads may still call into the interpreter while it shuts down.
    os._exit(main(*sys.argv[1:]))
