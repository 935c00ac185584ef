"""Effects outside the cluster, through a fake that the test supplies."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from enum import Enum
from functools import wraps
from typing import Any

import msgspec

from tenure.runtime.types.convert import dump, is_model
from tenure.testing.faults import Crash, FaultInjector
from tenure.testing.observer import running
from tenure.testing.writes import Write, caller

# A kind and a name.
Key = tuple[str, str]


class Fake:
    """A fake's public attributes, seen as objects that are created, changed and deleted."""

    def __init__(self, target: object, faults: FaultInjector) -> None:
        self.target = target
        self.created: Counter[Key] = Counter()
        self.deleted: Counter[Key] = Counter()
        self._faults = faults
        self._last = self.objects()

    def objects(self) -> dict[Key, Any]:
        """Each item of a mapping, set or list is an object, and so is any other attribute."""
        return dict(_objects(self.target, type(self.target).__name__, {id(self.target)}))

    def wrap(self, owner: object, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        """Make a call by the operator a write, if it changes the fake."""

        @wraps(method)
        def call(*args: Any, **options: Any) -> Any:
            if not (replica := running.get()):
                return method(*args, **options)
            if replica.dead:
                raise Crash
            write = Write(name, type(owner).__name__, "", (args, options), *caller())

            def finish(result: Any) -> Any:
                if self._take_stock():
                    lost = ConnectionError("explore has dropped the answer to this call")
                    self._faults.landed(write, replica.crash, lost)
                return result

            async def finish_later(pending: Any) -> Any:
                return finish(await pending)

            # What the test itself has changed meanwhile is not this call's doing.
            self._take_stock()
            result = method(*args, **options)
            return finish_later(result) if inspect.iscoroutine(result) else finish(result)

        return call

    def _take_stock(self) -> bool:
        """Count what has come and gone since the last time. Return whether anything changed."""
        before, self._last = self._last, self.objects()
        self.created.update(self._last.keys() - before.keys())
        self.deleted.update(before.keys() - self._last.keys())
        return self._last != before


class StandIn:
    """What the operator holds in place of a fake, or of a part of it. It passes everything on."""

    def __init__(self, fake: Fake, target: object) -> None:
        vars(self).update(_tenure_fake=fake, _tenure_target=target)

    def __getattr__(self, name: str) -> Any:
        fake, value = self._tenure_fake, getattr(self._tenure_target, name)
        if inspect.ismethod(value):
            return fake.wrap(self._tenure_target, name, value)
        return StandIn(fake, value) if _is_a_part(value) else value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._tenure_target, name, value)


def _is_a_part(value: object) -> bool:
    """Whether an attribute is a client of its own, as `cloud.databases` is in many SDKs."""
    plain = isinstance(value, Enum | Collection) or is_model(value) or callable(value)
    methods = inspect.getmembers(type(value), inspect.isfunction)
    return not plain and hasattr(value, "__dict__") and any(name[0] != "_" for name, _ in methods)


def _objects(thing: object, path: str, seen: set[int]) -> Iterator[tuple[Key, Any]]:
    for name, value in _public(thing).items():
        kind = f"{path}.{name}"
        if _is_a_part(value):
            yield from () if id(value) in seen else _objects(value, kind, seen | {id(value)})
            continue
        plain = msgspec.to_builtins(value, enc_hook=_plain)
        if isinstance(value, set | frozenset):
            yield from (((kind, str(each)), True) for each in plain)
        elif isinstance(value, dict | list):
            items = plain.items() if isinstance(value, dict) else enumerate(plain)
            yield from (((kind, str(key)), each) for key, each in items)
        else:
            yield (path, name), plain


def _public(thing: object) -> dict[str, Any]:
    names = [*getattr(thing, "__dict__", ()), *getattr(thing, "__slots__", ())]
    values = {name: getattr(thing, name) for name in names if not name.startswith("_")}
    return {name: value for name, value in values.items() if not callable(value)}


def _plain(thing: object) -> object:
    return dump(thing) if is_model(thing) else _public(thing)
