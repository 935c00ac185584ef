"""Asking for a handover: from outside the election, or as a leader that should give way."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

from tenure.election import clock
from tenure.election.core.record import Handover, Snapshot, State
from tenure.election.lock.formats import KINDS
from tenure.election.lock.locks import LockObject
from tenure.election.settings import Settings
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.retry import Retry
from tenure.kube.rights import explain_denial
from tenure.log import log

POLL = 0.05
REQUEST_TIMEOUT = 10.0
SHORTEST_OFFER = 5.0


class NotMoved(TenureError):
    """The lock was read, and leadership did not go where it was asked to."""


class _Unanswered(NotMoved):
    """No standby accepted the request in time, so it was withdrawn."""


async def hand_over(
    client: Client, namespace: str, name: str, kind: str | None, to: str, timeout: float
) -> tuple[str, str]:
    """Move leadership to `to`, or to any standby. Return the old holder and the new one."""
    parts = await _find(client, namespace, name, kind)
    # In mid-migration, the target may be looking at only one object of the leader's dual lock.
    for part in parts[:-1]:
        with suppress(_Unanswered):
            return await _Request(part, to, timeout).run()
    return await _Request(parts[-1], to, timeout).run()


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


async def _find(client: Client, namespace: str, name: str, kind: str | None) -> list[LockObject]:
    """Return the objects that name the latest holder. An abandoned one may name a dead holder."""
    kinds = [kind] if kind else ["leases", "configmaps", "endpoints"]
    held, failure = {}, None
    forms = [form for each in kinds for form in reversed(KINDS[each])]
    parts = [LockObject(client, form, namespace, name) for form in forms]
    # Whoever may read only the lock's own kind should not wait out the other kinds' refusals.
    answers = await asyncio.gather(
        *(part.read(REQUEST_TIMEOUT) for part in parts), return_exceptions=True
    )
    if not any(isinstance(seen, Snapshot) and _leader(seen) for seen in answers):
        answers = await asyncio.gather(*map(_read, parts), return_exceptions=True)
    for part, answer in zip(parts, answers, strict=True):
        if isinstance(answer, ApiError):
            failure = failure or _refusal(part, answer)
        elif isinstance(answer, BaseException):
            raise answer
        elif answer.record.holder or answer.problem:
            held[part] = answer
    if not held:
        raise failure or NotMoved(f"nobody holds {namespace}/{name}; check its name and namespace")
    # Versions of different kinds cannot be compared, and a wrong guess here is only refused.
    latest = max(held.values(), key=lambda snapshot: snapshot.record.renew_time)
    return [part for part, seen in held.items() if seen.record.holder == latest.record.holder]


async def _read(part: LockObject) -> Snapshot:
    return await Retry.STARTING.run(lambda: part.read(REQUEST_TIMEOUT))


def _refusal(part: LockObject, error: KubeError) -> TenureError:
    cause = explain_denial(error, part.resource, part.namespace, ("get", "update"), part.name)
    return TenureError(f"cannot hand over {part.namespace}/{part.name}: {cause}")


def _leader(snapshot: Snapshot) -> str:
    term = snapshot.holder_mark
    return term.holder if term and term.state == State.HELD else ""


class _Request:
    """One request for a handover on one lock object, from posting it to seeing the outcome."""

    def __init__(self, part: LockObject, to: str, timeout: float) -> None:
        self._part = part
        self._lock = f"{part.namespace}/{part.name}"
        self._to = to
        self._timeout = timeout
        self._nonce = secrets.token_hex(8)

    async def run(self) -> tuple[str, str]:
        try:
            return await self._run()
        except KubeError as error:
            raise _refusal(self._part, error) from None

    async def _run(self) -> tuple[str, str]:
        before, request = await self._post()
        old = request.holder
        if request.is_for(old):
            return old, old
        try:
            await self._until(request.ttl_seconds, lambda seen: not self._unanswered(seen))
        finally:
            # Even when interrupted: an unanswered request must not take effect later.
            seen = await self._withdraw()
        same_term = seen.record.acquire_time == before.record.acquire_time
        if _leader(seen) == old and same_term and not seen.handover:
            who = f"no standby named {self._to}" if self._to else "no standby"
            raise _Unanswered(
                f"{who} answered within {request.ttl_seconds:g}s, so {old} still holds "
                f"{self._lock}; check that it runs, with this lock and the right to update it"
            )

        def settled(seen: Snapshot) -> bool:
            ours = seen.handover and seen.handover.nonce == self._nonce
            return bool(_leader(seen)) and not ours

        seen = await self._until(self._timeout, settled)
        new = _leader(seen)
        if not settled(seen):
            raise NotMoved(
                f"the handover of {self._lock} was accepted, but is unfinished after "
                f"{self._timeout:g}s; {old} is draining, or dead and yet to expire"
            )
        if new == old or (self._to and not request.is_for(new)):
            raise NotMoved(f"the target did not take {self._lock} in time; {new} leads it now")
        return old, new

    async def _post(self) -> tuple[Snapshot, Handover]:
        while True:
            seen = await _read(self._part)
            if not _leader(seen):
                raise NotMoved(f"cannot hand over {self._lock}: {self._why_not(seen)}")
            # A write that was answered with 503 may have been stored all the same.
            if seen.handover and seen.handover.nonce == self._nonce:
                return seen, seen.handover
            if seen.handover:
                raise NotMoved(f"a handover of {self._lock} is under way; try again afterwards")
            # Long enough for a standby that polls to see it.
            ttl = min(self._timeout, max(SHORTEST_OFFER, seen.record.duration / 3))
            request = Handover(self._nonce, _leader(seen), ttl, self._to)
            if request.is_for(request.holder) or await self._swap(seen, request):
                return seen, request

    def _why_not(self, seen: Snapshot) -> str:
        if seen.problem:
            return seen.problem
        if seen.holder_mark and seen.holder_mark.state == State.SHARED:
            return "it is sharded, and its buckets spread by themselves; stop a replica instead"
        if seen.holder_mark or not seen.record.holder:
            return "nobody leads it at the moment"
        return f"its holder {seen.record.holder} is not Tenure; stop that process instead"

    def _unanswered(self, seen: Snapshot) -> bool:
        request = seen.handover
        return bool(request and request.nonce == self._nonce and not request.accepted_by)

    async def _withdraw(self) -> Snapshot:
        while self._unanswered(seen := await _read(self._part)):
            await self._swap(seen, None)
        return seen

    async def _swap(self, seen: Snapshot, request: Handover | None) -> bool:
        try:
            await Retry.STARTING.run(
                lambda: self._part.set_handover(seen, request, REQUEST_TIMEOUT)
            )
        except ApiError as error:
            if not self._part.is_conflict(error):
                raise
            return False
        return True

    async def _until(self, timeout: float, done: Callable[[Snapshot], bool]) -> Snapshot:
        limit = clock.now() + timeout
        while not done(seen := await _read(self._part)) and clock.now() < limit:
            await asyncio.sleep(POLL)
        return seen
