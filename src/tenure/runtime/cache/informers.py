"""A manager's informers, and following one resource in several namespaces."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial

from tenure.concurrency import Tasks
from tenure.kube.client import Client
from tenure.kube.listwatch import Selection
from tenure.kube.resources import Object, Resource
from tenure.runtime.cache.informer import Entry, Informer, Listener


class InformerGroup:
    """The informers of one resource in several namespaces, read as if they were one."""

    def __init__(self, members: Sequence[Informer]) -> None:
        self.members = members
        self.selection = members[0].selection
        self.entries: dict[str, Entry] = {}
        for member in members:
            member.listen(partial(self._mirror, member))

    def _mirror(self, member: Informer, key: str, _: Object | None, new: Object | None) -> None:
        if new:
            self.entries[key] = member.entries[key]
        else:
            del self.entries[key]

    def listen(self, listener: Listener, *, replay: bool = True) -> None:
        for member in self.members:
            member.listen(listener, replay=replay)

    def awaited(self) -> list[asyncio.Event]:
        return [event for member in self.members for event in member.awaited()]

    @property
    def behind_since(self) -> float | None:
        times = (member.behind_since for member in self.members)
        return min((each for each in times if each is not None), default=None)

    @property
    def problem(self) -> str:
        return "; ".join(dict.fromkeys(each.problem for each in self.members if each.problem))


class Informers:
    """A manager's informers. Caches with equal selections share one informer, and so one watch."""

    def __init__(self, client: Client, tasks: Tasks) -> None:
        self._client = client
        self._tasks = tasks
        self.running: dict[Selection, Informer] = {}

    def shared(self, selections: Sequence[Selection]) -> Informer | InformerGroup:
        for selection in selections:
            if selection not in self.running:
                self.running[selection] = Informer(self._client, selection)
                self._tasks.spawn(self.running[selection].run())
        members = [self.running[selection] for selection in selections]
        return InformerGroup(members) if members[1:] else members[0]

    def of(self, resource: Resource) -> Iterator[Informer]:
        return (each for each in self.running.values() if each.selection.resource == resource)
