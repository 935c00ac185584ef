"""Scraping and alerts, for the Prometheus operator."""

from tenure.kube.resources import Object
from tenure.manifests.objects import manifest
from tenure.manifests.workload import PORT_NAME, selector

API_VERSION = "monitoring.coreos.com/v1"
EACH = "by (namespace)"
# An alert has no namespace when no replica is scraped at all.
NAMESPACE = "{{ with $labels.namespace }} %s {{ . }}{{ end }}"


def monitoring(namespace: str, app: str, lock: str) -> list[Object]:
    endpoints = [{"port": PORT_NAME, "interval": "15s"}]
    scrape = {"selector": selector(app), "podMetricsEndpoints": endpoints}
    groups = [{"name": app, "rules": _rules(app, lock)}]
    return [
        manifest(app, API_VERSION, "PodMonitor", namespace, spec=scrape),
        manifest(app, API_VERSION, "PrometheusRule", namespace, spec={"groups": groups}),
    ]


def _rules(app: str, lock: str) -> list[Object]:
    """No rule names a namespace, so that they hold wherever kustomize moves the pods."""

    def gauge(name: str) -> str:
        return f'{name}{{name="{lock}"}}'

    def alert(name: str, expr: str, lasting: str, severity: str, summary: str) -> Object:
        return {
            "alert": name,
            "expr": expr,
            "for": lasting,
            "labels": {"severity": severity},
            "annotations": {
                "summary": f"{app}{NAMESPACE % 'in'} {summary}.",
                "description": f"Run 'tenure doctor{NAMESPACE % '-n'}' to find the cause.",
            },
        }

    def of_controllers(name: str) -> str:
        own = f"tenure_controller_{name} and on (namespace, pod) {status}"
        return f"max by (namespace, controller) ({own})"

    status, waiting = gauge("leader_election_master_status"), gauge("tenure_layout_waiting")
    controller = "has a controller, {{ $labels.controller }},"
    nobody = f"max {EACH} ({status}) == 0 or absent({status})"
    # The gauge rises when a term starts, so its changes less its falls count the terms.
    terms = f"sum {EACH} (changes({status}[30m]) - resets({status}[30m]))"
    # The least, because a replica that is cut off sees every bucket as unowned.
    unowned = f"min {EACH} ({gauge('tenure_buckets_unowned')} unless {waiting} == 1)"
    return [
        alert("TenureNoLeader", nobody, "2m", "critical", "has no leader"),
        # Replicas are scraped at different moments, so any takeover can briefly show two.
        alert(
            "TenureTwoLeaders",
            f"sum {EACH} ({status}) > 1",
            "1m",
            "critical",
            "has several leaders",
        ),
        alert("TenureLeaderFlapping", f"{terms} > 5", "1m", "warning", "keeps changing leader"),
        alert(
            "TenureNoReplicaAble",
            f"max {EACH} ({gauge('tenure_replica_able')}) == 0",
            "2m",
            "critical",
            "has no replica whose caches work",
        ),
        alert(
            "TenureControllerUnable",
            f"{of_controllers('able')} == 0",
            "5m",
            "warning",
            f"{controller} whose caches work on no replica",
        ),
        alert(
            "TenureControllerStuck",
            f"{of_controllers('stuck')} == 1",
            "5m",
            "warning",
            f"{controller} whose workers are all stuck",
        ),
        alert(
            "TenureBucketUnowned",
            f"{unowned} > 0",
            "5m",
            "critical",
            "has objects that no replica reconciles",
        ),
        alert(
            "TenureLayoutWaiting",
            f"max {EACH} ({waiting}) == 1",
            "10m",
            "warning",
            "has replicas that disagree on --shards, so some stand by",
        ),
    ]
