"""Taking out of a broker's message every secret that it could be quoting."""

from dataclasses import replace
from itertools import chain

from tenure.catalog.osb.outcomes import Outcome
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules.problems import Blocked, leaves, redact


async def redacted(brokered: BrokeredObject, outcome: Outcome, *retired: str) -> Outcome:
    """`retired` are the ids of old bindings, whose credentials have left the Secret."""
    message = outcome.message
    if message and outcome.body:
        # A poll or a deletion sends no secrets, but the broker's answer may still quote some.
        unknown = set(retired)
        try:
            await brokered.parameters()
        except Blocked:
            unknown.add("parameters")
        if name := brokered.spec.get("secretName"):
            secret = await brokered.ctx.kube.get("secrets", name, brokered.namespace)
            brokered.remember_credentials(secret)
            if not secret and "externalProperties" in brokered.status:
                unknown.add("credentials")
        known = brokered.catalog.memory.secrets.get(brokered.uid, {})
        brokered.secrets += [*leaves(outcome.body.get("credentials")), *chain(*known.values())]
        if unknown - known.keys() and (said := outcome.body.get("description")):
            message = message.replace(str(said), "(withheld: it may quote a deleted Secret)")
    return replace(outcome, message=redact(message, brokered.secrets))
