"""An operator whose queue is always full. Arguments: JOURNAL, then the flags.

With `WORK=compute`, eight threads compute. With `WORK=block`, each reconcile blocks the event loop.
"""

import os
import sys
import time

import tenure

journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
manager = tenure.Manager("job", namespace=os.environ["NAMESPACE"])


def note(obj, ctx):
    term, name = ctx.term, obj["metadata"]["name"]
    os.write(journal, f"{time.monotonic()} {term.identity} {term.token} {name} start\n".encode())
    ctx.requeue(0.01)
    return {"data": {"a": str(time.monotonic())}}


def compute(obj, ctx):
    change, until = note(obj, ctx), time.thread_time() + 0.2
    while time.thread_time() < until:
        sum(range(1000))
    ctx.kube.patch(obj, change)


async def block(obj, ctx):
    change = note(obj, ctx)
    time.sleep(0.1)
    await ctx.kube.patch(obj, change)


work = {"compute": compute, "block": block}[os.environ["WORK"]]
manager.controller(manager.cache("configmaps", labels="journalled"), workers=8)(work)
manager.main(sys.argv[2:])
