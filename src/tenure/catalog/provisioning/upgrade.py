"""Taking out of a stored status the secrets that Tenure 0.1.0 and the original catalog left."""

from contextlib import suppress

from tenure import Object
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules.changes import CHECKSUM, REMOVED
from tenure.catalog.rules.parameters import PREFIX, SUMS, sealed
from tenure.catalog.rules.problems import REDACTED, Blocked, redact_url
from tenure.catalog.shared.sealing import sealing_key


async def hide_secrets(brokered: BrokeredObject) -> None:
    """Seal the plain checksums of secret parameters. They go on matching, so no update follows."""
    status = brokered.status
    stored = (status.get(name) or {} for name in ("externalProperties", "inProgressProperties"))
    if not (exposed := list(filter(_is_exposed, stored))):
        return
    key = await sealing_key(brokered.ctx)
    for properties in exposed:
        sums = properties.get(SUMS, {})
        sums |= {name: sealed(key, value) for name, value in sums.items()}
        if CHECKSUM in properties:
            properties[CHECKSUM] = sealed(key, properties[CHECKSUM])
    if "updateCause" in status and brokered.spec.get("watchParametersFrom"):
        status["updateCause"] = sealed(key, status["updateCause"])
    if url := status.get("dashboardURL"):
        with suppress(Blocked):
            await brokered.parameters()
        status["dashboardURL"] = redact_url(url, brokered.secrets)


def _is_exposed(properties: Object) -> bool:
    shown, removed = properties.get("parameters") or {}, properties.get(REMOVED, ())
    checksums = list(properties.get(SUMS, {}).values())
    if any(value == REDACTED and name not in removed for name, value in shown.items()):
        checksums.append(properties.get(CHECKSUM, PREFIX))
    return not all(each.startswith(PREFIX) for each in checksums)
