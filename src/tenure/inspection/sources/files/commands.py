"""What a pasted command line says about the output under it."""

import re
from dataclasses import dataclass

from tenure.inspection.sources.files.layouts import NAME

KINDS = {
    **dict.fromkeys(("lease", "leases"), "Lease"),
    **dict.fromkeys(("cm", "configmap", "configmaps"), "ConfigMap"),
    **dict.fromkeys(("ep", "endpoints"), "Endpoints"),
    **dict.fromkeys(("po", "pod", "pods"), "Pod"),
    **dict.fromkeys(("ev", "event", "events"), "Event"),
    **dict.fromkeys(("ns", "namespace", "namespaces"), "Namespace"),
    **dict.fromkeys(("svc", "service", "services"), "Service"),
    **dict.fromkeys(("pdb", "poddisruptionbudget", "poddisruptionbudgets"), "PodDisruptionBudget"),
}
TAKE_A_VALUE = {
    *("-n", "--namespace", "-o", "--output", "-c", "--container", "-l", "--selector", "-s"),
    *("--context", "--cluster", "--kubeconfig", "--server", "--token", "--user", "--as", "-v"),
    *("--since", "--since-time", "--tail", "--limit-bytes", "--field-selector", "--sort-by"),
    *("--template", "--request-timeout", "--max-log-requests", "--chunk-size", "-L"),
}
PROGRAM = r"(?:kubectl|oc|k)(?:\.exe)?"
WORD = re.compile(r"""(?:[^\s'"|;&<>]|'[^']*'|"[^"]*")+|[|;&<>]""")
REMOTE = ("exec", "rsh")
LOOPBACK = re.compile(r"(?<![\w.-])(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?![\w.-])")


@dataclass(frozen=True)
class Command:
    """What a pasted `kubectl` or `oc` command asked for. An unknown command leaves it empty."""

    verb: str = ""
    kind: str | None = None
    name: str | None = None
    namespace: str | None = None
    output: str | None = None
    all_namespaces: bool = False
    # True if the command ran in a pod and addressed localhost, so the output is that pod's.
    scrapes_itself: bool = False


def parse_command(line: str) -> Command:
    """Read a `kubectl` or `oc` command. Any other program gives an empty `Command`."""
    program = re.search(rf"(?<![\w@.-]){PROGRAM} (?=[a-z-])", line)
    words = iter(WORD.findall(line, program.end()) if program else ())
    flags: dict[str, str] = {}
    plain: list[str] = []
    for word in words:
        if word in ("|", ";", "&", "<", ">", "--", "2", "#"):
            break
        if word in TAKE_A_VALUE:
            flags[word] = next(words, "")
        elif flag := re.fullmatch(r"(--[\w-]+|-\w)=?(.*)", word):
            flags[flag[1]] = flag[2]
        else:
            plain.append(word)
            if plain[0] == "rsh" and len(plain) == 2:
                # rsh needs no `--`, so the remaining words are the remote command.
                break
    verb, *targets = plain or [""]
    if targets and "/" in targets[0]:
        targets[:1] = targets[0].split("/", 1)
    elif verb == "logs" or verb in REMOTE:
        targets = ["pod", *targets[:1]]
    return Command(
        verb,
        KINDS.get(targets[0].lower().partition(".")[0]) if targets else None,
        _name(targets[1]) if len(targets) == 2 else None,
        _name(flags.get("-n") or flags.get("--namespace") or ""),
        flags.get("-o") or flags.get("--output"),
        "-A" in flags or "--all-namespaces" in flags,
        verb in REMOTE and bool(LOOPBACK.search(line)),
    )


def _name(word: str) -> str | None:
    """Return a literal name, or None for anything else, such as a shell variable."""
    return word if re.fullmatch(NAME, word := word.strip("'\"")) else None
