import json
import os
import signal
import subprocess
import sys

import pytest
from support.fleet import tenure
from support.waiting import until

from tenure.sandbox import binaries, state

COMMAND = [sys.executable, "-m", "tenure", "sandbox"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The default folder, moved to a path that needs quoting."""
    binaries.kubernetes()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "it's here"))
    path = tmp_path / "it's here" / "tenure" / "sandbox"
    yield path
    state.remove(path)


def sandbox(*args):
    return tenure("sandbox", *args)


def refusal(*args):
    result = sandbox(*args)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    return result.stderr


def test_up_status_down(folder, tmp_path):
    ups = [subprocess.Popen([*COMMAND, "up"], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    export, again = (up.communicate()[0] for up in ups)
    assert [up.returncode for up in ups] == [0, 0]
    assert export == again
    assert export.count("\n") == 1
    account = subprocess.check_output(
        ["sh", "-c", f"{export}kubectl get serviceaccount default -o name"],
        env={"PATH": os.defpath, "HOME": str(tmp_path)},
        text=True,
    )
    assert account == "serviceaccount/default\n"
    assert os.listdir(folder / "bin") == ["kubectl"]

    status = sandbox("status", "-o", "json")
    assert status.returncode == 0
    assert json.loads(status.stdout)["running"]
    assert "--masters 1" in refusal("up", "--masters", "2")

    processes = state.load(folder).processes
    processes["controller-manager"].kill()
    status = sandbox("status")
    assert status.returncode == 1
    assert "controller-manager  stopped" in status.stdout
    assert "lost controller-manager" in refusal("up")

    assert sandbox("down").returncode == 0
    assert not any(process.running() for process in processes.values())
    assert not list(folder.glob("*"))
    assert sandbox("status").returncode == 1
    assert sandbox("down").returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_start_leaves_nothing(folder, number):
    with subprocess.Popen(
        [*COMMAND, "up"],
        stderr=subprocess.PIPE,
        # A test run in the background ignores SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as up:
        until(lambda: (found := state.load(folder)) and "master-0" in found.processes)
        processes = state.load(folder).processes.values()
        up.send_signal(number)
        assert up.communicate()[1] == b""
    assert up.returncode in (128 + number, -signal.SIGKILL)
    until(lambda: not folder.exists())
    assert not any(process.running() for process in processes)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    assert "no sandbox's" in refusal("up", "--dir", tmp_path)
    assert "Not a directory" in refusal("up", "--dir", tmp_path / "kubeconfig")
    assert sandbox("down", "--dir", tmp_path).returncode == 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_down_spares_a_reused_pid_and_added_files(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        earlier = state.Process(bystander.pid, state.Process.identify(bystander.pid).started - 1)
        state.State(state.FORMAT, "id", "1.34", [], True, True, {"etcd": earlier}).save(tmp_path)
        (tmp_path / "notes").touch()
        assert sandbox("down", "--dir", tmp_path).returncode == 0
        assert bystander.poll() is None
    assert os.listdir(tmp_path) == ["notes"]


@pytest.mark.parametrize(("content", "cause"), [('{"format": 2}', "format 2"), ("{", "damaged")])
def test_an_unreadable_record_is_kept(tmp_path, content, cause):
    (tmp_path / state.STATE_FILE).write_text(content)
    assert cause in refusal("down", "--dir", tmp_path)
    assert (tmp_path / state.STATE_FILE).read_text() == content


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--version=1.2", "1.23.6"),
        ("--version=latest", "like 1.34"),
        ("--masters=0", "from 1 to 9"),
    ],
)
def test_a_bad_flag_is_told_what_would_work(folder, flag, advice):
    assert advice in refusal("up", flag)
    assert not folder.exists()


def test_a_missing_extra_names_the_install_command(folder):
    script = (
        "import sys; sys.modules['rattler'] = None; from tenure.cli import main; "
        "sys.exit(main(['sandbox', 'up']))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "pip install '.[sandbox]'" in result.stderr
