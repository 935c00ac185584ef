"""The faults. Each is a generator: it strikes, yields what it did, and on resuming recovers."""

import json
import signal

from support.fleet import TENURE
from support.waiting import succeeds, until

from soak.members import KINDS

# Those that work on after SIGTERM are the likeliest to overlap a successor.
HABITS = [[], ["stubborn"], ["stubborn", "daemon"]]
OBJECTS = {"Lease": "coordination.k8s.io/v1", "ConfigMap": "v1", "Endpoints": "v1"}


def outage(member, random):
    relay = member.relay
    ways = {
        "black hole": relay.black_hole,
        "refused connections": relay.refuse,
        "502 page": lambda: relay.error_page(502),
        "stalled watches": lambda: setattr(relay, "watches_stalled", True),
        "lost reply": lambda: relay.fail_next_write("lose reply"),
        "cut reply": lambda: relay.fail_next_write("cut reply"),
    }
    way = random.choice(list(ways))
    ways[way]()
    yield way
    relay.heal()


def pause(member, random):
    member.replica.signal(signal.SIGSTOP)
    yield "SIGSTOP"
    member.replica.signal(signal.SIGCONT)


def kill(member, random):
    number, habits = random.choice([signal.SIGTERM, signal.SIGKILL]), random.choice(HABITS)
    member.replica.signal(number)
    yield number.name
    member.replica.wait()
    member.start(habits)


def restart(member, random):
    member.replica.vanish()
    member.start(random.choice(HABITS))
    yield "every process killed, and started again at once"


def handover(fleet, random):
    target = random.choice([[], *(["--to", name] for name in [*KINDS, "absent"])])
    options = ["--timeout=6s", "--kubeconfig", fleet.sandbox.kubeconfig]
    command = fleet.launch([*TENURE, "handover", fleet.lock, *target, *options])
    yield " ".join(target) or "to any standby"
    assert command.wait() in (0, 1), command.log


def deletion(fleet, random):
    kinds = random.choice([*OBJECTS, ",".join(OBJECTS)])
    fleet.kubectl("delete", kinds, "job", "--wait=false", "--ignore-not-found")
    yield kinds


def edit(fleet, random):
    kind = random.choice(list(OBJECTS))
    blank = json.dumps({"apiVersion": OBJECTS[kind], "kind": kind, "metadata": {"name": "job"}})
    record = {"holderIdentity": random.choice(["", "intruder"]), "leaseDurationSeconds": 1}
    annotations = {"control-plane.alpha.kubernetes.io/leader": json.dumps(record)}
    patch = {"spec": record} if kind == "Lease" else {"metadata": {"annotations": annotations}}
    merge = ["patch", kind, "job", "--type=merge", "-p", json.dumps(patch)]
    ways = {
        f"holder set to {record['holderIdentity']!r}": merge,
        "labelled": ["label", kind, "job", "--overwrite", f"n={random.randrange(10**6)}"],
        "replaced with a blank one": ["replace", "-f", "-"],
    }
    way = random.choice(list(ways))
    if fleet.kubectl("get", kind, "job", "--ignore-not-found"):
        # A replace loses to a renewal now and then.
        until(lambda: succeeds(fleet.kubectl, *ways[way], input=blank))
        yield f"{kind} {way}"
    else:
        yield f"none, as the {kind} is missing"


# With their weights. Damage to the lock is rarer, because each leaves a lease with no leader.
ON_A_MEMBER = {outage: 4, pause: 2, kill: 3, restart: 3}
ON_THE_LOCK = {handover: 4, deletion: 1, edit: 2}
