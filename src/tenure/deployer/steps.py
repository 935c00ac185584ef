"""The controller's next step for one config, as a pure function of what is in the cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from tenure import Object, get_condition
from tenure.deployer import names
from tenure.deployer.mistakes import mistake_in
from tenure.deployer.names import (
    CREATE_ERROR,
    INVALID,
    Phase,
    config_in,
    is_cancelled,
    is_over,
    last_good,
    notes,
    phase_of,
    version_of,
)
from tenure.deployer.objects import Options, deployer_pod, deployer_pod_name, rollout_for
from tenure.deployer.obstacles import LONGEST, lost_since, obstacle
from tenure.deployer.rivals import rivals
from tenure.deployer.templates import same_template
from tenure.objects import is_owned_by

DEFAULT_HISTORY = 10
UNCONFIRMED = 30
# A dead node gets this long to come back, unless the timeout is shorter.
NODE_GRACE = 60
BY_POD_PHASE = {"Running": Phase.RUNNING, "Succeeded": Phase.COMPLETE, "Failed": Phase.FAILED}
ORDER: list[str] = list(Phase)


@dataclass(frozen=True)
class Create:
    """A step that creates an object."""

    obj: Object


@dataclass(frozen=True)
class Patch:
    """A step that patches an object, unless the object has changed since it was read."""

    obj: Object
    patch: Object
    # The reason and the message of an event on the config.
    event: tuple[str, str] | None = None


@dataclass(frozen=True)
class Delete:
    """A step that deletes an object."""

    obj: Object


Step = Create | Patch | Delete


@dataclass(frozen=True)
class Snapshot:
    """A DeploymentConfig with its rollouts and their pods, as read at the time `now`."""

    config: Object
    # Oldest first.
    rollouts: list[Object]
    # Deployer and hook pods, and any pod that has a deployer's name.
    pods: dict[str, Object]
    now: float
    # The application's pods of the latest version, which are read only during its rollout.
    new_pods: list[Object] = field(default_factory=list)
    # The unfinished application and hook pods, which are read only while there is `one_to_grow`.
    running: list[Object] = field(default_factory=list)

    @property
    def latest_version(self) -> int:
        """Re-applying a manifest can reset the status, so the rollouts count too."""
        stated = (self.config.get("status") or {}).get("latestVersion") or 0
        return max([stated, *map(version_of, self.rollouts)])

    @property
    def latest(self) -> Object | None:
        return next((r for r in self.rollouts if version_of(r) == self.latest_version), None)

    @property
    def one_to_grow(self) -> Object | None:
        """The last good version, if it lacks replicas and may not run beside another version."""
        active = last_good(self.rollouts)
        if not (active and all(map(is_over, self.rollouts))):
            return None
        if active["spec"]["replicas"] >= (_wanted(self) or 0):
            return None
        configs = (self.config, config_in(self.rollouts[-1]) or self.config)
        return active if any(map(names.recreates, configs)) else None

    @property
    def in_the_way(self) -> str:
        """Name something of another version that must stop before the last good one grows."""
        if not (active := self.one_to_grow):
            return ""
        # A pre hook is meant to run beside the old version.
        pods = (
            p for p in self.running if p["metadata"]["labels"].get(names.HOOK_TYPE) != "hook-pre"
        )
        found = [f"pod {name}" for name in rivals(active, self.config, pods)]
        found += [
            each["metadata"]["name"]
            for each in self.rollouts
            if each is not active and (each["spec"]["replicas"] or not names.is_observed(each))
        ]
        return next(iter(found), "")

    def pods_of(self, rollout: Object) -> list[Object]:
        """Return the rollout's deployer and hook pods."""
        return [
            each
            for each in self.pods.values()
            if is_owned_by(each, rollout["metadata"]["uid"])
            and names.POD_FOR in each["metadata"].get("labels", {})
        ]

    def obstacle(self, rollout: Object) -> str:
        new_pods = self.new_pods if rollout is self.latest else []
        return obstacle(rollout, [*self.pods_of(rollout), *new_pods], self.now)

    def stranding(self, rollout: Object) -> str:
        """Say which deployer or hook pod will never end, since its node is dead, if any."""
        grace = min(names.timeout_of(config_in(rollout) or self.config), NODE_GRACE)
        for pod in filter(_is_unfinished, self.pods_of(rollout)):
            since = lost_since(pod)
            if (since and self.now - since >= grace) or not self.may_be_running(pod):
                name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
                return f"pod {name} is on the node {node}, which has stopped reporting"
        return ""

    def time_to_start(self, rollout: Object) -> float:
        """Return the seconds left for the rollout's deployer pod to start."""
        since = notes(rollout).get(names.WAITING_SINCE, "")
        timeout = names.timeout_of(config_in(rollout) or self.config)
        return timeout - (self.now - int(since) if since.isdecimal() else 0)

    def may_be_running(self, pod: Object) -> bool:
        """Whether a pod could still be scaling the rollout.

        A pod on a dead node is never confirmed gone, so the wait for a deleted pod is limited. That
        is safe, because a live deployer stops when it sees that its rollout was cancelled.
        """
        deadline = pod["metadata"].get("deletionTimestamp")
        wait = 0 if lost_since(pod) else UNCONFIRMED
        return not deadline or self.now < datetime.fromisoformat(deadline).timestamp() + wait


