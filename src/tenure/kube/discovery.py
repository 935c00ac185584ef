"""From a resource's name, or an object's kind, to where the API serves it."""

import re

from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object, Resource

NAME = re.compile(r"(?P<plural>[a-z0-9-]+)(\.(?P<group>[a-z0-9.-]+))?(/(?P<version>v[a-z0-9]+))?")
API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9-]+")


class NotServed(KubeError):
    """The cluster has no such resource, at least not yet."""


def split_resource(name: str) -> tuple[str, str, str]:
    """Return the plural, the group and the version of `plural[.group][/version]`."""
    if not (match := NAME.fullmatch(name)):
        raise TenureError(
            f"{name!r} is not a resource; give PLURAL[.GROUP][/VERSION], "
            "as in secrets, deployments.apps or databases.example.com/v1"
        )
    return match["plural"], match["group"] or "", match["version"] or ""


class Discovery:
    """Looks resources up in the API's discovery.

    Those that were found are remembered, until the cluster answers 404 for their apiVersion.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._by_name: dict[str, tuple[Resource, int]] = {}
        self._by_kind: dict[tuple[str, str], Resource] = {}

    async def named(self, name: str) -> Resource:
        known, refusals = self._by_name.get(name, (None, 0))
        if known and refusals == self._client.unserved[known.api_version]:
            return known
        plural, group, version = split_resource(name)
        for each in [version or "v1"] if version or not group else await self.versions(group):
            for resource in await self._resources(f"{group}/{each}".lstrip("/")):
                if resource.plural == plural:
                    self._by_name[name] = resource, self._client.unserved[resource.api_version]
                    return resource
        hint = "install its CRD" if group else "add its group, as in deployments.apps"
        if group and version:
            hint += ", or name a version that it serves"
        raise NotServed(f"the cluster does not serve {name}; {hint}")

    async def is_absent(self, name: str) -> bool:
        """Whether the cluster serves a resource in no version at all."""
        try:
            await self.named(name.partition("/")[0])
        except NotServed:
            return True
        return False

    async def of_kind(self, api_version: str, kind: str) -> Resource:
        if (api_version, kind) not in self._by_kind and API_VERSION.fullmatch(api_version):
            await self._resources(api_version)
        if resource := self._by_kind.get((api_version, kind)):
            return resource
        raise NotServed(f"the cluster does not serve {kind} in {api_version}; install its CRD")

    async def versions(self, group: str) -> list[str]:
        """Return the group's versions, the preferred version first."""
        return [entry["version"] for entry in await self._get(f"/apis/{group}", "versions")]

    async def _resources(self, api_version: str) -> list[Resource]:
        group, _, version = api_version.rpartition("/")
        entries = await self._get(
            f"/apis/{api_version}" if group else f"/api/{version}", "resources"
        )
        resources = [
            Resource(group, version, entry["name"], entry["kind"], entry["namespaced"])
            for entry in entries
            if "/" not in entry["name"]
        ]
        self._by_kind |= {(api_version, resource.kind): resource for resource in resources}
        return resources

    async def _get(self, path: str, key: str) -> list[Object]:
        try:
            return (await self._client.request("GET", path)).get(key) or []
        except ApiError as error:
            if error.status == 404:
                return []
            raise
