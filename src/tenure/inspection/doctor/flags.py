"""Reading an election's settings from a container's command line."""

import re
from dataclasses import dataclass, field

from tenure.durations import seconds
from tenure.election.core.timings import PRESETS, Timings
from tenure.election.flags import TRUTH
from tenure.errors import TenureError
from tenure.inspection.evidence import Container

# Matched on the joined command line, which may be a script given to a shell.
FLAG = re.compile(r"(?<!\S)--?([a-z][-a-z]*)(?:=(\S*)|\s+([^-\\\s]\S*))?")
PROGRAM = re.compile(r"(?:^|[\s/])(tenure(?= run\s)|kube-scheduler|kube-controller-manager)(?!\S)")
ELECTION_FLAG = re.compile(r"(?:enable-)?leader-elect(?:ion)?(?:-(.+))?")
SYNONYMS = {
    "resource-name": "name",
    "id": "name",
    "resource-namespace": "namespace",
    "resource-lock": "kind",
    "lock-kind": "kind",
}
DURATIONS = ("lease-duration", "renew-deadline", "retry-period")
TENURE_FLAGS = ("lock-kind", "preset", *DURATIONS)


@dataclass(frozen=True)
class Flags:
    """The election settings on one container's command line."""

    # tenure, kube-scheduler, kube-controller-manager, or empty for any other.
    program: str = ""
    # Keyed by meaning, not by spelling: elect, namespace, name, kind, preset and the durations.
    values: dict[str, str] = field(default_factory=dict)
    # The flags as they were written, for quoting in a finding.
    written: tuple[str, ...] = ()
    own_kubeconfig: bool = False
    config_file: bool = False

    def get(self, key: str) -> str | None:
        """Return a setting, or None if it is absent or refers to a variable."""
        value = self.values.get(key)
        return value if value and "$" not in value else None

    @property
    def elects(self) -> bool | None:
        if "elect" in self.values:
            return TRUTH.get(self.values["elect"].lower())
        return True if self.program else None

    @property
    def kind(self) -> str | None:
        default = self.program == "tenure" and "kind" not in self.values
        return "leases" if default else self.get("kind")

    def durations(self, defaults: dict[str, float]) -> dict[str, float]:
        """Return the known durations, with `defaults` for the flags that are left out."""
        if self.program == "tenure":
            preset = PRESETS.get(self.values.get("preset", "kubernetes"))
            defaults = by_flag(preset) if preset else {}
        known = {key: value for key, value in defaults.items() if key not in self.values}
        for key in self.values.keys() & DURATIONS:
            try:
                known[key] = seconds(self.values[key], key)
            except TenureError:
                continue
        return known


def by_flag(timings: Timings) -> dict[str, float]:
    return dict(zip(DURATIONS, (timings.lease, timings.renew, timings.retry), strict=True))


def read_flags(container: Container) -> Flags:
    line = " ".join(container.argv)
    program = found[1] if (found := PROGRAM.search(line)) else ""
    if program == "tenure":
        line = line.partition(" run ")[2].partition(" -- ")[0]
    values, written, given = {}, [], set()
    for flag in FLAG.finditer(line):
        name, value = flag[1], (flag[2] or flag[3] or "").strip("'\";")
        election = ELECTION_FLAG.fullmatch(name)
        if value:
            given.add(name)
        if election and not election[1]:
            # Go gives a boolean flag its value only after an equals sign.
            value = value if flag[2] or (program == "tenure" and value.lower() in TRUTH) else ""
            values["elect"] = value or "true"
        elif election or (program == "tenure" and name in TENURE_FLAGS):
            key = election[1] if election else name
            values[key := SYNONYMS.get(key, key)] = value
            # The value of an unknown flag, such as --leader-election-redis-url, may be a secret.
            value = value if key in (*SYNONYMS.values(), *TENURE_FLAGS) else ""
        elif program == "tenure" and name == "lock":
            namespace, _, values["name"] = value.rpartition("/")
            values |= {"namespace": namespace} if namespace else {}
        else:
            continue
        written.append(f"--{name}={value}" if value else f"--{name}")
    return Flags(program, values, tuple(written), "kubeconfig" in given, "config" in given)
