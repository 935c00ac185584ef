"""An operator that notes which term reconciled each ConfigMap. Arguments: NAMESPACE, then flags."""

import sys

import tenure

namespace, *flags = sys.argv[1:]
manager = tenure.Manager(f"{namespace}/job", namespace=namespace)


@manager.controller("configmaps")
async def reconcile(configmap, ctx):
    name, holder = configmap["metadata"]["name"], ctx.term.identity.rpartition("_")[0]
    print(f"reconciled {name} as {holder} in term {ctx.term.token}.", flush=True)


manager.main(flags)
