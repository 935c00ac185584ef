"""`tenure new`, and the project that it writes."""

import os
import subprocess
import sys

import pytest
from support.fleet import error_line, tenure


def run(*argv, cwd):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("My Operator", "cannot name a Deployment"),
        ("operator", "such as my-operator"),
        ("tenure", "such as my-tenure"),
        ("class", "such as my-class"),
        ("mine", "has README.md already"),
        ("mine/README.md/below", "cannot write"),
    ],
)
def test_a_bad_name_or_a_folder_in_use_gets_no_file(tmp_path, name, cause):
    (readme := tmp_path / "mine" / "README.md").parent.mkdir()
    readme.write_text("mine")
    assert cause in error_line(tenure("new", tmp_path / name))
    assert (len(list(tmp_path.rglob("*"))), readme.read_text()) == (2, "mine")


def test_the_operator_prints_its_manifests_with_the_wheel_that_it_was_given(tmp_path):
    tenure("new", project := tmp_path / "my-operator")
    (wheel,) = (project / "vendor").iterdir()
    script = f"import sys; sys.path.insert(0, {str(wheel)!r}); import my_operator as it, tenure; "
    script += "print(tenure.__file__); it.manager.main(['manifests', '--image=a'])"
    printed = run(sys.executable, "-c", script, cwd=project)
    assert printed.startswith(str(wheel)) and "greetings.my-operator.example.com" in printed


@pytest.mark.full
def test_the_project_installs_where_it_is_moved_and_passes_its_tests(tmp_path):
    tenure("new", tmp_path / "my-operator")
    project = (tmp_path / "my-operator").rename(tmp_path / "a clone")
    run(sys.executable, "-m", "venv", ".venv", cwd=project)
    run(".venv/bin/pip", "install", "-q", "-e", ".[test]", cwd=project)
    assert "tenure @ file://" in run(".venv/bin/pip", "freeze", cwd=project)
    assert "2 passed" in run(".venv/bin/pytest", cwd=project)
    run(".venv/bin/tenure", "new", tmp_path / "another", cwd=project)
