"""An operator that journals its work on each ConfigMap. Arguments: JOURNAL, then the flags.

It runs on the first release too. A ConfigMap with `data.hold` is held until that file is gone.
"""

import asyncio
import os
import sys
import time

import tenure

journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
manager = tenure.Manager("job", namespace=os.environ["NAMESPACE"])


def note(term, key, what):
    os.write(journal, f"{time.monotonic()} {term.identity} {term.token} {key} {what}\n".encode())


@manager.controller(manager.cache("configmaps", labels="journalled"), workers=4)
async def reconcile(obj, ctx):
    note(ctx.term, name := obj["metadata"]["name"], "start")
    try:
        await asyncio.sleep(0.01)
        while os.path.exists(obj["data"].get("hold", "")):
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note(ctx.term, name, "cancelled")
        raise
    note(ctx.term, name, "end")
    ctx.requeue(0.3)


if hasattr(manager, "while_leading"):

    @manager.while_leading
    async def once(ctx):
        while True:
            note(ctx.term, "task", "tick")
            await asyncio.sleep(0.1)


manager.main(sys.argv[2:])
