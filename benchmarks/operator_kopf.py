"""The benchmark's operator in kopf. HANDLERS is `change` or `event`."""

import os

import kopf

WIDGETS = ("example.com", "v1", "widgets")


@kopf.on.startup()
async def configure(settings, **_):
    settings.posting.enabled = False
    # Unbounded, kopf opens a connection for each object. A worker keeps its slot while it idles.
    settings.queueing.worker_limit = 100
    settings.queueing.idle_timeout = 0.1


async def reconcile(spec, status, patch, **_):
    if status.get("size") != spec["size"]:
        patch.status["size"] = spec["size"]


if os.environ["HANDLERS"] == "change":
    kopf.on.create(*WIDGETS)(reconcile)
    kopf.on.update(*WIDGETS)(reconcile)
else:
    kopf.on.event(*WIDGETS)(reconcile)
