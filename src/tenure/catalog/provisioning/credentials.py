"""The Secret that holds a binding's credentials: whose it is, and whether it is intact."""

import re
import time

import msgspec

from tenure import ApiError, Object, TenureError
from tenure.catalog.api.kinds import BINDING_SECRET, BINDINGS, STAMP
from tenure.catalog.provisioning import transforms
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules import parameters, rotations
from tenure.catalog.rules.origins import CLAIMED
from tenure.catalog.rules.problems import Blocked, leaves
from tenure.catalog.rules.progress import INJECTING
from tenure.objects import annotations_of, controller_of, is_owned_by, owners_of

MEND = "restore it, or run tenure catalog rotate"


class NotStored(TenureError):
    """The cluster refused a Secret for a reason that may pass, such as a quota."""


class _Stamp(msgspec.Struct):
    """The content of the annotation `tenure.dev/credentials`, which is written with the data."""

    # The binding's externalID, and the id that these credentials have. A rotation changes the id.
    binding: str
    id: str
    keys: list[str]
    checksum: str
    # What `status.credentials` shows.
    times: dict[str, str] = {}
    # True for a Secret of Tenure 0.1.0, where the manager's keys cannot be told from the user's.
    guessed: bool = False


def _stamp_of(secret: Object) -> _Stamp | None:
    try:
        return msgspec.json.decode(annotations_of(secret).get(STAMP, ""), type=_Stamp)
    except msgspec.DecodeError:
        return None


def _checksum(identifier: str, keys: list[str], data: Object) -> str:
    return parameters.checksum([identifier, [data.get(key) for key in keys]])


def credentials_in(body: Object | None) -> Object:
    return found if isinstance(found := (body or {}).get("credentials"), dict) else {}


