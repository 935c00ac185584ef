"""What users do, and what befalls them."""

from support.catalog import as_restored

from simulation.catalog.leader import Leader
from simulation.catalog.objects import clone, merged
from simulation.catalog.world import HOME, MOVED, NAMESPACE, STRANGER
from tenure.catalog.api.kinds import ACCEPT_EMPTY, BINDINGS, CLAIMED_BY, INSTANCES


def provision(world):
    if len(world.all(INSTANCES)) > 2:
        return
    spec = {"clusterServiceClassExternalName": "db", "clusterServicePlanExternalName": "small"}
    how = world.random.choice(["own"] * 5 + ["chosen", "taken", "imported"] * (not world.roaming))
    if how != "own":
        spec |= {"externalID": f"chosen-{world.names}", "adopt": how == "imported"}
    if how in ("taken", "imported"):
        world.brokers[HOME].hold(spec["externalID"], "db-small")
    name = world.create(INSTANCES, spec)
    world.log[-1:] = [f"provision {name}, {how}"]
    if how == "imported":
        world.referee.imported.add(name)


def bind(world):
    if (instance := world.pick(INSTANCES)) and len(world.all(BINDINGS)) < 3:
        rotation = world.random.choice(
            [{"gracePeriod": "5s"}, {"interval": "200s", "gracePeriod": "0s"}, {}]
        )
        reference = {"name": instance["metadata"]["name"]}
        world.create(BINDINGS, {"instanceRef": reference, "rotation": rotation})


def edit(world):
    if instance := world.pick(INSTANCES):
        spec = {"parameters": {"size": world.random.randrange(3)}}
        if world.random.random() < 0.3:
            spec = {"clusterServicePlanExternalName": world.random.choice(["small", "large"])}
            world.referee.replanned.add(instance["metadata"]["name"])
        world.objects.patch(instance, {"spec": spec})


def rotate(world):
    if binding := world.pick(BINDINGS):
        requests = binding["spec"].get("rotationRequests", 0) + 1
        world.objects.patch(binding, {"spec": {"rotationRequests": requests}})


def delete(world):
    if obj := world.pick():
        world.log[-1] += f" {obj['metadata']['name']}"
        if obj["kind"] == INSTANCES.kind and world.random.random() < 0.2:
            world.objects.patch(obj, {"spec": {"deletionPolicy": "Retain"}})
        else:
            world.referee.unwanted.add(obj["metadata"]["name"])
        world.objects.delete(obj)


def crash(world):
    world.leader.die()
    world.leader = Leader(world.objects, world.call)


def _is_plain(status):
    """Whether the first release, which kept no record, could have had an instance in this state."""
    return "externalProperties" in status and "replaced" not in status


def back_up(world, objects, excused):
    """Return this moment's backup. Add to `excused` the names that no backup can do justice."""
    backup = []
    for obj in [*objects, *world.objects.of("secrets").values()]:
        name, status, restored = (
            obj["metadata"]["name"],
            obj.get("status", {}),
            as_restored(obj),
        )
        if "deletionTimestamp" in obj["metadata"]:
            # Backups leave these out, and so their bindings lose their instance.
            excused.add(name)
            continue
        if status.get("origin") in ("Unknown", "Imported") and "externalProperties" not in status:
            # No backup can show whether an id that the user chose has been created for us.
            excused.add(name)
        elif world.first_release and obj["kind"] == INSTANCES.kind and _is_plain(status):
            restored["metadata"].pop("annotations", None)
        if obj["kind"] != "Secret" or world.random.random() < 0.9:
            backup.append(merged(clone(restored), {"metadata": {"namespace": NAMESPACE}}))
    return backup


def restore(world):
    """Lose the cluster at this very moment, and restore that moment's backup in a new one."""
    backup = back_up(world, world.all(), world.referee.excused)
    home, instance = world.brokers[HOME], world.pick(INSTANCES)
    key = instance and instance["spec"].get("externalID", "")
    bound = any(each["instance"] == key for each in home.bindings.values())
    own = instance and instance.get("status", {}).get("origin") in ("Created", "Restored")
    if own and not bound and key not in home.running and world.random.random() < 0.3:
        world.log.append(f"the broker loses {key}")
        home.instances.pop(key, None)
    world.new_cluster()
    for obj in backup:
        world.objects.create(obj)


def claim(world):
    cluster = world.objects.of("namespaces")["kube-system"]["metadata"]["uid"]
    for obj in world.all():
        world.objects.patch(obj, {"metadata": {"annotations": {CLAIMED_BY: cluster}}})


def accept_empty(world):
    for obj in world.all(INSTANCES):
        if obj.get("status", {}).get("lastConditionState") == "InstanceGoneAtBroker":
            world.referee.start_over(obj["metadata"]["name"])
            world.referee.seen["gone, and asked for anew"] += 1
            consent = {ACCEPT_EMPTY: obj["metadata"]["uid"]}
            world.objects.patch(obj, {"metadata": {"annotations": consent}})


def swap_names(world):
    first, second = world.brokers[HOME].service["plans"]
    first["name"], second["name"] = second["name"], first["name"]
    world.point_at(world.url)


def point_elsewhere(world):
    world.point_at(world.random.choice([HOME, HOME, MOVED, STRANGER]))
    world.log[-1] += f" {world.url}"


def damage_secret(world):
    if (binding := world.pick(BINDINGS)) and (secret := world.secret_of(binding)):
        # Pods have read what it held, which a rotation may have written a moment ago.
        world.referee.observe(binding, secret)
        world.objects.patch(secret, {"data": None})


def fail_next(world):
    world.brokers[HOME].ending = world.random.choice(["succeeded", "failed"])


# Each with its weight.
EVENTS = {provision: 3, bind: 4, edit: 2, rotate: 2, delete: 2, crash: 5, restore: 2}
EVENTS |= {swap_names: 1, damage_secret: 1, fail_next: 1, claim: 2, accept_empty: 1}