def next_step(state: Snapshot, options: Options) -> Step | None:
    return next(_steps(state, options), None)


def _steps(state: Snapshot, options: Options) -> Iterator[Step]:
    """Yield the steps that are due, most urgent first. The caller takes one and reads again."""
    config = state.config
    for rollout in state.rollouts:
        if not is_owned_by(rollout, config["metadata"]["uid"]):
            yield Patch(rollout, {"metadata": {"ownerReferences": names.owned_by(config)}})
        superseded = version_of(rollout) < state.latest_version
        if superseded and not is_over(rollout) and not is_cancelled(rollout):
            yield _cancel(rollout, "newer deployment was found running")
    if _is_triggered(state):
        details = {"message": "config change", "causes": [{"type": "ConfigChange"}]}
        yield Patch(
            config, {"status": {"latestVersion": state.latest_version + 1, "details": details}}
        )
    if all(map(is_over, state.rollouts)):
        due = state.latest_version and not state.latest and not config["spec"].get("paused")
        due = due and not mistake_in(config)
        # Leave new replicas to the version that is due, unless rollouts are failing or refused.
        if not due or _has_failed(state):
            yield from _scale(state)
        if due:
            yield Create(rollout_for(config, state.latest_version))
        yield from _prune(state)
    for rollout in state.rollouts:
        yield from _follow_pod(state, rollout, options)


def _refusal(state: Snapshot) -> str:
    """Return why the last attempt to create an object was refused, if it was."""
    progressing = get_condition(state.config.get("status"), "Progressing") or {}
    refused = progressing.get("reason") in (CREATE_ERROR, INVALID)
    return progressing.get("message", "refused") if refused else ""


def _has_failed(state: Snapshot) -> bool:
    return bool(_refusal(state)) or any(phase_of(r) == Phase.FAILED for r in state.rollouts[-1:])


def without_image(config: Object) -> list[str]:
    """Name the containers with a blank image, which an image trigger would fill in on OpenShift."""
    containers = config["spec"]["template"]["spec"]["containers"]
    return [each["name"] for each in containers if not (each.get("image") or "").strip()]


def _is_triggered(state: Snapshot) -> bool:
    spec = state.config["spec"]
    triggers = spec.get("triggers", [{"type": "ConfigChange"}])
    if spec.get("paused") or not any(each.get("type") == "ConfigChange" for each in triggers):
        return False
    if without_image(state.config) or mistake_in(state.config):
        return False
    before = config_in(state.latest) if state.latest else None
    changed = before and not same_template(before["spec"]["template"], spec["template"])
    return not state.latest_version or bool(changed)


def _wanted(state: Snapshot) -> int | None:
    """Return the size that the last good version should have, or None to leave all sizes alone."""
    spec, active = state.config["spec"], last_good(state.rollouts)
    if not spec.get("paused"):
        return 0 if spec.get("test") else int(spec.get("replicas", 1))
    # A paused config is not scaled. A failed rollout is still undone, to the earlier size.
    settled = notes(active).get(names.REPLICAS, "") if active else "0"
    return int(settled) if settled.isdecimal() and _has_failed(state) else None


def _scale(state: Snapshot) -> Iterator[Step]:
    """Between rollouts, give all replicas to the last good version, which also undoes a failure."""
    if (replicas := _wanted(state)) is None:
        return
    active = last_good(state.rollouts)
    for rollout in sorted(state.rollouts, key=lambda each: each is not active):
        if rollout is active and state.in_the_way:
            continue
        wanted = replicas if rollout is active else 0
        # A failed rollout may have left the right size, with a stale record of it.
        stale = rollout is active and notes(rollout).get(names.REPLICAS) != str(wanted)
        if rollout["spec"]["replicas"] != wanted or (stale and _has_failed(state)):
            message = f"scaled {rollout['metadata']['name']} to {wanted}"
            patch = {
                "spec": {"replicas": wanted},
                "metadata": {"annotations": {names.REPLICAS: str(wanted)}},
            }
            yield Patch(rollout, patch, ("ReplicationControllerScaled", message))


def _prune(state: Snapshot) -> Iterator[Step]:
    limit = state.config["spec"].get("revisionHistoryLimit", DEFAULT_HISTORY)
    kept = (last_good(state.rollouts), state.rollouts[-1] if state.rollouts else None)
    old = [each for each in state.rollouts if all(each is not keep for keep in kept)]
    for rollout in old[: max(len(old) - limit, 0)]:
        if "deletionTimestamp" not in rollout["metadata"]:
            yield Delete(rollout)


