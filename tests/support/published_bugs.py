"""The patterns of four bugs that Sieve (OSDI 2022) found, each as a small operator and a story.

ConfigMaps stand for volumes and certificates. Each function builds the faulty operator, or its
`repaired` twin.
"""

from support.things import config, declare, thing


def volume_that_never_grows(repaired):
    """rabbitmq/cluster-operator #782: the first write is taken as proof of the second."""
    manager, things = declare()

    @manager.controller(things)
    async def reconcile(obj, ctx):
        if obj.status.size != obj.spec.size:
            obj.status.size, volume = obj.spec.size, config("volume", size=str(obj.spec.size))
            if not repaired:
                await ctx.kube.set_status(obj, obj.status)
            await ctx.kube.apply(volume, owner=obj)
            await ctx.kube.set_status(obj, obj.status)

    return manager


def grow(trial):
    trial.apply(thing(size=1))
    trial.settle()
    trial.apply(thing(size=2))


def certificate_that_stays_missing(repaired):
    """Percona K8SPSMDB-578: one existence check guards several creations."""
    manager, things = declare()

    @manager.controller(things)
    async def reconcile(obj, ctx):
        if repaired or not await ctx.kube.get("configmaps", "external"):
            for name in ("external", "internal"):
                await ctx.kube.apply(config(name), owner=obj)

    return manager


def create(trial):
    trial.apply(thing())


def namesake_that_loses_its_volume(repaired):
    """Percona K8SPSMDB-430: deleting by name, for an owner that a trailing cache still shows.

    No term starts on such a cache, so the deletion by name is safe here. What remains is a volume
    without an owner, whose creation can arrive after the clean-up.
    """
    manager, things = declare()

    async def clean_up(obj, ctx):
        await ctx.kube.delete(config("volume"))

    @manager.controller(things, finalizer=("tenure.test/volumes", clean_up))
    async def reconcile(obj, ctx):
        await ctx.kube.apply(config("volume"), owner=obj if repaired else None)

    return manager


def create_and_delete(trial):
    trial.apply(thing())
    trial.settle()
    trial.delete(thing())


def volume_that_outlives_its_member(repaired):
    """instaclustr/cassandra-operator #398: a clean-up that needs to see a passing state."""
    manager, things = declare()
    members = manager.cache("configmaps", labels="member")
    # Watching the volume also removes one whose creation arrives late.
    owns = ["configmaps"] if repaired else []

    @manager.controller(things, owns=owns, watches={members: lambda member: ["a"]})
    async def reconcile(obj, ctx):
        member = members.get("member", obj.metadata.namespace)
        member = await ctx.kube.get("configmaps", "member") if repaired else member
        if member and "deletionTimestamp" not in member["metadata"]:
            await ctx.kube.apply(config("volume"), owner=obj)
        elif member or repaired:
            await ctx.kube.delete(config("volume"))

    return manager


def scale_down(trial):
    member = config("member", {"member": "a"})
    member["metadata"]["finalizers"] = ["tenure.test/grace-period"]
    trial.apply(thing())
    trial.apply(member)
    trial.settle()
    trial.delete(member)
    trial.settle()
    trial.patch(member, {"metadata": {"finalizers": None}})


# Each operator, its story, the case that must find the bug, and what that must report.
BUGS = [
    (volume_that_never_grows, grow, "crash:patch:things/status:*:2", 'size is "1", and not "2"'),
    (certificate_that_stays_missing, create, "crash:apply:*:1", "ConfigMap/internal is missing"),
    (namesake_that_loses_its_volume, create_and_delete, "late:apply:*", "volume is left over"),
    (volume_that_outlives_its_member, scale_down, "merged:*", "ConfigMap/volume is left over"),
]
