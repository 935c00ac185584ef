"""Everything that a cluster serves, and every API group that would not say."""

import asyncio
import base64
import hashlib
from dataclasses import dataclass, field

from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.resources import Object, Resource

AT_ONCE = 16


@dataclass(frozen=True)
class Served:
    """A resource as discovery describes it."""

    resource: Resource
    verbs: frozenset[str]
    # Its other names, in lower case: kind, singular and short ones.
    aliases: frozenset[str]
    storage_hash: str

    @property
    def is_storage_version(self) -> bool:
        resource = self.resource
        return self.storage_hash == storage_hash(resource.group, resource.version, resource.kind)


@dataclass
class Survey:
    """Every resource that a cluster serves, and the API groups that did not answer."""

    # Each resource once: in the version that it is stored in, or else the preferred one.
    served: list[Served] = field(default_factory=list)
    # By `group/version`, why it could not be listed. Its resources are unknown, not absent.
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def content(self) -> list[Resource]:
        """What a namespace can hold. Views such as pod metrics cannot be deleted, and are not."""
        return [
            each.resource
            for each in self.served
            if each.resource.namespaced
            and {"list", "delete"} <= each.verbs
            # The same objects as core events.
            and each.resource.name != "events.events.k8s.io"
        ]

    @property
    def gaps(self) -> list[str]:
        return [f"cannot list the API group {name}: {why}" for name, why in self.failures.items()]


def storage_hash(group: str, version: str, kind: str) -> str:
    return base64.b64encode(
        hashlib.sha256(f"{group}/{version}/{kind}".encode()).digest()[:8]
    ).decode()


async def survey(client: Client) -> Survey:
    """Asks each group itself: aggregated discovery shows a dead group as merely stale."""
    groups = (await _get(client, "/apis")).get("groups") or []
    versions = [("", "v1"), *((g["name"], v["version"]) for g in groups for v in g["versions"])]
    found, slots = Survey(), asyncio.Semaphore(AT_ONCE)

    async def ask(group: str, version: str) -> list[Served]:
        try:
            async with slots:
                path = Resource(group, version, "", "").path()
                entries = (await _get(client, path)).get("resources") or []
        except KubeError as error:
            found.failures[f"{group}/{version}".lstrip("/")] = str(error)
            return []
        return [_served(group, version, entry) for entry in entries if "/" not in entry["name"]]

    chosen: dict[str, Served] = {}
    for listed in await asyncio.gather(*(ask(*each) for each in versions)):
        for each in listed:
            if each.resource.name not in chosen or each.is_storage_version:
                chosen[each.resource.name] = each
    found.served = sorted(chosen.values(), key=lambda each: each.resource.name)
    return found


async def _get(client: Client, path: str) -> Object:
    return await client.request("GET", path, timeout=15)


def _served(group: str, version: str, entry: Object) -> Served:
    names = [entry["kind"].lower(), entry.get("singularName"), *(entry.get("shortNames") or [])]
    return Served(
        Resource(group, version, entry["name"], entry["kind"], entry["namespaced"]),
        frozenset(entry.get("verbs") or []),
        frozenset(filter(None, names)),
        entry.get("storageVersionHash", ""),
    )
