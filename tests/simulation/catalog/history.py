"""One history: users, disasters, crashes and faults at random, then calm, then deletion of all."""

from simulation.catalog import events
from simulation.catalog.drill import drill
from simulation.catalog.referee import Violation
from simulation.catalog.world import HOME, World
from tenure.catalog.api.kinds import DEPROVISION_ALL, INSTANCES


def run_history(seed):
    """Return a count of what happened. Raise `Violation`, with the end of the transcript."""
    world = World(seed)
    try:
        with world.running():
            _play(world)
            world.fault_rate, world.brokers[HOME].ending = 0, "succeeded"
            events.claim(world)
            world.settle(6)
            events.accept_empty(world)
            world.settle(12)
            _check_usable(world)
            _delete_everything(world)
    except Violation as violation:
        violation.add_note(f"seed {seed}:\n" + "\n".join(world.log[-60:]))
        raise
    return world.referee.seen


def _play(world):
    weights = events.EVENTS | {events.point_elsewhere: 2 * world.roaming}
    weights[drill] = 0 if world.roaming else 0.5
    events.provision(world)
    for _ in range(25):
        for _ in range(world.random.choice([3, 20, 120])):
            world.tick(world.random.choice([0, 0, 0, 1, 5]))
            if work := list(world.leader.work()):
                world.random.choice(work)()
        (event,) = world.random.choices(list(weights), list(weights.values()))
        world.log.append(event.__name__)
        event(world)


def _check_usable(world):
    """With one honest broker, what the manager gave its own id must end up usable."""
    for obj in world.all(INSTANCES) if world.urls == {HOME} else ():
        name, status = obj["metadata"]["name"], obj["status"]
        own = obj["spec"].get("externalID", "uid").startswith("uid")
        wanted = own and "deletionTimestamp" not in obj["metadata"]
        if wanted and status["lastConditionState"] not in ("Ready", "Failed"):
            raise Violation(f"{name} is stuck: {status}")
        world.referee.seen[f"{status.get('origin')} and {status['lastConditionState']}"] += 1


def _delete_everything(world):
    events.claim(world)
    if world.random.random() < 0.3:
        world.log.append("the CRDs are deleted")
        crds = list(world.objects.of("customresourcedefinitions").values())
        for obj in [*crds, *world.all()]:
            world.objects.delete(obj)
        world.settle(3)
        for crd in crds:
            world.objects.patch(crd, {"metadata": {"annotations": {DEPROVISION_ALL: "true"}}})
    for obj in world.all():
        world.referee.unwanted.add(obj["metadata"]["name"])
        world.objects.delete(obj)
    for _ in range(12):
        if world.all():
            world.settle(5)
            world.point_at(world.random.choice(sorted(world.urls)))
    for obj in world.all():
        # What is left must be waiting for a person, and say so.
        said = next(c["message"] for c in obj["status"]["conditions"] if c["type"] == "Ready")
        chosen = any(
            each["spec"].get("externalID", "").startswith("chosen") for each in world.all()
        )
        lost = any(
            each["for"] in world.referee.excused for each in world.brokers[HOME].bindings.values()
        )
        if world.urls == {HOME} and not (chosen or lost):
            raise Violation(f"{obj['metadata']['name']} cannot be deleted: {said}")
        world.referee.seen["left to a person"] += 1
