"""The object name of a class or a plan, as the original catalog derived it from the OSB id."""

import hashlib

# `z` is the escape character.
PLAIN = frozenset("0123456789abcdefghijklmnopqrstuvwxy")
LONGEST_NAME = 63


def object_name(external_id: str) -> str:
    name = ""
    for index, character in enumerate(external_id):
        interior = 0 < index < len(external_id) - 1
        not_after = {"-": (".",), ".": (".", "-")}.get(character)
        kept = character in PLAIN or (interior and not_after and not name.endswith(not_after))
        name += character if kept else f"z{ord(character):x}z"
        if len(name) > LONGEST_NAME:
            digest = hashlib.md5(external_id.encode(), usedforsecurity=False).hexdigest()
            return f"{name[:30].removesuffix('.')}-{digest}"
    return name
