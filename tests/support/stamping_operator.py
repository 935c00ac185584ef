"""An operator that writes its pod's name into each ConfigMap with the label `stamp`."""

import os

import tenure

manager = tenure.Manager("stamps")
manager.needs("configmaps", "patch")


@manager.controller(manager.cache("configmaps", labels="stamp"))
async def reconcile(obj, ctx):
    if "data" not in obj:
        await ctx.kube.patch(obj, {"data": {"by": os.environ["POD_NAME"]}})


manager.main()
