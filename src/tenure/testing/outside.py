"""Effects outside the cluster, through a fake that the test supplies."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec

from tenure.runtime.shapes import dump, is_model
from tenure.testing.replica import running
from tenure.testing.wire import Crash, Wire
from tenure.testing.writes import Write, caller

# A kind and a name.
Key = tuple[str, str]


class Fake:
    """A fake's public attributes, seen as objects that are created, changed and deleted."""

    def __init__(self, target: object, wire: Wire) -> None:
        self.target = target
        self.created: Counter[Key] = Counter()
        self.deleted: Counter[Key] = Counter()
        self._wire = wire
        self._name = type(target).__name__

    def objects(self) -> dict[Key, Any]:
        """Each item of a mapping, set or list is an object, and so is any other attribute."""
        found: dict[Key, Any] = {}
        for name, value in _public(self.target).items():
            kind, plain = f"{self._name}.{name}", msgspec.to_builtins(value, enc_hook=_plain)
            if isinstance(value, set | frozenset):
                found |= {(kind, str(each)): True for each in plain}
            elif isinstance(value, dict):
                found |= {(kind, str(key)): each for key, each in plain.items()}
            elif isinstance(value, list):
                found |= {(kind, str(index)): each for index, each in enumerate(plain)}
            else:
                found[self._name, name] = plain
        return found

    def wrap(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        """Make a call by the operator a write, if it changes the fake."""

        @wraps(method)
        def call(*args: Any, **options: Any) -> Any:
            if not (replica := running.get()):
                return method(*args, **options)
            if replica.dead:
                raise Crash
            write, before = Write(name, self._name, "", (args, options), *caller()), self.objects()

            def finish(result: Any) -> Any:
                after = self.objects()
                self.created.update(after.keys() - before.keys())
                self.deleted.update(before.keys() - after.keys())
                if after != before:
                    lost = ConnectionError("explore has dropped the answer to this call")
                    self._wire.landed(write, replica.crash, lost)
                return result

            async def finish_later(pending: Any) -> Any:
                nonlocal before
                before = self.objects()
                return finish(await pending)

            result = method(*args, **options)
            return finish_later(result) if inspect.iscoroutine(result) else finish(result)

        return call


class StandIn:
    """What the operator holds in place of a fake. It passes everything on."""

    def __init__(self, fake: Fake) -> None:
        object.__setattr__(self, "_tenure_fake", fake)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._tenure_fake.target, name)
        return self._tenure_fake.wrap(name, value) if inspect.ismethod(value) else value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._tenure_fake.target, name, value)


def _public(thing: object) -> dict[str, Any]:
    names = [*getattr(thing, "__dict__", ()), *getattr(thing, "__slots__", ())]
    values = {name: getattr(thing, name) for name in names if not name.startswith("_")}
    return {name: value for name, value in values.items() if not callable(value)}


def _plain(thing: object) -> object:
    return dump(thing) if is_model(thing) else _public(thing)
