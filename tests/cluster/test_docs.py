"""The docs' complete examples run as they are printed."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import processes
from support.installing import install

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "library.md").read_text()
MANIFEST = re.compile(r"(?:```yaml|<<EOF)\n(apiVersion:.*?)^(?:```|EOF)", re.DOTALL | re.MULTILINE)
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_a_library_example_runs(tenure_sandbox, example):
    env = os.environ | {"KUBECONFIG": str(tenure_sandbox.kubeconfig)}
    result = processes.run([sys.executable, "-c", example], env=env)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout


def test_the_manifests_pass_a_server_dry_run(tenure_sandbox, namespace, tmp_path):
    install(tenure_sandbox, tmp_path, "--controllers=catalog,deployer", "-n", "catalog-system")
    manifests = [text for page in DOCS.glob("*.md") for text in MANIFEST.findall(page.read_text())]
    assert manifests
    for text in manifests:
        apply = ["apply", "--dry-run=server", "--validate=strict", "-n", namespace, "-f-"]
        accepted = tenure_sandbox.kubectl(*apply, input=text)
        assert accepted.count("(server dry run)") == text.count("apiVersion:")
