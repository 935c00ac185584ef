"""kube-controller-manager's part in a trial, for a sandbox that has none, as with envtest's files.

No workload gets pods there. Deletions end as they would for the objects that the trial knows.
"""

from contextlib import suppress

from tenure import Kube
from tenure.admin.content import list_content
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizers_of, now, owners_of, set_condition
from tenure.kube.resources import NAMESPACES, Object
from tenure.kube.survey import survey
from tenure.testing.cluster import OWN_FINALIZERS, is_built_in
from tenure.testing.scope import is_namespace


async def finish_deletions(admin: Client, kube: Kube, objects: list[Object]) -> bool:
    """Take each deletion among `objects` a step further. Return whether there was a step."""
    stepped = False
    for obj in (each for each in objects if "deletionTimestamp" in each["metadata"]):
        # Whoever has changed or removed the object meanwhile, the next round sees that.
        try:
            stepped |= await _step(admin, kube, obj, objects)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            stepped = True
    return stepped


async def _step(admin: Client, kube: Kube, obj: Object, objects: list[Object]) -> bool:
    metadata, finalizers = obj["metadata"], finalizers_of(obj)
    children = [e for e in objects if metadata["uid"] in (o["uid"] for o in owners_of(e))]
    awaited = children if "foregroundDeletion" in finalizers else []
    if is_namespace(obj):
        awaited = [e for e in objects if e["metadata"].get("namespace") == metadata["name"]]
    if awaited:
        untold = [each for each in awaited if "deletionTimestamp" not in each["metadata"]]
        for each in untold:
            await kube.delete(each)
        return bool(untold)
    for child in children if "orphan" in finalizers else ():
        owners = [each for each in owners_of(child) if each["uid"] != metadata["uid"]]
        await kube.patch(child, {"metadata": {"ownerReferences": owners}})
    if is_namespace(obj) and obj["spec"].get("finalizers"):
        await finalize(admin, obj)
    elif (
        left := [each for each in finalizers if not each.startswith(OWN_FINALIZERS)]
    ) != finalizers:
        guard = {"resourceVersion": metadata["resourceVersion"]}
        await kube.patch(obj, {"metadata": guard | {"finalizers": left}})
    else:
        return False
    return True


async def finalize(admin: Client, namespace: Object) -> None:
    """Let a namespace go, without leaving its content to the next one of that name."""
    name = namespace["metadata"]["name"]
    for item in (await list_content(admin, (await survey(admin)).content, name)).items:
        with suppress(ApiError):
            await admin.request("DELETE", item.path)
            release = {"metadata": {"finalizers": None}}
            await admin.request("PATCH", item.path, body=release, content_type=MERGE_PATCH)
    with suppress(ApiError):
        body: Object = namespace | {"spec": {"finalizers": []}}
        await admin.request("PUT", NAMESPACES.path(None, name, "finalize"), body=body)


async def report_ready(kube: Kube, workload: Object) -> None:
    """Write the status that a workload's controller would, once all of its pods are ready."""
    status: Object = {}
    if is_built_in(workload, ["Job"]):
        status = {"startTime": now(), "completionTime": now()}
        status["succeeded"] = workload["spec"].get("completions") or 1
        for condition in ("SuccessCriteriaMet", "Complete"):
            set_condition(status, condition, True, "CompletionsReached")
    elif not is_built_in(workload, ["Pod"]):
        counts = ["replicas", "readyReplicas", "availableReplicas"]
        counts += ["updatedReplicas"] * is_built_in(workload, ["Deployment", "StatefulSet"])
        status = dict.fromkeys(counts, workload["spec"]["replicas"])
        status["observedGeneration"] = workload["metadata"]["generation"]
        if is_built_in(workload, ["StatefulSet"]):
            revision = f"{workload['metadata']['name']}-{status['observedGeneration']}"
            status |= {"currentRevision": revision, "updateRevision": revision}
            status["currentReplicas"] = status["replicas"]
        elif is_built_in(workload, ["Deployment"]):
            set_condition(status, "Available", True, "MinimumReplicasAvailable")
            set_condition(status, "Progressing", True, "NewReplicaSetAvailable")
    if status:
        await kube.patch(workload, {"status": status}, subresource="status")
