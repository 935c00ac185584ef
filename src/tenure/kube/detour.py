"""Following a custom resource although its conversion webhook fails on some object.

One such object fails every list and watch of the version that it cannot be converted to. Its stored
version still works, and so does a read of any other single object.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from tenure.kube.client import Client, fails_to_convert
from tenure.kube.decoding import UNCONVERTED
from tenure.kube.discovery import Discovery
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.listwatch import BACKOFF, Change, Selection, lively_changes, pages
from tenure.kube.resources import Object
from tenure.log import log

PROBE_LIMIT = 3.0

Watching = Callable[[bool], None]


async def cache_changes(
    client: Client, selection: Selection, on_watching: Watching
) -> AsyncGenerator[Change]:
    """Give a cache its `changes`, by way of another version for as long as its own fails."""
    while True:
        other = None
        direct = lively_changes(client, selection, on_watching)
        async with aclosing(direct):
            async for change in direct:
                failed = change[0] == "failed" and fails_to_convert(change[1])
                if failed and (other := await _working_version(client, selection)):
                    name = selection.resource.name
                    log.warning("reading %s one by one, until all convert: %s", name, change[1])
                    break
                yield change
        try:
            async with aclosing(_detour(client, selection, other or selection, on_watching)) as way:
                async for change in way:
                    yield change
        except KubeError as error:
            yield "failed", error
            await asyncio.sleep(BACKOFF.after(4))


async def _working_version(client: Client, selection: Selection) -> Selection | None:
    resource = selection.resource
    with suppress(KubeError):
        for version in await Discovery(client).versions(resource.group):
            other = replace(selection, resource=replace(resource, version=version))
            other = replace(other, metadata_only=True)
            if version != resource.version and await _works(client, other):
                return other
    return None


async def _works(client: Client, selection: Selection) -> bool:
    """Whether the objects can be watched, which is cheap to refuse, and then listed."""
    with suppress(KubeError, TimeoutError):
        watch = client.watch(selection.path, params=selection.params)
        async with asyncio.timeout(PROBE_LIMIT), watch:
            pass
        async for _ in pages(client, replace(selection, metadata_only=True), raw=True):
            pass
        return True
    return False


async def _detour(
    client: Client, selection: Selection, other: Selection, on_watching: Watching
) -> AsyncGenerator[Change]:
    """Watch `other`, and read each object that it names. End once `selection` works again."""
    stream = lively_changes(client, other, on_watching)
    async with aclosing(stream):
        async for change in stream:
            match change:
                case "listed" | "changed", dict() as obj:
                    async for each in _converted(client, selection, change, obj):
                        yield each
                case "failed", KubeError() as error:
                    raise error
                case _:
                    yield change
            if change[0] == "bookmark" and await _works(client, selection):
                return


async def _converted(
    client: Client, selection: Selection, change: Change, obj: Object
) -> AsyncIterator[Change]:
    """Give `change` with its object in the selection's version, unless that has gone since."""
    metadata, resource = selection.typed(obj)["metadata"], selection.resource
    if not selection.metadata_only:
        try:
            path = resource.path(metadata.get("namespace"), metadata["name"])
            current = await client.request("GET", path)
        except ApiError as error:
            if error.is_missing(resource):
                return
            if not fails_to_convert(error):
                raise
            obj["spec"] = UNCONVERTED
        else:
            if current["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
                # As an event, it would say that the watch has come this far.
                yield "listed", current
                return
            obj.update(current)
    yield change
