"""What a rule reports."""

import shlex
from dataclasses import dataclass

from tenure.text import printable


@dataclass(frozen=True)
class Finding:
    """One fault: the rule that found it, the faulty object, the evidence and the fix."""

    rule: str
    object: str
    summary: str
    # Each line ends with its source, in brackets.
    evidence: list[str]
    # One line of advice, then a shell command on each further line, as `fix()` builds.
    fix: str


def cite(fact: str, source: str) -> str:
    return f"{fact} [{source}]"


def fix(advice: str, *commands: str) -> str:
    # A line break in a name from the evidence must not start a command.
    return "\n".join(map(printable, (advice, *commands)))


def kubectl(namespace: str | None, *words: str) -> str:
    scope = ["-n", namespace] if namespace else []
    return shlex.join(["kubectl", *scope, *words])
