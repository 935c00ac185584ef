"""Find what is wrong with the elections, and what would stop an upgrade.

Each finding has its evidence and its fix, and nothing is changed. The exit
status is 0 when all is well, 1 with findings, and 2 when it could not look.
"""

import argparse
import shlex
from dataclasses import asdict

from tenure.cli.gathering import add_source_flags, gather, report_gaps, wants_cluster
from tenure.cli.output import add_output_flag, paint, print_document, warn, width, wrap
from tenure.errors import TenureError
from tenure.inspection.analysis.summary import State
from tenure.inspection.doctor import Case, Finding, diagnose
from tenure.inspection.doctor.reviews import questions
from tenure.inspection.sources.live.access import review_access
from tenure.inspection.sources.live.cluster import Cluster
from tenure.inspection.sources.live.upgrade import read_upgrade_facts
from tenure.text import printable

WIDTH = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "examples:\n  tenure doctor -n billing\n  tenure doctor --from must-gather.tar.gz"
    )
    add_output_flag(parser)
    add_source_flags(parser)


def execute(args: argparse.Namespace) -> int:
    async def more(cluster: Cluster) -> None:
        await review_access(cluster, questions(Case(cluster.evidence, args.namespace)))
        await read_upgrade_facts(cluster, args.namespace)

    evidence = gather(args, events=True, more=more)
    case = Case(evidence, args.namespace)
    findings = diagnose(case)
    report_gaps(evidence, found=bool(findings or case.contests))
    unknown = [each for each in case.elections if each.state is State.UNKNOWN]
    for election in unknown:
        for note in election.notes:
            warn(f"{election.lock}: {note}")
    if unknown:
        warn(
            f"{len(unknown)} of {_count(len(case.contests), 'election')} could not be judged; "
            "tenure leaders shows each as unknown"
        )
    if not findings and any(gap.hides_elections for gap in evidence.gaps):
        raise TenureError("nothing is wrong in what was read, but not everything could be read")
    if not findings and not case.contests and not wants_cluster(args):
        where = f" in {args.namespace}" if args.namespace else ""
        raise TenureError(
            f"the evidence shows no election{where}; collect kubectl get leases,pods -A -o yaml"
        )
    if args.output == "text":
        for finding in findings:
            print(*_lines(finding, width() or WIDTH), "", sep="\n")
        print(
            f"Checked {_count(len(case.contests), 'election')}: {_count(len(findings), 'finding')}."
        )
    else:
        print_document(list(map(asdict, findings)), args.output)
    return 1 if findings else 0


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def _lines(finding: Finding, limit: int) -> list[str]:
    def hang(text: str, lead: str) -> list[str]:
        return wrap(text, limit, lead, " " * len(lead))

    advice, *commands = finding.fix.split("\n")
    name = printable(finding.object)
    between = " " if len(finding.rule) + len(name) + 2 <= limit else "\n  "
    return [
        f"{paint(finding.rule, 'red')}:{between}{paint(name, 'bold')}",
        *hang(finding.summary, "  "),
        *(line for fact in finding.evidence for line in hang(fact, "  - ")),
        *hang(advice, "  Fix: "),
        *(_continued(command, limit) for command in commands),
    ]


def _continued(command: str, limit: int) -> str:
    """Break a command between words, so that it still runs when pasted."""
    program, *words = map(shlex.quote, shlex.split(command))
    lines = [f"    {program}"]
    for word in words:
        if len(f"{lines[-1]} {word} \\") > limit:
            lines.append(" " * 5)
        lines[-1] += f" {word}"
    return " \\\n".join(lines)
