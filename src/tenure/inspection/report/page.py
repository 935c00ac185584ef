"""Filling in the report's template. Jinja escapes every value, so cluster text stays text."""

from importlib.resources import files

import jinja2

from tenure.inspection.analysis.history import history_of
from tenure.inspection.doctor import Case, Finding
from tenure.inspection.doctor.groups import grouped
from tenure.inspection.report.timeline import Axis, bands, health, lane
from tenure.text import clip

MOST_LANES, MOST_CLOSE_UPS, MOST_NEAR = 1000, 5, 40


def render(case: Case, findings: list[Finding], warnings: list[str], verdict: str) -> str:
    groups = grouped(findings)
    links: dict[str, int] = {}
    for number, group in enumerate(groups):
        for name in (name for finding in group for name in finding.objects):
            links.setdefault(name, number)
    ordered = sorted(case.troubled, key=lambda election: links.get(election.lock, len(groups)))
    histories = [history_of(election, case.places) for election in ordered[:MOST_LANES]]
    losses = {lock: [x for x in found if x.event.time] for lock, found in case.losses.items()}
    troubles = [x.event.end for found in losses.values() for x in found if case.is_recent(x.event)]
    axis = Axis([history for history in histories if not history.only_ages], troubles)
    lanes = [lane(h, losses[h.election.lock], axis, links.get(h.election.lock)) for h in histories]
    episodes, close_ups = case.finder.around.episodes, []
    for number, incident in enumerate(case.incidents[:MOST_CLOSE_UPS]):
        near, locks = axis.around(incident), incident.locks[:MOST_NEAR]
        drawn = {h.election.lock: h for h in histories}
        rows = [lane(drawn[lock], losses[lock], near, number) for lock in locks if lock in drawn]
        close_ups.append((near, health(episodes, near), rows))
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["clip"] = clip
    return environment.from_string(
        files(__package__).joinpath("page.html").read_text("utf-8")
    ).render(
        verdict=verdict,
        cluster=case.evidence.cluster,
        groups=groups,
        parts=health(episodes, axis),
        close_ups=close_ups,
        warnings=warnings,
        axis=axis if axis.now else None,
        bands=bands(case.incidents, axis),
        troubled=[each for each in lanes if each.link is not None],
        quiet=[each for each in lanes if each.link is None],
        left_out=len(ordered) - len(lanes),
    )
