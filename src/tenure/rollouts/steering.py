"""What `tenure rollout` does to one DeploymentConfig."""

from tenure import ApiError, TenureError, get_condition
from tenure.deployer import names
from tenure.deployer.names import CONFIGS, CONTROLLERS, Phase, phase_of, version_of
from tenure.deployer.objects import deployer_pod_name
from tenure.deployer.templates import same_template
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.objects import is_owned_by
from tenure.kube.resources import PODS, Object

LOG_LINES, LOG_BYTES, LOG_SECONDS = 10_000, 64 << 20, 60
# The controller's own writes to the status can get in the way of an undo.
TRIES = 5


class Steering:
    """A user's view of one DeploymentConfig and its rollouts."""

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._path = CONFIGS.path(namespace, name)

    async def progress(self) -> tuple[bool | None, str]:
        """Return whether the latest rollout succeeded, or None while it runs, and a sentence."""
        config, rollouts = await self._read()
        status = config.get("status") or {}
        if status.get("observedGeneration", 0) < config["metadata"]["generation"]:
            return None, "waiting for the deployer's controller to see the latest change"
        condition = get_condition(status, "Progressing") or {}
        message = condition.get("message") or "waiting for a rollout to start"
        if config["spec"].get("paused"):
            return False, f"{self._name} is paused; run tenure rollout resume {self._name}"
        if condition.get("reason") == names.INVALID:
            return False, message
        latest = rollouts.get(status.get("latestVersion", 0))
        # The condition trails the phase by one write.
        if latest and phase_of(latest) == Phase.FAILED and condition.get("status") == "False":
            waits = (get_condition(status, "Available") or {}).get("message")
            return False, f"{message}; {waits}" if waits else message
        if not latest or condition.get("reason") != "NewReplicationControllerAvailable":
            return None, message
        running = names.config_in(latest) or config
        if not same_template(running["spec"]["template"], config["spec"]["template"]):
            return False, (
                f"the template has changed since {latest['metadata']['name']}, and no trigger "
                f"rolls it out; add a ConfigChange trigger, or run oc rollout latest {self._name}"
            )
        available, wanted = status.get("availableReplicas", 0), latest["spec"]["replicas"]
        if available < wanted:
            return None, f"{available} of {wanted} pods are available"
        return True, message

    async def pause(self, *, paused: bool) -> None:
        await self._read()
        body = {"spec": {"paused": paused}}
        await self._client.request("PATCH", self._path, body=body, content_type=MERGE_PATCH)

    async def undo(self, version: int | None, tries: int = TRIES) -> tuple[int, int]:
        """Start a rollout of an earlier template. Return that version's number and the new one."""
        config, rollouts = await self._read()
        if config["spec"].get("paused"):
            raise TenureError(f"{self._name} is paused; run tenure rollout resume {self._name}")
        latest = max([(config.get("status") or {}).get("latestVersion", 0), *rollouts])
        good = names.last_good([each for number, each in rollouts.items() if number < latest])
        rollout = good if version is None else self._version(rollouts, version)
        if not (rollout and (earlier := names.config_in(rollout))):
            raise TenureError(f"{self._name} has no such earlier version; see --to-revision")
        config["spec"]["template"] = earlier["spec"]["template"]
        details = {"message": f"rollback to {version_of(rollout)}", "causes": [{"type": "Manual"}]}
        # A new version starts even where the config has no trigger.
        config.setdefault("status", {}).update(latestVersion=latest + 1, details=details)
        try:
            await self._client.request("PUT", self._path, body=config)
        except ApiError as error:
            if not (error.is_conflict(CONFIGS) and tries):
                raise
            return await self.undo(version, tries - 1)
        return version_of(rollout), latest + 1

    async def log(self, version: int | None) -> tuple[str, str]:
        """Return a pod's name and log: the application's once it is rolled out, as oc does."""
        _, rollouts = await self._read()
        rollout = self._version(rollouts, max(rollouts, default=1) if version is None else version)
        name, pods = rollout["metadata"]["name"], PODS.path(self._namespace)
        selector = {"fieldSelector": f"metadata.name={deployer_pod_name(rollout)}"}
        if version is None and phase_of(rollout) == Phase.COMPLETE:
            selector = {"labelSelector": f"deployment={name}"}
        if not (found := (await self._client.request("GET", pods, params=selector))["items"]):
            reason = names.notes(rollout).get(names.REASON) or phase_of(rollout).lower()
            raise TenureError(f"{name} has no such pod now; its rollout says: {reason}")
        pod = min(found, key=lambda each: "deletionTimestamp" in each["metadata"])
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]["name"]
        params = {"container": container, "tailLines": str(LOG_LINES)}
        path = PODS.path(self._namespace, name, "log")
        content = await self._client.read_bytes(path, params, LOG_SECONDS, LOG_BYTES)
        return name, content.decode(errors="replace")

    def _version(self, rollouts: dict[int, Object], version: int) -> Object:
        if version not in rollouts:
            kept = ", ".join(map(str, sorted(rollouts))) or "none"
            raise TenureError(f"{self._name} has no version {version}; it keeps {kept}")
        return rollouts[version]

    async def _read(self) -> tuple[Object, dict[int, Object]]:
        try:
            config = await self._client.request("GET", self._path)
        except ApiError as error:
            if error.status != 404:
                raise
            raise TenureError(
                f"there is no DeploymentConfig {self._name} in {self._namespace}; check -n"
            ) from None
        params = {"labelSelector": f"{names.CONFIG_NAME}={self._name}"}
        listed = await self._client.request("GET", CONTROLLERS.path(self._namespace), params=params)
        own = (each for each in listed["items"] if is_owned_by(each, config["metadata"]["uid"]))
        return config, {version_of(each): each for each in own}
