"""The docs' complete examples run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_a_library_example_runs(tenure_sandbox, example):
    env = os.environ | {"KUBECONFIG": str(tenure_sandbox.kubeconfig)}
    result = subprocess.run([sys.executable, "-c", example], env=env, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout
