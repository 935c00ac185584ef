"""The alerts of `tenure manifests --alerts`, under promtool."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from support.installing import ACCOUNT, of_kind, printed


def unpack_promtool():
    """conda-forge's Prometheus lacks promtool, so take Debian's. Nothing is installed."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenure"
    program = cache / "promtool"
    if not program.exists():
        assert shutil.which("apt-get"), "these tests need promtool on the PATH"
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            Path(folder, "lists", "partial").mkdir(parents=True)
            apt = [
                "apt-get",
                "-o",
                f"Dir::State::lists={folder}/lists",
                "-o",
                f"Dir::Cache={folder}",
            ]
            subprocess.run([*apt, "update"], check=True)
            # Later releases give it a package of its own.
            if subprocess.run([*apt, "download", "promtool"], cwd=folder).returncode:
                subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "-x", *Path(folder).glob("*.deb"), folder], check=True)
            Path(folder, "usr", "bin", "promtool").replace(program)
    return program


@pytest.fixture(scope="module")
def promtool(tmp_path_factory):
    folder, program = (
        tmp_path_factory.mktemp("alerts"),
        shutil.which("promtool") or unpack_promtool(),
    )
    (rules,) = of_kind(printed("--alerts", "-n", "ours"), "PrometheusRule")
    (folder / "rules.yml").write_text(yaml.safe_dump(rules["spec"]))

    def run(*args, **files):
        for name, content in files.items():
            (folder / name).write_text(yaml.safe_dump(content))
        result = subprocess.run([program, *args], cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_promtool_accepts_the_rules(promtool):
    assert "6 rules found" in promtool("check", "rules", "--lint-fatal", "rules.yml")


# Each replica's gauge, minute by minute, and what fires in the tenth minute.
STORIES = {
    "steady": (["1x10", "0x10"], None),
    "a short gap": (["1x8 0 0", "0x10"], None),
    "scrapes straddle a takeover": (["1x10", "0x9 1"], None),
    "a rollout": (["1 1 0x8", "0 0 1 1 0x6", "0x3 1 1 0x4", "0x5 1x4"], None),
    "only standbys": (["1x5 0x4", "0x10"], "TenureNoLeader"),
    "every replica gone": (["1x5 stale", "0x5 stale"], "TenureNoLeader"),
    "two leaders": (["1x10", "0x5 1x4"], "TenureTwoLeaders"),
    "flapping": (["1 0 " * 5 + "1", "0 1 " * 5 + "0"], "TenureLeaderFlapping"),
}


@pytest.mark.parametrize(("replicas", "alert"), STORIES.values(), ids=STORIES)
def test_an_alert_fires_for_its_fault_alone(promtool, replicas, alert):
    def series(namespace, name, pod, values):
        labels = f'namespace="{namespace}",name="{name}",pod="{pod}"'
        return {"series": f"leader_election_master_status{{{labels}}}", "values": values}

    inputs = [series("ours", ACCOUNT, pod, values) for pod, values in enumerate(replicas)]
    inputs += [series("theirs", ACCOUNT, "x", "1x10"), series("ours", "other", "x", "1x10")]
    assert_fires(promtool, inputs, alert)


@pytest.mark.parametrize(
    ("gauge", "replicas", "alert"),
    [
        ("replica_able", ["0x10", "1x10"], None),
        ("replica_able", ["0x10", "1x5 0x4"], "TenureNoReplicaAble"),
        ("controller_able", ["0x10", "1x10"], None),
        ("controller_able", ["0x10", "0x10"], "TenureControllerUnable"),
        ("controller_stuck", ["0x10", "0x8 1 1"], None),
        ("controller_stuck", ["0x10", "1x10"], "TenureControllerStuck"),
    ],
)
def test_work_that_no_replica_does_fires_an_alert(promtool, gauge, replicas, alert):
    lock = f'namespace="ours",name="{ACCOUNT}"'
    labels = lock if gauge == "replica_able" else 'namespace="ours",controller="c"'
    inputs = [{"series": f"leader_election_master_status{{{lock}}}", "values": "1x10"}]
    for pod, values in enumerate(replicas):
        inputs.append({"series": f'tenure_{gauge}{{{labels},pod="{pod}"}}', "values": values})
    assert_fires(promtool, inputs, alert)


def assert_fires(promtool, inputs, alert):
    firing = {
        "expr": 'count by (alertname, namespace) (ALERTS{alertstate="firing"})',
        "eval_time": "10m",
        "exp_samples": [{"labels": f'{{alertname="{alert}",namespace="ours"}}', "value": 1}]
        if alert
        else [],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    story = {"rule_files": ["rules.yml"], "tests": [test]}
    assert "SUCCESS" in promtool("test", "rules", "story", story=story)
