"""An operator that prints what it does. Arguments: NAMESPACE GROUP, then the manager's flags.

A widget's `spec.habit` makes its reconciler misbehave. The ConfigMap `gate` holds up those that
wait for it.
"""

import asyncio
import contextlib
import os
import sys

import msgspec

import tenure

namespace, group, *flags = sys.argv[1:]


class Metadata(msgspec.Struct):
    name: str


class Spec(msgspec.Struct):
    habit: str = ""
    size: int = 0
    settings: str = "none"


class Widget(msgspec.Struct):
    metadata: Metadata
    spec: Spec


manager = tenure.Manager(f"{namespace}/job", namespace=namespace)
widgets = manager.cache(
    f"widgets.{group}",
    type=Widget,
    labels="ignored!=true",
    indexes={"settings": lambda widget: [widget["spec"].get("settings", "none")]},
)
configmaps = manager.cache("configmaps")
tries = {}


def say(*words):
    os.write(1, f"did {' '.join(words)}\n".encode())


async def drop(widget, ctx):
    say("drop", widget.metadata.name)
    if widget.spec.habit == "lingers" and not configmaps.get("gate", namespace):
        ctx.requeue("50ms")


@manager.controller(
    widgets,
    owns=["secrets"],
    watches={configmaps: lambda configmap: widgets.keys("settings", configmap["metadata"]["name"])},
    finalizer=("example.com/widget", drop),
    workers=2,
)
async def reconcile(widget, ctx):
    name, habit = widget.metadata.name, widget.spec.habit
    tries[name] = tries.get(name, 0) + 1
    now = await ctx.kube.fresh(widget)
    say("reconcile", name, *now["metadata"].get("finalizers", []))
    if habit == "fails":
        await ctx.kube.set_status(widget, {"tries": tries[name]})
        raise tenure.TenureError("it always fails")
    if habit == "repeats":
        ctx.requeue(0.05)
    if habit == "waits":
        while not configmaps.get("gate", namespace):
            await asyncio.sleep(0.02)
    if habit == "overstays":
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        say("cancelled", name)
    settings = configmaps.get(widget.spec.settings, namespace) or {"data": {}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    secret["stringData"] = {"size": str(widget.spec.size), **settings["data"]}
    try:
        await ctx.kube.apply(secret, owner=widget)
    except tenure.LeadershipLost:
        say("refused", name)
        raise
    status = now.get("status", {}) | {"size": widget.spec.size}
    tenure.set_condition(status, "Ready", True, "Applied")
    await ctx.kube.set_status(widget, status)
    ctx.event(widget, "Applied", "the Secret is up to date")
    say("finish", name)


manager.main(flags)
