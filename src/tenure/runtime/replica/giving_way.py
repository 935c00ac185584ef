"""How a leader that cannot run every controller looks for a replica that can."""

import secrets

from tenure.election.core.record import Handover, State
from tenure.election.lock.formats import KINDS
from tenure.election.lock.locks import LockObject
from tenure.election.settings import Settings
from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.log import log


async def offer_handover(client: Client, settings: Settings) -> None:
    """Ask for a handover to any standby. If none accepts in time, a renewal drops the request."""
    part = LockObject(client, KINDS[settings.kind][-1], settings.namespace, settings.name)
    timeout = settings.timings.request_timeout
    try:
        seen = await part.read(timeout)
        mark = seen.holder_mark
        if mark and (mark.holder, mark.state) == (settings.holder, State.HELD):
            request = Handover(secrets.token_hex(8), settings.holder, settings.timings.offer, "")
            if not seen.handover:
                await part.set_handover(seen, request, timeout)
    except KubeError as error:
        # The offer is repeated, and the election reports a lock that cannot be written.
        log.debug("could not offer a handover of %s: %s", settings.lock, error)
