"""Deeply nested objects, from the bytes of an answer to a cache's entry."""

import json
import random

import msgspec
import pytest

from tenure.kube import decoding
from tenure.kube.decoding import MAX_DEPTH, TOO_DEEP
from tenure.runtime.cache.entry import Entry


def thing(name, depth):
    """An object that is `depth` levels deep in all. Its managedFields are deeper still."""
    nest = '{"a":' * (depth - 1) + "1" + "}" * (depth - 1)
    metadata = f'"name":"{name}","uid":"u","resourceVersion":"1","managedFields":[{nest}]'
    return f'{{"apiVersion":"v1","kind":"Thing","metadata":{{{metadata}}},"spec":{nest}}}'


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("depth", [MAX_DEPTH, MAX_DEPTH + 1, 900, 1200, 9000])
def test_a_deep_object_is_known_by_its_metadata_and_spoils_no_other(depth, raw):
    page = f'{{"items":[{thing("deep", depth)},{thing("good", 2)}]}}'.encode()
    listed, good = decoding.decode_page(page, raw=raw)["items"]
    event = f'{{"type":"ADDED","object":{thing("deep", depth)}}}'.encode()
    answered = decoding.decode_object(thing("deep", depth).encode())
    assert Entry.of(good, metadata_only=False).decode()["spec"] == {"a": 1}
    for obj in (listed, decoding.decode_event(event, raw=raw)[1], answered):
        entry = Entry.of(obj, metadata_only=False)
        metadata = {"name": "deep", "uid": "u", "resourceVersion": "1"}
        assert entry.identity() == {"apiVersion": "v1", "kind": "Thing", "metadata": metadata}
        if depth == MAX_DEPTH:
            assert entry.decode()["spec"] == json.loads(thing("deep", depth))["spec"]
        else:
            with pytest.raises(msgspec.ValidationError, match="deep cannot be read: it is nested"):
                entry.decode()


def test_only_real_brackets_count_as_depth():
    chance = random.Random(1)

    def text():
        return "".join(chance.choices('[]{}"\\a', k=chance.randrange(6)))

    def value(depth):
        parts = [value(depth - 1) for _ in range(chance.randrange(3))] if depth else []
        return chance.choice([text(), parts, parts, {text(): part for part in parts}])

    def cut(each, limit):
        if isinstance(each, str) or not limit:
            return each if isinstance(each, str) else TOO_DEEP
        if isinstance(each, list):
            return [cut(part, limit - 1) for part in each]
        return {key: cut(part, limit - 1) for key, part in each.items()}

    for each in [value(6) for _ in range(1000)]:
        assert json.loads(decoding.shallow(json.dumps(each).encode(), 3)) == cut(each, 3)
