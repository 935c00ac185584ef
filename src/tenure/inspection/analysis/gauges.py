"""What the replicas' metrics add to an election's record, or show where there is no record."""

import re

from tenure.inspection.analysis.places import Places, names_pod
from tenure.inspection.analysis.summary import Election, State
from tenure.inspection.evidence import Gauge

OPAQUE = re.compile(r"[0-9a-f-]{32,36}")


def leading_gauges(election: Election) -> dict[str, Gauge]:
    """Return the gauges that report leading, by replica, since a pod may be scraped twice."""
    leading = [gauge for gauge in election.gauges if gauge.leading]
    pods = {gauge.instance: gauge.pod for gauge in leading if gauge.instance and gauge.pod}
    named = {
        replica: gauge
        for gauge in sorted(leading, key=lambda gauge: bool(gauge.pod))
        if (replica := gauge.pod or pods.get(gauge.instance or "") or gauge.instance)
    }
    # A saved /metrics page names no replica and may repeat a named gauge, so it is a last resort.
    return named or {gauge.source.name: gauge for gauge in leading}


def from_gauges(election: Election, places: Places) -> None:
    leaders = leading_gauges(election)
    if len(leaders) > 1:
        election.state, election.holder, election.pod_name = State.SPLIT, None, None
        election.rivals += [(replica, "metrics") for replica in leaders]
        election.credit_holder(leaders.values())
    elif leaders and election.state in (State.UNKNOWN, State.ACTIVE):
        ((replica, gauge),) = leaders.items()
        claim = f"by {gauge.source.name}, {replica} leads"
        match _is_holder(gauge, election, places):
            case False:
                election.wrong_leader = gauge
                election.notes.append(f"{claim}, and not its holder")
                return
            case None:
                election.notes.append(f"{claim}; collect the pods to tell if that is its holder")
                return
        election.state = State.ACTIVE
        if gauge.pod:
            election.pod_name, election.sources["pod"] = gauge.pod, gauge.source.name
        elif not election.holder:
            election.notes.append(f"its leader is the replica behind {replica}")
        election.sources.setdefault("holder", gauge.source.name)
    elif election.gauges and not election.locks and not election.holder and not leaders:
        election.notes.append("none of the replicas in the metrics leads")


def _is_holder(gauge: Gauge, election: Election, places: Places) -> bool | None:
    """Whether the gauge can be the holder's. None when the holder may be its pod's node."""
    if not (holder := election.holder):
        return True
    host = holder.partition("_")[0]
    if host in {other.pod for other in election.gauges if not other.leading} - {gauge.pod}:
        return False
    if not gauge.pod:
        return True
    place = places.find(holder, election.namespace, election.name)
    if known := place.pod.name if place.pod else election.pod_name:
        return known == gauge.pod
    if names_pod(holder, gauge.pod) or OPAQUE.fullmatch(holder):
        return True
    if place.node and (pod := places.find(gauge.pod, gauge.namespace, election.name).pod):
        return pod.node == place.node
    # Replicas share a name prefix, so a holder with this pod's prefix is another replica.
    return False if host.partition("-")[0] == gauge.pod.partition("-")[0] else None
