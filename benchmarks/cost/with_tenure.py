"""The cost benchmark's programs in Tenure. Arguments: WORK COUNT NAMESPACES, then flags.

The work is `children` for the whole operator, `patch` for one patch an object, or `pods` for a
cache alone. The program prints `done` once it has reconciled or cached COUNT objects.
"""

import sys
import time

import msgspec

import tenure

work, count, names, *flags = sys.argv[1:]
namespaces = names.split(",")
manager = tenure.Manager(f"{namespaces[0]}/operator", namespace=namespaces)
seen = set()


class Spec(msgspec.Struct):
    """What a site should be."""

    image: str
    replicas: int
    settings: dict[str, str] = {}


class Status(msgspec.Struct):
    """What a site is."""

    replicas: int = 0
    conditions: list[tenure.Condition] = []


def announce(what):
    print(f"{what} at {time.time()}", flush=True)


def tally(site):
    if (key := (site.metadata.namespace, site.metadata.name)) not in seen:
        seen.add(key)
        if len(seen) == 1:
            announce("first reconcile")
        if len(seen) == int(count):
            announce("done")


async def clean_up(site, ctx):
    ctx.log.info("the site is gone")


async def deploy(site, ctx):
    name = site.metadata.name
    metadata, labels = {"name": name}, {"site": name}
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    await ctx.kube.apply(settings | {"data": site.spec.settings}, owner=site)
    web = {"name": "web", "image": site.spec.image, "envFrom": [{"configMapRef": {"name": name}}]}
    spec = {"replicas": site.spec.replicas, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": {"containers": [web]}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
    await ctx.kube.apply(deployment | {"spec": spec}, owner=site)
    tenure.set_condition(site.status, "Ready", True, "Deployed", "The site is deployed")
    await ctx.kube.set_status(site, site.status)
    tally(site)


async def patch(site, ctx):
    if site.status.replicas != (replicas := site.spec.replicas):
        await ctx.kube.patch(site, {"status": {"replicas": replicas}}, subresource="status")
    tally(site)


if work == "pods":
    pods = manager.cache("pods")
else:
    sites = manager.crd("Site", "example.com/v1", spec=Spec, status=Status)
if work == "patch":
    manager.controller(sites)(patch)
if work == "children":
    owns, finalizer = ["configmaps", "deployments.apps"], ("example.com/site", clean_up)
    manager.controller(sites, owns=owns, finalizer=finalizer)(deploy)


@manager.while_leading
async def lead(ctx):
    announce("leading")
    if work == "pods" and len(pods.keys()) == int(count):
        announce("done")


manager.main(flags)
