"""controller-runtime's and client-go's metrics, under their own names and labels, and Tenure's."""

from collections.abc import Callable
from functools import cache
from math import inf

from prometheus_client import Counter, Gauge, Histogram

from tenure.runtime.controller.scheduler import Outcome, Scheduler

RECONCILE_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
QUEUE_BUCKETS = tuple(10.0**power for power in range(-8, 4))
RESULTS = ("success", "error", "requeue", "requeue_after")

_C, _Q = ["controller"], ["name", "controller"]
RECONCILES = Counter("controller_runtime_reconcile", "Reconciles, by result.", [*_C, "result"])
ERRORS = Counter("controller_runtime_reconcile_errors", "Reconciles that raised.", _C)
TIME = Histogram(
    "controller_runtime_reconcile_time_seconds",
    "Time per reconcile.",
    _C,
    buckets=RECONCILE_BUCKETS,
)
WORKERS = Gauge("controller_runtime_max_concurrent_reconciles", "Workers.", _C)
ACTIVE = Gauge("controller_runtime_active_workers", "Workers at work.", _C)
DEPTH = Gauge("workqueue_depth", "Keys that wait for a worker.", _Q)
ADDS = Counter("workqueue_adds", "Keys added.", _Q)
RETRIES = Counter("workqueue_retries", "Keys put back for later.", _Q)
WAIT = Histogram(
    "workqueue_queue_duration_seconds", "Time in the queue.", _Q, buckets=QUEUE_BUCKETS
)
WORK = Histogram("workqueue_work_duration_seconds", "Time on a key.", _Q, buckets=QUEUE_BUCKETS)
UNFINISHED = Gauge("workqueue_unfinished_work_seconds", "Age of all running work, summed.", _Q)
LONGEST = Gauge("workqueue_longest_running_processor_seconds", "Age of the oldest work.", _Q)
REQUESTS = Counter("rest_client_requests", "API requests.", ["code", "method", "host"])

REPLICA_ABLE = Gauge("tenure_replica_able", "1 if the replica could run some controller.", ["name"])
CONTROLLER_ABLE = Gauge("tenure_controller_able", "1 if the caches that it needs are usable.", _C)
CONTROLLER_STUCK = Gauge("tenure_controller_stuck", "1 if all its workers are overdue.", _C)
CACHE_FAILED = Gauge("tenure_cache_failed", "1 if its cache has failed or is stale.", ["resource"])


@cache
def requests(code: int, method: str, server: str) -> Counter:
    return REQUESTS.labels(code, method, server.partition("://")[2].partition("/")[0])


class ControllerMetrics:
    """One controller's series. Each is exported, at zero, as soon as this object exists."""

    def __init__(
        self, name: str, workers: int, ages: Callable[[], list[float]], scheduler: Scheduler
    ) -> None:
        WORKERS.labels(name).set(workers)
        ACTIVE.labels(name).set_function(lambda: len(ages()))
        DEPTH.labels(name, name).set_function(lambda: scheduler.depth)
        UNFINISHED.labels(name, name).set_function(lambda: sum(ages()))
        LONGEST.labels(name, name).set_function(lambda: max(ages(), default=0))
        self.able, self.stuck = CONTROLLER_ABLE.labels(name), CONTROLLER_STUCK.labels(name)
        self.wait, self.work = WAIT.labels(name, name), WORK.labels(name, name)
        self._results = {result: RECONCILES.labels(name, result) for result in RESULTS}
        self._errors, self._time = ERRORS.labels(name), TIME.labels(name)
        self._adds, self._retries = ADDS.labels(name, name), RETRIES.labels(name, name)
        self._scheduler, self._counted_adds = scheduler, 0

    def count(self, outcome: Outcome, seconds: float) -> None:
        requeue = (
            "success" if outcome.after == inf else "requeue_after" if outcome.after else "requeue"
        )
        self._results["error" if outcome.failed else requeue].inc()
        self._time.observe(seconds)
        self._adds.inc(self._scheduler.adds - self._counted_adds)
        self._counted_adds = self._scheduler.adds
        if outcome.failed:
            self._errors.inc()
        if outcome.after < inf or (outcome.failed and not outcome.permanent):
            self._retries.inc()
