"""Reading Prometheus text: replicas' own gauges, and kube-state-metrics' view of Leases."""

import re
from collections.abc import Mapping

from prometheus_client.parser import text_string_to_metric_families

from tenure.inspection.evidence import Evidence, Gauge, Lock, OldApi, Source
from tenure.inspection.sources import old_apis
from tenure.inspection.sources.scanning import spans_with
from tenure.inspection.sources.shapes import API_SERVER
from tenure.inspection.times import EARLIEST, LATEST

STATUS = "leader_election_master_status"
NGINX_STATUS = "nginx_ingress_controller_leader_election_status"
OWNER, RENEW_TIME = "kube_lease_owner", "kube_lease_renew_time"
# A sample as it is exposed, or as a row of a table that was copied from a browser or a ticket.
SAMPLE = re.compile(
    rf"[ \t>|`]*(?P<series>(?:{STATUS}|{NGINX_STATUS}|{OWNER}|{RENEW_TIME}|{old_apis.METRIC})"
    r'\{(?:"(?:[^"\\\n]|\\.)*+"|[^"}\n])*+\}?)'
    r"[ \t|`]*(?:=> )?(?:\r?\n[ \t>]*(?=\d+\s*$))?(?P<value>[^\s|`]*)",
    re.MULTILINE,
)
NEEDLES = ("leader_election_", "kube_lease_", old_apis.METRIC)
SERIES_LIMIT = 100_000

# Prometheus renames a target's label to exported_* when the scrape sets the same label.
NAMESPACE = ("exported_namespace", "namespace", "kubernetes_namespace")
POD = ("exported_pod", "pod", "kubernetes_pod_name", "pod_name")


class MetricsReader:
    """Turns samples into gauges and locks.

    `namespace` and `pod` name the scraped replica, unless a sample's own labels do.
    """

    def __init__(
        self,
        evidence: Evidence,
        source: Source,
        namespace: str | None = None,
        pod: str | None = None,
    ) -> None:
        self._evidence, self._source = evidence, source
        self._namespace, self._pod = namespace, pod
        # Each key begins with the `cluster` label.
        self._gauges: dict[tuple[str | bool | None, ...], Gauge] = {}
        self._locks: dict[tuple[str | None, str | None, str], Lock] = {}
        self._nodes: set[tuple[str | None, str | None, str]] = set()
        self._old_apis: list[OldApi] = []
        self._heartbeat = 0.0
        self._malformed = self._dropped = 0

    def feed(self, text: str) -> None:
        """Read any number of whole lines."""
        for start, end in sorted(spans_with(text, NEEDLES).items()):
            if not (row := SAMPLE.match(text, start, end + 20)):
                continue
            try:
                (family,) = text_string_to_metric_families(f"{row['series']} {row['value']}")
                (sample,) = family.samples
                value = float(sample.value)
            except (ValueError, IndexError, OverflowError):
                self._malformed += 1
            else:
                self.add(sample.name, sample.labels, value)

    def add(self, metric: str, labels: Mapping[str, str], value: float) -> None:
        """Take one sample, which replaces any earlier sample of the same series."""
        if len(self._gauges) + len(self._locks) + len(self._nodes) >= SERIES_LIMIT:
            self._dropped += 1
        elif metric == old_apis.METRIC:
            self._old_apis += old_apis.requested(labels, self._source) if value else ()
        elif metric in (OWNER, RENEW_TIME) and labels.get("lease"):
            self._add_lease(metric, labels, value)
        elif metric in (STATUS, NGINX_STATUS) and labels.get("name") and value >= 0:
            self._add_gauge(labels, value)
        else:
            self._malformed += 1

    def close(self) -> bool:
        """Add the gauges and locks to the evidence, and return whether there were any."""
        locks = {key: lock for key, lock in self._locks.items() if key not in self._nodes}
        facts: list[tuple[object, Gauge | Lock]] = [(k[0], g) for k, g in self._gauges.items()]
        facts += [(key[0], lock) for key, lock in locks.items()]
        if len({cluster for cluster, _ in facts if cluster}) > 1:
            # Each cluster has its own leader, so the names are kept apart to avoid a false split.
            for cluster, fact in facts:
                fact.name += f"@{cluster}" if cluster else ""
        self._source.dated(self._heartbeat or None)
        for lock in locks.values():
            self._source.dated(lock.renew_time, (lock.namespace, lock.name))
        if self._pod:
            again = {(g.name, g.namespace, g.pod) for g in self._gauges.values() if g.pod}
            earlier = self._evidence.gauges
            earlier[:] = [g for g in earlier if (g.name, g.namespace, g.pod) not in again]
        self._evidence.gauges += self._gauges.values()
        self._evidence.locks += locks.values()
        if self._malformed:
            self._gap(f"{self._malformed:,} of its samples cannot be read; save the metrics again")
        if self._dropped:
            self._gap(f"only its first {SERIES_LIMIT:,} series were read; split it by namespace")
        self._evidence.old_apis += self._old_apis
        return bool(facts or (self._old_apis and self._evidence.scope.upgrade))

    def _gap(self, message: str) -> None:
        self._evidence.gap(f"{self._source.name}: {message}")

    def _add_gauge(self, labels: Mapping[str, str], value: float) -> None:
        namespace = _first(labels, "controller_namespace", *NAMESPACE)
        pod = _first(labels, "controller_pod", *POD)
        instance = _first(labels, "exported_instance", "instance")
        if not pod and not instance:
            namespace, pod = namespace or self._namespace, self._pod
        gauge = Gauge(self._source, labels["name"], value > 0, namespace, pod, instance)
        # Joined pages repeat one series, and a standby's sample must not replace the leader's.
        replica = pod or instance or gauge.leading
        self._gauges[labels.get("cluster"), gauge.name, namespace, replica] = gauge

    def _add_lease(self, metric: str, labels: Mapping[str, str], value: float) -> None:
        namespace, name = _first(labels, *NAMESPACE), labels["lease"]
        key = (labels.get("cluster"), namespace, name)
        renewed = metric == RENEW_TIME and EARLIEST.timestamp() < value < LATEST.timestamp()
        if namespace == "kube-node-lease" or API_SERVER.fullmatch(name):
            # A heartbeat is no election, but its renewal dates the capture.
            self._heartbeat = max(self._heartbeat, value if renewed else 0)
        elif labels.get("owner_kind") == "Node":
            self._nodes.add(key)
        else:
            lock = self._locks.setdefault(key, Lock(self._source, namespace, name, "leases", None))
            lock.holder = labels.get("lease_holder", lock.holder)
            lock.renew_time = value if renewed else lock.renew_time


def _first(labels: Mapping[str, str], *names: str) -> str | None:
    return next(filter(None, map(labels.get, names)), None)
