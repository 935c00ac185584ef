"""Find what is wrong with the elections, and what would stop an upgrade.

Each finding has its evidence and its fix, and nothing is changed. The exit
status is 0 when all is well, 1 with findings, and 2 when it could not look.
"""

import argparse
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from math import inf
from pathlib import Path

from tenure.admin.content import some_of
from tenure.cli.gathering import add_source_flags, gather, report_gaps, wants_cluster
from tenure.cli.output import (
    LONGEST_CELL,
    LONGEST_MESSAGE,
    add_output_flag,
    paint,
    print_document,
    warn,
    width,
    wrap,
)
from tenure.durations import seconds
from tenure.errors import TenureError
from tenure.inspection.analysis.summary import State
from tenure.inspection.doctor import Case, Finding, diagnose, objects, version, wanted_logs
from tenure.inspection.doctor.groups import grouped
from tenure.inspection.doctor.reviews import questions
from tenure.inspection.evidence import Evidence, Scope
from tenure.inspection.sources.live.access import review_access
from tenure.inspection.sources.live.cluster import Cluster
from tenure.inspection.sources.live.logs import read_logs
from tenure.inspection.sources.live.troubles import read_troubles
from tenure.inspection.sources.live.upgrade import read_upgrade_facts
from tenure.inspection.times import parse_time
from tenure.text import clip

WIDTH = 80
NAMED = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "examples:\n  tenure doctor -n billing\n  tenure doctor --upgrade-to 1.34\n"
        "  tenure doctor --from must-gather.tar.gz --report ticket.html"
    )
    add_output_flag(parser)
    add = parser.add_argument
    add(
        "--upgrade-to",
        metavar="VERSION",
        type=version.parse_target,
        default=0,
        help="also check for an upgrade to this release of Kubernetes (1.x) or OpenShift (4.x)",
    )
    add(
        "--report", metavar="FILE.html", type=_report_path, help="also write a page with a timeline"
    )
    for flag, usual in (("--since", "the last hour"), ("--until", "the evidence's end")):
        text = f"judge losses {flag[2:]} this time, or this long before the end (default: {usual})"
        add(flag, metavar="TIME", type=_moment, help=text)
    add_source_flags(parser)


def _moment(text: str) -> float:
    """Return a time, or for a duration, minus its seconds."""
    with suppress(TenureError):
        return parse_time(text, assume_utc=True) or -max(seconds(text, "time", inf), 1e-3)
    raise TenureError(f"{text[:40]!r} is no time; write it like 2024-03-01T09:00Z, or 3h for ago")


def _report_path(text: str) -> Path:
    path = Path(text)
    # Otherwise a slip such as `--report a.log b.log` would overwrite evidence.
    if path.suffix.lower() not in (".html", ".htm"):
        raise TenureError(f"--report writes a web page; give a name that ends in .html, not {text}")
    return path


def execute(args: argparse.Namespace) -> int:
    def case_of(evidence: Evidence) -> Case:
        return Case(evidence, args.namespace, args.upgrade_to, args.since, args.until)

    async def more(cluster: Cluster) -> None:
        for choose in (wanted_logs.of_candidates, wanted_logs.of_neighbours):
            await read_logs(cluster, choose(case_of(cluster.evidence)))
        if any((so_far := case_of(cluster.evidence)).losses.values()):
            await cluster.read_background()
        await review_access(cluster, questions(so_far))
        await read_troubles(cluster, args.namespace, objects.current)
        await read_upgrade_facts(cluster, args.namespace)

    scope = Scope(clues=True, obstacles=True, upgrade=bool(args.upgrade_to))
    evidence = gather(args, scope=scope, more=more)
    if args.upgrade_to:
        for message in version.unchecked(evidence, args.upgrade_to, live=wants_cluster(args)):
            evidence.gap(message)
        evidence.gaps += version.extent(evidence, args.upgrade_to)
    case = case_of(evidence)
    if case.window and case.window[0] >= case.window[1]:
        raise TenureError("--since is not before --until; swap them")
    findings = diagnose(case)
    report_gaps(evidence, found=bool(findings or case.contests or args.upgrade_to))
    doubts = _doubts(case, findings)
    for doubt in doubts:
        warn(doubt)
    if not findings:
        _require_a_basis(args, case)
    checked = sum(election.is_listed for election in case.elections)
    verdict = f"Checked {_count(checked, 'election')}: {_count(len(findings), 'finding')}."
    if args.output == "text":
        for group in grouped(findings):
            print(*_lines(group, width() or WIDTH), "", sep="\n")
        print(verdict)
    else:
        print_document([finding.document() for finding in findings], args.output)
    if args.report:
        _write_report(args.report, case, findings, doubts, verdict)
    return 1 if findings else 0


