"""Which objects on a shared sandbox are one trial's, and so are shown to its manager."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tenure.kube.listwatch import Change, Selection
from tenure.kube.objects import owners_of
from tenure.kube.resources import Object


class Scope:
    """A trial's namespaces with all that they hold, what it has written, and what that owns."""

    def __init__(self, home: str) -> None:
        self.namespaces = [home]
        # By uid, the namespace of each object that is known to be the trial's.
        self._places: dict[str, str | None] = {}
        self._writes: set[asyncio.Event] = set()
        # This rises whenever the trial takes in something that a watch has passed over.
        self._growth = 0
        self._waits: set[asyncio.Timeout] = set()

    def holds(self, obj: Object) -> bool:
        metadata = obj["metadata"]
        place = metadata["name"] if is_namespace(obj) else metadata.get("namespace")
        uids = [metadata.get("uid"), *(owner["uid"] for owner in owners_of(obj))]
        return place in self.namespaces or any(uid in self._places for uid in uids)

    def claim(self, obj: Object, *, existed: bool) -> None:
        """Take in an object. If the trial has made a namespace, its contents come with it."""
        if existed and not self.holds(obj):
            self._list_again()
        self._remember(obj)
        if is_namespace(obj) and not existed:
            self.add_namespace(obj["metadata"]["name"], existed=False)

    def add_namespace(self, name: str, *, existed: bool) -> None:
        if name not in self.namespaces:
            self.namespaces.append(name)
            if existed:
                self._list_again()

    def narrowed(self, selection: Selection) -> list[Selection]:
        """Selections that cover the trial's part of `selection`, and are cheaper to list."""
        if selection.namespace or not selection.resource.namespaced:
            return [selection]
        places = {*self.namespaces, *filter(None, self._places.values())}
        return [replace(selection, namespace=place) for place in places]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Surrounds a write and its `claim`, since a watch may tell of the object in between."""
        self._writes.add(done := asyncio.Event())
        try:
            yield
        finally:
            self._writes.remove(done)
            done.set()

    async def filtered(self, stream: AsyncIterator[Change]) -> AsyncIterator[Change]:
        """Pass on what concerns the trial. This ends when the objects must be listed again."""
        growth = self._growth
        while growth == self._growth:
            try:
                async with asyncio.timeout(None) as wait:
                    self._waits.add(wait)
                    change = await anext(stream)
            except (TimeoutError, StopAsyncIteration):
                return
            finally:
                self._waits.discard(wait)
            verb, obj = change
            if not isinstance(obj, dict) or await self._comes_to_hold(obj):
                yield change
            elif verb != "listed":
                yield "bookmark", obj["metadata"]["resourceVersion"]

    async def _comes_to_hold(self, obj: Object) -> bool:
        for done in [] if self.holds(obj) else list(self._writes):
            await done.wait()
        if held := self.holds(obj):
            self._remember(obj)
        return held

    def _remember(self, obj: Object) -> None:
        self._places[obj["metadata"]["uid"]] = obj["metadata"].get("namespace")

    def _list_again(self) -> None:
        self._growth += 1
        while self._waits:
            self._waits.pop().reschedule(0)


def is_namespace(obj: Object) -> bool:
    return (obj.get("apiVersion"), obj.get("kind")) == ("v1", "Namespace")
