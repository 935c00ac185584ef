"""Showing findings that share a cause as one, for a person to read."""

from collections import defaultdict

from tenure.inspection.doctor.finding import Finding

# Up to this many like findings are each shown in full.
IN_FULL = 3


def grouped(findings: list[Finding]) -> list[list[Finding]]:
    """Return the findings in their order, with many like ones together behind the first of them."""
    like: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        like[_cause(finding)].append(finding)
    groups = []
    for finding in findings:
        group = like[_cause(finding)]
        if len(group) <= IN_FULL:
            groups.append([finding])
        elif finding is group[0]:
            groups.append(group)
    return groups


def _cause(finding: Finding) -> object:
    same = finding.rule, finding.root_cause, finding.fix.partition("\n")[0]
    return id(finding) if finding.rule == "incident" else same
