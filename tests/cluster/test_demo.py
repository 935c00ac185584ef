import contextlib
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.full

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def processes_using(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("KUBECONFIG", "").startswith(str(folder)):
                found.append(process)
    return found


def test_the_demo_shows_three_leaders_then_binds_through_two_failures_and_leaves_nothing_behind(
    tmp_path,
):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}
    result = subprocess.run([sys.executable, DEMO], env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    terms = re.findall(r"^(\w+) leads with token (\d+)", result.stdout, re.MULTILINE)
    assert sorted(name for name, _ in terms) == ["ada", "bob", "cyd"]
    first, second, third = (int(token) for _, token in terms)
    assert first < second < third
    assert len(re.findall(r"after a gap of \d+ ms", result.stdout)) == 2
    assert re.search(rf"^demo +{terms[-1][0]}_", result.stdout, re.MULTILINE)
    assert "binding orders is ready" in result.stdout
    assert re.search(
        r"^secret/orders +servicebinding\.io/sample-db +4 ", result.stdout, re.MULTILINE
    )
    assert re.search(r"^tenure-controller-manager +eve_", result.stdout, re.MULTILINE)
    done = re.findall(r"^(\w+) [0-9a-f-]{36}$", result.stdout, re.MULTILINE)
    assert done == ["provision", "bind"]
    assert re.search(r"reconciled the new binding [\d.]+ s after the freeze", result.stdout)
    assert not list(tmp_path.iterdir())
    assert not processes_using(tmp_path)
