"""What a rule reports."""

import shlex
from dataclasses import asdict, dataclass, field

from tenure.inspection.analysis.circumstances import Circumstances
from tenure.inspection.clues import RootCause
from tenure.kube.resources import Object
from tenure.text import printable


@dataclass
class Finding:
    """One fault: the rule that found it, the faulty object, the evidence and the fix."""

    rule: str
    object: str
    summary: str
    # Each line ends with its source, in brackets.
    evidence: list[str]
    # One line of advice, then a shell command on each further line, as `fix()` builds.
    fix: str
    # Set by the rules on lost leases.
    root_cause: RootCause | None = None
    # Every object that it is about, which for most rules is `object` alone.
    objects: list[str] = field(default_factory=list)

    # For a loss: the member of etcd that was down, and what else there is to say.
    member: str | None = None
    circumstances: Circumstances = field(default_factory=Circumstances)

    def __post_init__(self) -> None:
        self.objects = self.objects or [self.object]

    def document(self) -> Object:
        first = {
            key: getattr(self, key) for key in ("rule", "object", "summary", "evidence", "fix")
        }
        return first | {
            "rootCause": self.root_cause and str(self.root_cause),
            "objects": self.objects,
            "member": self.member,
            **asdict(self.circumstances),
        }


def fix(advice: str, *commands: str) -> str:
    # A line break in a name from the evidence must not start a command.
    return "\n".join(map(printable, (advice, *commands)))


def kubectl(namespace: str | None, *words: str) -> str:
    scope = ["-n", namespace] if namespace else []
    return shlex.join(["kubectl", *scope, *words])
