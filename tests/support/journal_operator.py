"""An operator that journals each reconcile. Arguments: FOLDER GROUP, then the manager's flags.

Its effect is outside the cluster, where no stale write is refused: a file for each widget in
`FOLDER/volumes`. Widgets with `spec.slow` wait while `FOLDER/hold-all` or `hold-TOKEN` exists.
"""

import asyncio
import contextlib
import os
import sys
import time
from pathlib import Path

import tenure

path, group, *flags = sys.argv[1:]
folder = Path(path)
journal = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND)
manager = tenure.Manager("default/job", namespace="default")


@contextlib.contextmanager
def journalled(name, term):
    def note(what):
        line = f"{time.monotonic()} {term.identity} {term.token} {os.getpid()} {what}:{name}\n"
        os.write(journal, line.encode())

    note("start")
    try:
        yield
    finally:
        note("end")


async def drop(widget, ctx):
    name = widget["metadata"]["name"]
    with journalled(name, ctx.term):
        (folder / "volumes" / name).unlink(missing_ok=True)


@manager.controller(f"widgets.{group}", finalizer=("example.com/volume", drop), workers=4)
async def reconcile(widget, ctx):
    name, spec = widget["metadata"]["name"], widget["spec"]
    holds = [folder / "hold-all", folder / f"hold-{ctx.term.token}"]
    with journalled(name, ctx.term):
        (folder / "volumes" / name).write_text(str(spec["size"]))
        while spec["slow"] and any(hold.exists() for hold in holds):
            (folder / "waiting" / f"{spec['size']} {ctx.term.token} {ctx.term.identity}").touch()
            await asyncio.sleep(0.05)
        await ctx.kube.set_status(widget, {"size": spec["size"]})


manager.main(flags)
