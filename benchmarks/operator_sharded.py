"""The sharding benchmark's operator. Arguments: NAMESPACE, JOURNAL, WORK, then the manager's flags.

With the work `tick`, every widget is reconciled again and again. With `block` or `compute`, every
widget is worked on and patched once for each new `round` in the ConfigMap `go`.
"""

import os
import sys
import time

import tenure

namespace, path, work, *flags = sys.argv[1:]
journal = os.open(path, os.O_WRONLY | os.O_APPEND)
manager = tenure.Manager(f"{namespace}/operator", namespace=namespace)
widgets, signals = manager.cache("widgets.example.com/v1"), manager.cache("configmaps")


@manager.controller(widgets, watches={signals: lambda _: widgets.keys()})
async def reconcile(widget, ctx):
    if work == "tick":
        ctx.requeue("10ms")
    else:
        go = signals.get("go", namespace)
        size = int(go["data"]["round"]) if go else None
        if widget.get("status", {}).get("size") == size:
            return
        until = time.thread_time() + 0.02
        while work == "compute" and time.thread_time() < until:
            sum(range(1000))
        time.sleep(0.02 if work == "block" else 0)
        await ctx.kube.patch(widget, {"status": {"size": size}}, subresource="status")
    os.write(journal, f"{time.time()} {os.getpid()} {widget['metadata']['name']}\n".encode())


manager.main(flags)
