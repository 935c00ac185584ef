"""Parsing one YAML or JSON document within limits, and keeping a broken list's whole items."""

import json
from dataclasses import dataclass
from typing import Any

import yaml

from tenure.inspection.sources.shapes import HIDDEN

MAX_DEPTH = 100
MAX_ALIASED = 1_000_000
# Numbers and times stay text, so that a holder named 0123 keeps its name.
WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
NO_KEY = object()
# To YAML, an unquoted `HIDDEN` would be an alias.
STAND_IN = "x-hidden-by-troubleshoot"


@dataclass
class Document:
    """A parsed YAML or JSON document, or as much of a broken document as can be trusted."""

    value: Any = None
    # Why parsing stopped early, and on which line of the document, counting from 0.
    problem: str = ""
    line: int = 0
    # The text that follows the document.
    rest: str = ""


class _OverLimit(Exception):
    """A YAML document is too large, too deep or too odd to build."""


def parse_json(text: str) -> Document:
    text = text.lstrip()
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
    except json.JSONDecodeError as error:
        # JSON is also YAML, and the YAML parser keeps the items that precede the fault.
        return Document(parse_yaml(text[: error.pos]).value, error.msg, error.lineno - 1)
    except RecursionError:
        return Document(problem="it is nested too deeply")
    except ValueError:
        return Document(problem="a number is too long")
    return Document(value, rest=text[end:])


def parse_yaml(text: str) -> Document:
    top: list[Any] = []
    try:
        _build(text, top)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        return Document(_whole_items(top), str(error.problem), line)
    except yaml.YAMLError:
        return Document(_whole_items(top), "it holds a control character")
    except _OverLimit as error:
        return Document(_whole_items(top), str(error))
    return Document(top[0] if top else None)


def _whole_items(top: list[Any]) -> Any:
    """Drop a broken list's last item, which may lack its holder and so look released."""
    root = {"items": top[0]} if top and isinstance(top[0], list) else next(iter(top), None)
    if isinstance(root, dict) and isinstance(items := root.get("items"), list):
        return {"kind": root.get("kind"), "items": items[:-1]}
    return None


def _build(text: str, top: list[Any]) -> None:
    """Build from events: PyYAML's own loader is slower, and deep nesting overflows its stack."""
    redacted = HIDDEN in text
    parser = yaml.CSafeLoader(text.replace(HIDDEN, STAND_IN) if redacted else text)
    anchors: dict[str, tuple[Any, int, int]] = {}
    stack: list[tuple[Any, str | None, int]] = []
    parent: Any = top
    key: Any = NO_KEY
    # The size that the document would have with its aliases written out.
    size = aliased = deepest = 0
    event: Any
    for event in iter(parser.get_event, None):
        kind, opens = type(event), False
        if kind is yaml.ScalarEvent:
            value = event.value.replace(STAND_IN, HIDDEN) if redacted else event.value
            size += len(value) + 1
            if event.anchor:
                anchors[event.anchor] = value, len(value) + 1, 0
            if not event.style:
                value = WORDS.get(value, value)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            value, opens = {} if kind is yaml.MappingStartEvent else [], True
            stack.append((parent, event.anchor, size))
            size += 1
            deepest = max(deepest, _within_depth(len(stack)))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed, (parent, anchor, before) = parent, stack.pop()
            if anchor:
                anchors[anchor] = closed, size - before, deepest - len(stack)
            if type(closed) is dict and type(merged := closed.pop("<<", None)) is dict:
                closed.update(merged | closed)
            continue
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _OverLimit("an alias refers to nothing before it")
            value, length, depth = anchors[event.anchor]
            size, aliased = size + length, aliased + length
            if aliased > MAX_ALIASED:
                raise _OverLimit(f"its aliases expand to over {MAX_ALIASED:,} characters")
            deepest = max(deepest, _within_depth(len(stack) + depth))
        else:
            continue
        if type(parent) is list:
            parent.append(value)
        elif key is not NO_KEY:
            parent[key], key = value, NO_KEY
        elif kind is yaml.ScalarEvent:
            key = event.value
        else:
            raise _OverLimit("a key is not text")
        if opens:
            parent = value


def _within_depth(depth: int) -> int:
    if depth > MAX_DEPTH:
        raise _OverLimit(f"it is nested over {MAX_DEPTH} levels deep")
    return depth
