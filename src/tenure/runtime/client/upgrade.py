"""Taking over what the first release applied, when the lock's name was the only field manager."""

from functools import partial

from tenure.kube.client import APPLY_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.runtime.client.call import Target
from tenure.runtime.client.requests import Requests, conditional


async def apply_and_prune(requests: Requests, target: Target, body: Object) -> Object:
    """Apply as this controller, and prune what only the first release had applied."""
    writer = requests.call.writer
    send = partial(requests.write_as, target=target, method="PATCH", kind=APPLY_PATCH)
    try:
        answer = await send(writer.name, body=body)
    except ApiError as error:
        found = await requests.current(target) if error.status == 422 else None
        if not (found and writer.applied(found, legacy=True)):
            raise
        # A field of the first release may rule out a new field, so both must change at once.
        version = (await send(writer.lock, body=body))["metadata"]["resourceVersion"]
        metadata = body["metadata"] | {"resourceVersion": version}
        answer = await send(writer.name, body=body | {"metadata": metadata})
    if writer.applied(answer, legacy=True):
        nothing = {key: body[key] for key in ("apiVersion", "kind")}
        nothing["metadata"] = {"name": target.name}
        answer = await send(writer.lock, body=conditional(nothing, answer))
    answer["metadata"].pop("managedFields", None)
    return answer