def _follow_pod(state: Snapshot, rollout: Object, options: Options) -> Iterator[Step]:
    phase, pod = phase_of(rollout), state.pods.get(deployer_pod_name(rollout))
    own = state.pods_of(rollout)
    pod_phase = (pod or {}).get("status", {}).get("phase")
    if is_over(rollout):
        # Delete a hook that outlived its deployer, or a pod whose creation arrived late.
        yield from _delete([*filter(_is_unfinished, own)] if phase == Phase.FAILED else [])
    elif pod and not is_owned_by(pod, rollout["metadata"]["uid"]):
        yield _fail(
            rollout, "unrelated pod with the same name as this deployment is already running"
        )
    elif is_cancelled(rollout) and pod_phase != "Succeeded":
        yield from _delete(own)
        # Fail the rollout only once its pods are gone: a running deployer would go on scaling.
        if not any(map(state.may_be_running, own)):
            yield _fail(rollout, notes(rollout).get(names.REASON) or "cancelled by the user")
    elif pod:
        fault = state.obstacle(rollout)
        reached = BY_POD_PHASE.get(pod_phase or "", Phase.PENDING)
        if phase not in ORDER or ORDER.index(reached) > ORDER.index(phase):
            yield _advance(rollout, pod, reached, fault)
        elif phase == Phase.PENDING and state.time_to_start(rollout) <= 0:
            yield _cancel(rollout, _and("deployer pod did not start in time", fault))
        elif stranding := state.stranding(rollout):
            yield _cancel(rollout, stranding)
    elif names.IGNORE in notes(rollout):
        return
    elif phase != Phase.NEW:
        # A lost deployer pod is never made again, because its hooks may have run.
        yield _fail(rollout, "deployer pod no longer exists")
    elif names.WAITING_SINCE not in notes(rollout):
        yield Patch(
            rollout, {"metadata": {"annotations": {names.WAITING_SINCE: f"{state.now:.0f}"}}}
        )
    elif state.time_to_start(rollout) <= 0 or not (config := config_in(rollout)):
        yield _fail(rollout, _and("unable to create deployer pod", _refusal(state)))
    else:
        yield Create(deployer_pod(rollout, config, options))


def _is_unfinished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def _and(what: str, why: str) -> str:
    return f"{what}: {why}" if why else what


def _delete(pods: list[Object]) -> Iterator[Step]:
    return (Delete(pod) for pod in pods if "deletionTimestamp" not in pod["metadata"])


def _annotate(rollout: Object, changes: dict[str, str | None], reason: str, what: str) -> Patch:
    message = f"the rollout {rollout['metadata']['name']} {what}"
    if changes.get(names.PHASE) in (Phase.COMPLETE, Phase.FAILED):
        changes[names.WAITING_SINCE] = None
    return Patch(rollout, {"metadata": {"annotations": changes}}, (reason, message))


def _cancel(rollout: Object, why: str) -> Patch:
    changes: dict[str, str | None] = {names.CANCELLED: "true", names.REASON: why}
    return _annotate(rollout, changes, "DeploymentCancelled", f"was cancelled: {why}")


def _fail(rollout: Object, why: str) -> Patch:
    changes: dict[str, str | None] = {names.PHASE: Phase.FAILED, names.REASON: why}
    return _annotate(rollout, changes, "RolloutFailed", f"failed: {why}")


def _advance(rollout: Object, pod: Object, phase: Phase, fault: str) -> Patch:
    status = pod.get("status", {})
    container = (status.get("containerStatuses") or [{}])[0]
    ended = container.get("state", {}).get("terminated") or {}
    facts = {
        "name": pod["metadata"]["name"],
        "created-at": pod["metadata"]["creationTimestamp"],
        "started-at": status.get("startTime"),
        "completed-at": ended.get("finishedAt"),
    }
    changes = {f"{names.DEPLOYER_POD}.{key}": value for key, value in facts.items() if value}
    changes[names.PHASE] = phase
    if phase is Phase.COMPLETE:
        changes |= dict.fromkeys([names.DESIRED_REPLICAS, names.CANCELLED, names.REASON])
        changes[names.REPLICAS] = str(rollout["spec"]["replicas"])
    if phase is Phase.FAILED:
        # The runtime's message about a failed start can quote the command.
        own_words = ended.get("message") if ended.get("reason") == "Error" else ended.get("reason")
        said = (status.get("message") or own_words or "")[:LONGEST]
        changes[names.REASON] = _and(_and("deployer pod failed", said), fault)
    return _annotate(rollout, changes, f"Rollout{phase}", f"is {phase.lower()}")
