"""Rules about a whole object that spare what was stored before them.

The API server lets a broken rule pass while the value that carries the rule is unchanged. The root
changes with every write, even the removal of a finalizer, so a rule there needs its own exemption.
"""

import re

from tenure.kube.resources import Object

# A CEL string, raw or not, or a comment.
NOT_CODE = re.compile(
    r"""\b[bB]?[rR]("{3}|'{3}|"|').*?\1|("{3}|'{3}|"|')(?:\\.|.)*?\2|//[^\n]*""", re.DOTALL
)
SELECTION = re.compile(r"(?<![\w.])(self|oldSelf)\b((?:\s*\.\??\s*\w+)*)")


def ratcheted(schema: Object, rule: str, message: str) -> Object:
    """Return a validation for the root of `schema`.

    It passes any update that changes none of the fields that `rule` reads.
    """
    selections = SELECTION.findall(NOT_CODE.sub('""', rule))
    paths = {path for _, steps in selections for path in _read(schema, re.findall(r"\w+", steps))}
    # A rule that compares with the old object runs only where there is one.
    compares = any(root == "oldSelf" for root, _ in selections)
    old = "oldSelf" if compares else "oldSelf.value()"
    tests = [] if compares else ["oldSelf.hasValue()"]
    tests += [_unchanged(path, old) for path in sorted(paths)]
    end = "\n" if "//" in rule else ""
    validation = {"rule": f"({rule}{end}) || {' && '.join(tests) or 'true'}", "message": message}
    return validation if compares else validation | {"optionalOldSelf": True}


def _read(schema: Object, steps: list[str]) -> list[tuple[str, ...]]:
    """The fields that hold all that a selection from the root can read.

    There are none for the name and the kind, which no update can change.
    """
    if not steps:
        return [(name,) for name in schema["properties"]]
    path: tuple[str, ...] = ()
    for step in steps:
        if step not in schema.get("properties", ()):
            break
        schema, path = schema["properties"][step], (*path, step)
    return [path] if path else []


def _unchanged(path: tuple[str, ...], old: str) -> str:
    def present(root: str) -> str:
        return " && ".join(f"has({root}.{'.'.join(path[: n + 1])})" for n in range(len(path)))

    same = f"self.{'.'.join(path)} == {old}.{'.'.join(path)}"
    return f"({present('self')} ? {present(old)} && {same} : !({present(old)}))"
