"""Comparing how two runs of a story ended. Pure functions on what was read."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from tenure.kube.resources import Object
from tenure.testing.cluster import WORKLOADS, is_built_in
from tenure.testing.outside import Key

TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
# How often an object was written, and who wrote it, is no part of the outcome.
BOOKKEEPING = {"uid", "resourceVersion", "generation", "managedFields", "creationTimestamp", "name"}
ANY_NAME, LONGEST_VALUE, SHORTEST_PART = "*", 80, 8
# The value at the place of an object itself.
OBJECT = "an object"

# By its place, such as `Secret/orders.data.user`, each value of a run's end state.
Values = dict[str, Any]


@dataclass
class Outcome:
    """How one run ended: its objects, and how often each name was created and deleted."""

    objects: dict[Key, Any]
    created: Counter[Key]
    deleted: Counter[Key]
    # Texts that are particular to the run, each with what stands for it in every run.
    particulars: dict[str, str]


@dataclass(frozen=True)
class Difference:
    """One way in which a run ended unlike the clean runs."""

    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.place} {self.what}"


def content_of(obj: Object) -> Object:
    """The part of an object that two good runs must agree on."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in BOOKKEEPING}
    content = obj | {"metadata": metadata | {"finalizers": sorted(metadata.get("finalizers", ()))}}
    status, generation = obj.get("status") or {}, obj["metadata"].get("generation")
    if generation and status.get("observedGeneration") == generation:
        # Where the status is no subresource, each write of it raises the generation too.
        content["status"] = status | {"observedGeneration": "<the generation>"}
    if is_built_in(obj, WORKLOADS):
        content.pop("status", None)
        metadata.get("annotations", {}).pop("deployment.kubernetes.io/revision", None)
    if is_built_in(obj, ["Secret"]):
        # Decoded, so that a password can be matched with its copy elsewhere.
        data = (obj.get("data") or {}).items()
        content["data"] = {
            key: base64.b64decode(text).decode(errors="replace") for key, text in data
        }
    return content


