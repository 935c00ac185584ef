"""Scraping and alerts, for the Prometheus operator."""

from tenure.kube.resources import Object
from tenure.manifests.objects import manifest
from tenure.manifests.workload import PORT_NAME, selector

API_VERSION = "monitoring.coreos.com/v1"


def monitoring(namespace: str, app: str, lock: str) -> list[Object]:
    endpoints = [{"port": PORT_NAME, "interval": "15s"}]
    scrape = {"selector": selector(app), "podMetricsEndpoints": endpoints}
    groups = [{"name": app, "rules": _rules(namespace, app, lock)}]
    return [
        manifest(app, API_VERSION, "PodMonitor", namespace, spec=scrape),
        manifest(app, API_VERSION, "PrometheusRule", namespace, spec={"groups": groups}),
    ]


def _rules(namespace: str, app: str, lock: str) -> list[Object]:
    status = f'leader_election_master_status{{namespace="{namespace}",name="{lock}"}}'

    def alert(name: str, expr: str, lasting: str, severity: str, summary: str) -> Object:
        return {
            "alert": name,
            "expr": expr,
            "for": lasting,
            "labels": {"severity": severity, "namespace": namespace},
            "annotations": {
                "summary": f"{namespace}/{app} {summary}.",
                "description": f"Run 'tenure doctor -n {namespace}' to find the cause.",
            },
        }

    able = f'max(tenure_replica_able{{namespace="{namespace}",name="{lock}"}}) == 0'
    of_controllers = f'max by (controller) (tenure_controller_%s{{namespace="{namespace}"}})'
    controller = "has a controller, {{ $labels.controller }},"
    # The gauge rises when a term starts, so its changes less its falls count the terms.
    terms = f"sum(changes({status}[30m]) - resets({status}[30m]))"
    waiting = f'tenure_layout_waiting{{namespace="{namespace}",name="{lock}"}}'
    # The least, because a replica that is cut off sees every bucket as unowned.
    unowned = f'tenure_buckets_unowned{{namespace="{namespace}",name="{lock}"}}'
    return [
        alert("TenureNoLeader", f"absent({status} == 1)", "2m", "critical", "has no leader"),
        # Replicas are scraped at different moments, so any takeover can briefly show two.
        alert("TenureTwoLeaders", f"sum({status}) > 1", "1m", "critical", "has several leaders"),
        alert("TenureLeaderFlapping", f"{terms} > 5", "1m", "warning", "keeps changing leader"),
        alert("TenureNoReplicaAble", able, "2m", "critical", "has no replica whose caches work"),
        alert(
            "TenureControllerUnable",
            f"{of_controllers % 'able'} == 0",
            "5m",
            "warning",
            f"{controller} whose caches work on no replica",
        ),
        alert(
            "TenureControllerStuck",
            f"{of_controllers % 'stuck'} == 1",
            "5m",
            "warning",
            f"{controller} whose workers are all stuck",
        ),
        alert(
            "TenureBucketUnowned",
            f"min({unowned} unless {waiting} == 1) > 0",
            "5m",
            "critical",
            "has objects that no replica reconciles",
        ),
        alert(
            "TenureLayoutWaiting",
            f"max({waiting}) == 1",
            "10m",
            "warning",
            "has replicas that disagree on --shards, so some stand by",
        ),
    ]
