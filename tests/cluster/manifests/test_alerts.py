"""The alerts of `tenure manifests --alerts`, evaluated by a real Prometheus.

Each story has its own namespace and lock, and gives each replica's gauge as a digit a minute. The
samples carry past timestamps, so that one scrape tells every story's ten minutes.
"""

import json
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from support.prometheus import prometheus
from support.waiting import until

from tenure.manifests.alerts import monitoring

pytestmark = pytest.mark.full

LEADS = "leader_election_master_status"
ABLE, CONTROLLER_ABLE = "tenure_replica_able", "tenure_controller_able"
STUCK = "tenure_controller_stuck"
UNOWNED, WAITING = "tenure_buckets_unowned", "tenure_layout_waiting"
ALWAYS, NEVER = "1" * 11, "0" * 11

# The gauge, its values on each replica, and the alert that fires in the tenth minute.
STORIES = {
    "steady": (LEADS, [ALWAYS, NEVER], None),
    "a-short-gap": (LEADS, ["11111111100", NEVER], None),
    "scrapes-straddle-a-takeover": (LEADS, [ALWAYS, "00000000001"], None),
    "a-rollout": (LEADS, ["11000000000", "00110000000", "00001100000", "00000011111"], None),
    "only-standbys": (LEADS, ["11111100000", NEVER], "TenureNoLeader"),
    "every-replica-gone": (LEADS, ["111111", "000000"], "TenureNoLeader"),
    "two-leaders": (LEADS, [ALWAYS, "00000011111"], "TenureTwoLeaders"),
    "flapping": (LEADS, ["10101010101", "01010101010"], "TenureLeaderFlapping"),
    "one-replica-able": (ABLE, [NEVER, ALWAYS], None),
    "no-replica-able": (ABLE, [NEVER, "11111100000"], "TenureNoReplicaAble"),
    "controller-able-on-one": (CONTROLLER_ABLE, [NEVER, ALWAYS], None),
    "controller-able-on-none": (CONTROLLER_ABLE, [NEVER, NEVER], "TenureControllerUnable"),
    "briefly-stuck": (STUCK, [NEVER, "00000000011"], None),
    "stuck": (STUCK, [NEVER, ALWAYS], "TenureControllerStuck"),
    "one-replica-sees-no-owner": (UNOWNED, [NEVER, ALWAYS], None),
    "a-bucket-unowned": (UNOWNED, [ALWAYS, ALWAYS], "TenureBucketUnowned"),
    "a-layout-waits": (WAITING, [NEVER, ALWAYS], "TenureLayoutWaiting"),
    "a-rollout-of-shards": (WAITING, [NEVER, "00000000111"], None),
}


def samples(namespace, gauge, replicas, start):
    lock = f'namespace="{namespace}",name="{namespace}"'
    labels = (
        lock
        if gauge in (LEADS, ABLE, UNOWNED, WAITING)
        else f'namespace="{namespace}",controller="c"'
    )
    series = {f'{gauge}{{{labels},pod="{pod}"}}': values for pod, values in enumerate(replicas)}
    series[f'{LEADS}{{namespace="{namespace}",name="another-lock"}}'] = ALWAYS
    if gauge != LEADS:
        series |= {f'{LEADS}{{{lock},pod="0"}}': ALWAYS, f'{LEADS}{{{lock},pod="1"}}': NEVER}
    # Another operator's controller in the same namespace.
    series[f'{STUCK}{{namespace="{namespace}",controller="c",pod="other"}}'] = ALWAYS
    for name, values in series.items():
        for minute, value in enumerate(values):
            yield f"{name} {value} {(start + 60 * minute) * 1000}\n"


@pytest.fixture(scope="module")
def firing(tmp_path_factory):
    """Yield a function from a story's name to the alerts that fire at its end."""
    folder = tmp_path_factory.mktemp("alerts")
    end = int(time.time()) - 60
    groups = []
    with (folder / "metrics").open("w") as metrics:
        for name, (gauge, replicas, _) in STORIES.items():
            metrics.writelines(samples(name, gauge, replicas, end - 600))
            # The rules were printed for another namespace, as before kustomize moves them.
            _, rules = monitoring("elsewhere", "app", name)
            groups += [group | {"name": name} for group in rules["spec"]["groups"]]

    def ask(path, **query):
        with urlopen(f"{url}/api/v1/{path}?{urlencode(query)}") as answer:
            return json.load(answer)["data"]

    def fires(rule):
        # An alert fires once a series has been in its result for the whole of its `for`.
        lasting = rule["duration"]
        found = ask("query_range", query=rule["query"], start=end - lasting, end=end, step=60)
        lasted = (each for each in found["result"] if len(each["values"]) == lasting / 60 + 1)
        return [each["metric"].get("namespace") for each in lasted]

    def alerts(story):
        (group,) = [group for group in ask("rules")["groups"] if group["name"] == story]
        assert len(group["rules"]) == 8
        return [(rule["name"], place) for rule in group["rules"] for place in fires(rule)]

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        # A series ends with its last sample, as the series of a replica that is gone does.
        flags = ["--query.lookback-delta=30s"]
        with prometheus(folder, {files.server_port: {}}, groups, flags) as url:
            until(lambda: ask("query", query=LEADS, time=end)["result"])
            yield alerts
        files.shutdown()


@pytest.mark.parametrize("story", STORIES)
def test_an_alert_fires_for_its_fault_alone(firing, story):
    alert = STORIES[story][2]
    place = None if story == "every-replica-gone" else story
    assert firing(story) == ([(alert, place)] if alert else [])