def _doubts(case: Case, findings: list[Finding]) -> list[str]:
    """Say what the findings are silent about."""
    named = {name for finding in findings for name in finding.objects}
    unknown = [e for e in case.elections if e.state is State.UNKNOWN and e.lock not in named]
    doubts = [f"{each.lock}: {note}" for each in unknown for note in each.notes][:NAMED]
    if unknown:
        doubts.append(
            f"{len(unknown)} of {_count(len(case.contests), 'election')} could not be judged; "
            "tenure leaders shows each as unknown"
        )
    if old := [lock for lock, losses in case.losses.items() if losses and lock not in named]:
        other = "at another time" if case.window else "earlier"
        doubts.append(f"{some_of(old, 3)} lost a lease {other}; tenure history shows when and why")
    return doubts


def _require_a_basis(args: argparse.Namespace, case: Case) -> None:
    """Refuse to call evidence healthy if it is incomplete, or shows nothing to judge."""
    if any(gap.hides_elections for gap in case.evidence.gaps):
        raise TenureError("nothing is wrong in what was read, but not everything could be read")
    if not (case.contests or wants_cluster(args) or args.upgrade_to):
        where = f" in {args.namespace}" if args.namespace else ""
        raise TenureError(
            f"the evidence shows no election{where}; "
            "collect kubectl get leases,pods -A -o yaml --show-managed-fields"
        )


def _write_report(
    path: Path, case: Case, findings: list[Finding], doubts: list[str], verdict: str
) -> None:
    from tenure.inspection.report.page import render

    warnings = [*dict.fromkeys(gap.message for gap in case.evidence.gaps), *doubts]
    try:
        path.write_text(render(case, findings, warnings, verdict), "utf-8")
    except OSError as error:
        raise TenureError(
            f"cannot write {path}: {error.strerror}; give --report another path"
        ) from None


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def _lines(group: list[Finding], limit: int) -> list[str]:
    def hang(text: str, lead: str) -> list[str]:
        return wrap(text, limit, lead, " " * len(lead))

    finding, *others = group
    advice, *commands = finding.fix.split("\n")
    name = clip(finding.object, LONGEST_CELL)
    between = " " if len(finding.rule) + len(name) + 2 <= limit else "\n  "
    more = some_of([each.object for each in others], NAMED)
    return [
        f"{paint(finding.rule, 'red')}:{between}{paint(name, 'bold')}",
        *hang(finding.summary, "  "),
        *([f"  Root cause: {paint(finding.root_cause, 'yellow')}"] if finding.root_cause else []),
        *(hang(some_of(finding.objects, NAMED), "  Of: ") if finding.rule == "incident" else []),
        *(line for fact in _brief(finding.evidence[: 2 * NAMED]) for line in hang(fact, "  - ")),
        *hang(advice, "  Fix: "),
        *(_continued(command, limit) for command in commands if len(command) < LONGEST_CELL * 4),
        *(hang(f"{more}. Give -o json for each in full.", "  Likewise: ") if others else []),
    ]


def _brief(evidence: list[str]) -> Iterator[str]:
    """Name a source once for a run of lines, and a bundle's log by its last folders alone."""
    parts = [line.rpartition(" [") for line in evidence]
    for (fact, _, source), following in zip_longest(parts, parts[1:]):
        short = re.sub(r".*/pods/([^/]+)/([^/]+)/\2/logs/", r".../\1/\2/", source[:LONGEST_MESSAGE])
        yield fact if following and following[2] == source else f"{fact} [{short}"


def _continued(command: str, limit: int) -> str:
    """Break a command between words, so that it still runs when pasted."""
    program, *words = map(shlex.quote, shlex.split(command))
    lines = [f"    {program}"]
    for word in words:
        if len(f"{lines[-1]} {word} \\") > limit:
            lines.append(" " * 5)
        lines[-1] += f" {word}"
    return " \\\n".join(lines)