class BindingSecret:
    """One binding's Secret during one reconcile. What is found is noted in the binding's status."""

    def __init__(self, brokered: BrokeredObject) -> None:
        self._brokered, self._kube, self._status = brokered, brokered.ctx.kube, brokered.status
        self.name: str = brokered.spec.get("secretName") or brokered.obj["metadata"]["name"]

    async def find(self, *, strict: bool = False) -> Object | None:
        """Return the Secret if it is the binding's. With `strict`, refuse somebody else's."""
        secret = await self._kube.get("secrets", self.name, self._brokered.namespace)
        if secret and (is_owned_by(secret, self._brokered.uid) or self._is_restored(secret)):
            return secret
        if secret and strict:
            message = f"the Secret {self.name} is not this binding's; choose another secretName"
            raise Blocked(INJECTING, message)
        return None

    def _is_restored(self, secret: Object) -> bool:
        """Whether `secret` was written for this binding, or for the object that it is a copy of."""
        brokered, owner = self._brokered, controller_of(secret)
        name = brokered.obj["metadata"]["name"]
        if owner and (owner["kind"], owner["name"]) != (BINDINGS.kind, name):
            return False
        if stamp := _stamp_of(secret):
            return stamp.binding == brokered.spec.get("externalID")
        # Tenure 0.1.0 wrote only the label, and the original catalog only the owner.
        marked = owner or BINDING_SECRET in (secret["metadata"].get("labels") or {})
        return bool(marked) and (brokered.origin in CLAIMED or "externalProperties" in self._status)

    def holds(self, secret: Object, identifier: str) -> bool:
        """Whether `secret` has the credentials of that id at the broker, as they were written."""
        data = secret.get("data") or {}
        if stamp := _stamp_of(secret):
            filled = not stamp.guessed or any(data.values())
            return filled and stamp.checksum == _checksum(identifier, stamp.keys, data)
        first_look = "secretVersion" not in self._status
        current = identifier == self._brokered.placement["bindingID"]
        return first_look and current and any(data.values())

    def was_written(self, secret: Object, identifier: str) -> bool:
        """Whether that id's credentials were the last to be put in `secret`, intact or not."""
        return bool((stamp := _stamp_of(secret)) and stamp.id == identifier)

    async def id_held(self) -> str | None:
        """Return which of the binding's ids the Secret has the credentials of."""
        ids = self._brokered.placement["bindingID"], *rotations.other_ids(self._status)
        secret = await self.find()
        return next((each for each in ids if secret and self.holds(secret, each)), None)

    async def sources(self) -> dict[str, dict[str, bytes]]:
        """Read the Secrets that `addKeysFrom` names."""
        namespace = self._brokered.namespace
        steps, sources = self._brokered.spec.get("secretTransforms") or [], {}
        transforms.check_templates(steps)
        for reference in (
            step["addKeysFrom"]["secretRef"] for step in steps if "addKeysFrom" in step
        ):
            name = reference["name"]
            if (reference.get("namespace") or namespace) != namespace:
                raise Blocked(INJECTING, "addKeysFrom reads only the binding's own namespace")
            if not (secret := await self._kube.get("secrets", name, namespace)):
                raise Blocked(INJECTING, f"there is no Secret {name} for addKeysFrom; create it")
            sources[name] = parameters.secret_data(secret)
        return sources

    async def write(self, answer: Object, identifier: str, *, new: bool) -> Object:
        """Store the credentials in a broker's answer. Keys that the user has added are kept."""
        brokered, credentials = self._brokered, credentials_in(answer)
        brokered.secrets += leaves(credentials)
        steps = brokered.spec.get("secretTransforms") or []
        data = transforms.secret_from(credentials, steps, await self.sources())
        secret = await self.find(strict=True) or self._blank(data)
        old, times = _stamp_of(secret), {"issuedAt": rotations.written(time.time())}
        if not new:
            times = (
                old.times if old and old.id == identifier else self._status.get("credentials", {})
            )
        theirs = {
            k: v for k, v in (secret.get("data") or {}).items() if not (old and k in old.keys)
        }
        times = times | rotations.lifetime(answer.get("metadata"))
        stamp = self._stamp(identifier, data, times)
        marked = await self._marked(secret, stamp)
        brokered.remember_credentials(secret, old.id if old else "credentials")
        return await self._store(secret, marked | {"data": theirs | data})

    async def keep(self, secret: Object) -> Object:
        """Take back an intact Secret, and put right its owner, its label and its stamp."""
        identifier = self._brokered.placement["bindingID"]
        if not (stamp := _stamp_of(secret)):
            stamp = self._stamp(identifier, {}, {})
            stamp.guessed = True
        return await self._store(secret, await self._marked(secret, stamp))

    def note(self, secret: Object) -> None:
        """Show in the status that `secret` has the current credentials."""
        stamp = _stamp_of(secret)
        self._status["binding"] = {"name": self.name}
        self._status["secretVersion"] = secret["metadata"]["resourceVersion"]
        if stamp and stamp.times:
            self._status["credentials"] = dict(stamp.times)
        self._status.pop("secretProblem", None)
        if "successor" not in self._status:
            self._status.pop("rebind", None)

    async def inspect(self) -> None:
        """Read the Secret of a bound binding, and note whether it is intact."""
        successor = (self._status.get("successor") or {}).get("id")
        try:
            if not (secret := await self.find(strict=True)):
                raise Blocked(INJECTING, f"its Secret is gone; {MEND}")
            if self.holds(secret, self._brokered.placement["bindingID"]):
                self.note(await self.keep(secret))
            elif not (successor and self.holds(secret, successor)):
                raise Blocked(INJECTING, f"its Secret no longer holds the credentials; {MEND}")
        except (Blocked, NotStored) as problem:
            self._status["secretProblem"] = str(problem)

    async def delete(self) -> None:
        if secret := await self.find():
            self._brokered.remember_credentials(secret)
            await self._kube.delete(secret)

    async def disown(self) -> None:
        """Let the Secret outlive the binding."""
        if secret := await self.find():
            await self._kube.replace(_with_owner(secret, None))

    def _stamp(self, identifier: str, data: Object, times: dict[str, str]) -> _Stamp:
        keys, binding = sorted(data), self._brokered.spec["externalID"]
        return _Stamp(binding, identifier, keys, _checksum(identifier, keys, data), times)

    def _blank(self, data: Object) -> Object:
        """A Secret's type cannot change, so only a new one gets servicebinding.io's."""
        kind = parameters.secret_data({"data": data}).get("type", b"").decode(errors="replace")
        if not re.fullmatch(r"[\w.-]{1,63}", kind):
            kind = self._brokered.offered("class").get("externalName", "unknown")
        head = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name}}
        return head | {"type": f"servicebinding.io/{kind}"}

    async def _marked(self, secret: Object, stamp: _Stamp) -> Object:
        binding = self._brokered.obj
        marked = _with_metadata(
            secret,
            labels=(secret["metadata"].get("labels") or {}) | {BINDING_SECRET: "true"},
            annotations=annotations_of(secret) | {STAMP: msgspec.json.encode(stamp).decode()},
        )
        if "uid" not in secret["metadata"] or self._brokered.is_retained:
            return _with_owner(marked, None)
        if is_owned_by(secret, self._brokered.uid):
            return marked
        # `tenure catalog abandon` may have just set Retain and taken the owner off.
        latest = await self._kube.fresh(binding)
        if not latest or latest["spec"].get("deletionPolicy") == "Retain":
            return marked
        owner = {key: binding[key] for key in ("apiVersion", "kind")} | {"controller": True}
        return _with_owner(
            marked, owner | {key: binding["metadata"][key] for key in ("name", "uid")}
        )

    async def _store(self, old: Object, new: Object) -> Object:
        try:
            if "uid" not in old["metadata"]:
                owner = None if self._brokered.is_retained else self._brokered.obj
                return await self._kube.create(new, owner=owner)
            return old if new == old else await self._kube.replace(new)
        except ApiError as error:
            # The API server's message could quote the credentials, so only its status is shown.
            refusal = f"the cluster refused the Secret {self.name} ({error.status} {error.reason})"
            if error.status in (400, 413, 422):
                raise Blocked(INJECTING, refusal) from None
            raise NotStored(refusal) from None


def _with_metadata(secret: Object, **fields: object) -> Object:
    return secret | {"metadata": secret["metadata"] | fields}


def _with_owner(secret: Object, owner: Object | None) -> Object:
    """A retained binding's Secret has no owner, or a foreground deletion would take it along."""
    others = [each for each in owners_of(secret) if each["kind"] != BINDINGS.kind]
    owners = [*others, *filter(None, [owner])]
    return secret if owners == owners_of(secret) else _with_metadata(secret, ownerReferences=owners)
