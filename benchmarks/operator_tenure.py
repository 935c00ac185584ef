"""The benchmark's operator in Tenure. Arguments: NAMESPACE, then the manager's flags."""

import sys
import time

import tenure

namespace, *flags = sys.argv[1:]
manager = tenure.Manager(f"{namespace}/operator", namespace=namespace)
started = False


@manager.controller("widgets.example.com/v1")
async def reconcile(widget, ctx):
    global started
    if not started:
        started = True
        print(f"first reconcile at {time.time()}", flush=True)
    size = widget["spec"]["size"]
    if widget.get("status", {}).get("size") != size:
        await ctx.kube.patch(widget, {"status": {"size": size}}, subresource="status")


manager.main(flags)
