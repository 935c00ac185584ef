import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import xdist

LISTED = Path(__file__).with_name("full.txt").read_text().splitlines()
FULL = tuple(line for line in LISTED if line and not line.startswith("#"))


def pytest_addoption(parser):
    parser.addoption(
        "--sandbox",
        type=Path,
        metavar="DIR",
        help="reuse the sandbox that `tenure sandbox up --dir DIR` started; write --sandbox=DIR",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs no cluster, but `make quick` leaves it out")
    config.addinivalue_line("markers", "full: slow by nature, so only `make test-full` runs it")
    # `nohup` ignores SIGHUP, and the programs under test would inherit that. They do not inherit a
    # handler, so this one keeps the run alive and gives them the default.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    # Linux shares the CPU out by session, and every sandbox program has one. In a common session,
    # one test's burst of starts could starve another test's leader for longer than its lease.
    if hasattr(config, "workerinput"):
        os.setsid()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(FULL):
            item.add_marker(pytest.mark.full)
    if hasattr(config, "workerinput"):
        interleave(items)


def interleave(items):
    """Spread the files that only compute among those of the cluster, which mostly wait.

    Otherwise the cores would idle through the leases, and then be too few for the rest.
    """
    files = list(dict.fromkeys(item.path for item in items))
    cluster = [path for path in files if path.is_relative_to(Path(__file__).with_name("cluster"))]
    others = [path for path in files if path not in cluster]
    # The cluster's files are the longer ones, so they all start before the run's last fifth.
    places = {path: 0.8 * index / len(cluster) for index, path in enumerate(cluster)}
    places |= {path: index / len(others) for index, path in enumerate(others)}
    items.sort(key=lambda item: (places[item.path], item.path))


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session, exitstatus):
    # A terminal's Ctrl-C does not reach those sessions.
    if exitstatus == pytest.ExitCode.INTERRUPTED and xdist.is_xdist_controller(session):
        for worker in psutil.Process().children():
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGINT)


@pytest.fixture(autouse=True, scope="session")
def _no_ambient_cluster():
    """Keep every test, and every process that it starts, away from this machine's cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull)
        for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER"):
            patch.delenv(name, raising=False)
        yield