class Expectation:
    """What clean runs agree on. Whatever differs among them may differ in any run."""

    def __init__(self, clean: Sequence[Outcome]) -> None:
        names = [
            {_key(key, run.particulars) for key in (*run.objects, *run.created)} for run in clean
        ]
        self._steady_names = set.intersection(*names)
        self._random_kinds = {kind for kind, _ in set.union(*names) - self._steady_names}
        self._runs = [self._read(run) for run in clean]
        first, *others = (values for values, _ in self._runs)
        self._always = set(first).intersection(*others)
        self._ever = set(first).union(*others)
        self._fixed = {p: first[p] for p in self._always if all(o[p] == first[p] for o in others)}
        # Random values that recur, such as a password and its copy in a connection string.
        varying = [p for p in sorted(self._always - self._fixed.keys()) if self._is_steady(p)]
        self._copies = [
            (origin, place)
            for origin, place in permutations(varying, 2)
            if all(_holds(run[place], run[origin]) for run in (first, *others))
            and (origin < place or first[origin] != first[place])
        ]
        self._open_maps = {place.rpartition(".")[0] for place in self._ever - self._always}

    def _is_steady(self, place: str) -> bool:
        """Objects with random names can be told apart only if there is one of their kind."""
        kind, star, _ = place.partition(ANY_NAME)
        return not star or f"{kind}{ANY_NAME}2" not in self._ever

    def differences(
        self, run: Outcome, *, transients: bool = False, fewer: bool = False, unseen: bool = False
    ) -> list[Difference]:
        """With `transients`, objects that are gone in the end may have come and gone more often.

        With `fewer`, any object may have been created or deleted less often. With `unseen`, an
        object of the story came and went unnoticed, so what it would have led to may never be made.
        """
        values, counts = self._read(run)
        never_made = {name for verb, name in self._runs[0][1] if not counts["created", name]}
        found = [
            each for each in self._in_state(values) if not (unseen and each.place in never_made)
        ]
        told = {each.place for each in found}
        for verb, name in sorted({*counts, *self._runs[0][1]}):
            usual, count = [clean[verb, name] for _, clean in self._runs], counts[verb, name]
            transient = transients and name not in values and f"{name}1" not in values
            unusual = (count < min(usual) and not fewer) or count > max(usual)
            if unusual and not transient and name not in told:
                what = f"was {verb} {_times(count)}, and not {_times(usual[0])}"
                found.append(Difference(name, what))
        return found

    def _in_state(self, values: Values) -> Iterator[Difference]:
        told: list[str] = []
        for place in sorted(self._always | values.keys()):
            if place.startswith(tuple(told)):
                continue
            if place not in values:
                what = "is missing"
            elif place not in self._ever and place.rpartition(".")[0] not in self._open_maps:
                what = (
                    "is left over"
                    if values[place] is OBJECT
                    else f"is extra: {_show(values[place])}"
                )
            elif place in self._fixed and values[place] != self._fixed[place]:
                what = f"is {_show(values[place])}, and not {_show(self._fixed[place])}"
            else:
                continue
            told += [f"{place}.", f"{place}["]
            yield Difference(place, what)
        for origin, place in self._copies:
            if {origin, place} <= values.keys() and not _holds(values[place], values[origin]):
                yield Difference(place, f"no longer matches {origin}")

    def _read(self, run: Outcome) -> tuple[Values, Counter[tuple[str, str]]]:
        """Put a run in a form in which only what matters differs from another run."""
        texts, random = dict(run.particulars), set()
        for key in (*run.objects, *run.created, *run.deleted):
            if (
                key[0] in self._random_kinds
                and _key(key, run.particulars) not in self._steady_names
            ):
                random.add(key)
                # A short name, such as a list's index, could be part of any text.
                texts |= {key[1]: f"<a name in {key[0]}>"} if len(key[1]) >= 5 else {}

        def name_of(key: Key) -> str:
            return f"{key[0]}/{ANY_NAME if key in random else _general(key[1], texts)}"

        values: Values = {}
        numbers: Counter[str] = Counter()
        contents = [
            (key, json.loads(_general(json.dumps(each), texts)))
            for key, each in run.objects.items()
        ]
        for key, content in sorted(contents, key=lambda pair: _likeness(pair[1])):
            numbers[name := name_of(key)] += 1
            place = f"{name}{numbers[name]}" if key in random else name
            values |= {place: OBJECT} | dict(_flatten(content, place))
        counts = Counter(("created", name_of(key)) for key in run.created.elements())
        return values, counts + Counter(("deleted", name_of(key)) for key in run.deleted.elements())


def _holds(text: object, part: object) -> bool:
    """A short value could be part of any text by chance."""
    if not (isinstance(text, str) and isinstance(part, str)):
        return False
    return part in text if len(part) >= SHORTEST_PART else part == text


def _general(text: str, texts: dict[str, str]) -> str:
    for particular in sorted(texts, key=len, reverse=True):
        text = text.replace(particular, texts[particular])
    return TIME.sub("<a time>", text)


def _key(key: Key, texts: dict[str, str]) -> Key:
    return key[0], _general(key[1], texts)


def _likeness(content: Any) -> tuple[str, str]:
    """An order for objects with random names that seldom depends on their random values."""
    metadata = content.get("metadata") if isinstance(content, dict) else None
    return json.dumps(metadata, sort_keys=True), json.dumps(content, sort_keys=True)


def _flatten(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flatten(each, f"{place}.{key}")
    elif isinstance(value, list):
        # The order of conditions depends on which was set first.
        keyed = place.endswith(".conditions") and all(isinstance(each, dict) for each in value)
        for index, each in enumerate(value):
            yield from _flatten(each, f"{place}[{each.get('type', index) if keyed else index}]")
    else:
        yield place, value


def _show(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def _times(count: int) -> str:
    return {0: "never", 1: "once", 2: "twice"}.get(count, f"{count} times")
