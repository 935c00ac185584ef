"""A real Prometheus on loopback."""

import contextlib
import subprocess

import yaml

from support.ports import free_port
from support.waiting import until
from tenure.sandbox.binaries import install


def install_prometheus():
    """Call it from a fixture: a first download could outlast a test's time limit."""
    return install("prometheus") / "prometheus"


@contextlib.contextmanager
def prometheus(folder, targets, rule_groups=(), flags=()):
    """Scrape `targets`, {port: labels}, and yield the server's URL."""
    configs = [{"targets": [f"127.0.0.1:{p}"], "labels": labels} for p, labels in targets.items()]
    job = {"job_name": "replicas", "scrape_interval": "1s", "static_configs": configs}
    config, log = folder / "prometheus.yml", folder / "prometheus.log"
    (folder / "rules.yml").write_text(yaml.safe_dump({"groups": list(rule_groups)}))
    config.write_text(yaml.safe_dump({"scrape_configs": [job], "rule_files": ["rules.yml"]}))
    address = f"127.0.0.1:{free_port()}"
    argv = [
        install_prometheus(),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
        *flags,
    ]
    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output) as server:
        try:
            until(lambda: "Server is ready" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield f"http://{address}"
        finally:
            server.kill()
