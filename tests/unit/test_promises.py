"""What a release promises: its names, its flags, and what it has stored.

`promised.txt` lists those that the user docs show. A program that follows the docs must survive a
change to a line, or the changelog must give its upgrade step.
"""

import argparse
import hashlib
import inspect
import json
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import tenure
from tenure import testing
from tenure.admin.storage.checkpoint import Checkpoint, Position
from tenure.cli import COMMANDS, build_parser, main
from tenure.election.campaign.state_directory import BOOT_ID, StateDirectory
from tenure.election.core.record import Handover, TermAnnotation
from tenure.election.core.timings import PRESETS
from tenure.election.lock.formats import KINDS
from tenure.election.lock.locks import LockObject
from tenure.election.settings import Settings
from tenure.runtime.program.command import _manifests_parser, new_parser
from tenure.sandbox import Sandbox

PROMISED = Path(__file__).with_name("promised.txt")
ROOT = Path(__file__).parents[2]
# These are set on each instance, where looking at the class cannot find them.
ATTRIBUTES = [
    "Context.kube",
    "Manager.flags",
    *(f"ApiError.{name}" for name in ("status", "reason", "message")),
    *(
        f"sandbox.Sandbox.{name}"
        for name in ("kubeconfig", "ca_file", "directory", "servers", "nodes")
    ),
]


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from parsers(command)


PARSERS = {parser.prog: parser for parser in parsers(build_parser(list(COMMANDS)))}


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    words = (f"{p.name}=" if p.kind is p.KEYWORD_ONLY else p.name for p in parameters)
    return f"{name}({' '.join(word for word in words if word != 'self')})"


def surface():
    yield from ATTRIBUTES
    own = {"PROGRAM": new_parser(), "PROGRAM manifests": _manifests_parser("")}
    for prog, parser in (PARSERS | own).items():
        flags = (flag for action in parser._actions for flag in action.option_strings)
        yield from (f"{prog} {flag}" for flag in flags if flag not in ("-h", "--help"))
    exported = {name: getattr(tenure, name) for name in tenure.__all__}
    exported |= {f"testing.{name}": getattr(testing, name) for name in testing.__all__}
    for name, thing in (exported | {"sandbox.Sandbox": Sandbox}).items():
        constructed = inspect.isfunction(thing) or thing in (tenure.Manager, Sandbox, testing.Trial)
        yield signature(name, thing) if constructed else name
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
            if not member.startswith("_") and not hasattr(Exception, member):
                full = f"{name}.{member}"
                yield signature(full, value) if inspect.isfunction(value) else full


def shown():
    """The lines of `surface` whose own name or flag is in a piece of code in the user docs."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    texts = (page.read_text() for page in pages if page.name != "architecture.md")
    code = " ".join(span for text in texts for span in re.findall(r"(?s)```.*?```|`[^`]+`", text))
    words = {*re.findall(r"\w+", code), *re.findall(r"(?<![\w-])-[\w-]+", code)}
    return {line for line in surface() if re.split("[. ]", line.partition("(")[0])[-1] in words}


def test_all_that_the_docs_show_is_promised():
    assert sorted(shown() - set(PROMISED.read_text().splitlines())) == []


def test_every_promise_is_kept_and_shown_in_the_docs():
    assert sorted(set(PROMISED.read_text().splitlines()) - shown()) == []


def test_the_documented_attributes_exist():
    things = {
        "ApiError": tenure.ApiError(404),
        "sandbox.Sandbox": Sandbox(),
        "Manager": tenure.Manager("job"),
        "Context": tenure.Context(SimpleNamespace(access=None)),
    }
    for line in ATTRIBUTES:
        owner, _, attribute = line.rpartition(".")
        assert hasattr(things[owner], attribute), line


@pytest.mark.parametrize("prog", PARSERS)
def test_every_command_has_help_with_an_example(prog, capsys):
    with pytest.raises(SystemExit) as ended:
        main([*prog.split()[1:], "--help"])
    assert ended.value.code == 0
    assert prog in capsys.readouterr().out.partition("\nexample")[2]


def test_a_stored_lock_opens_whole():
    notes = {
        "tenure.dev/term": '{"holder":"a_1","state":"held","durationSeconds":15,"serial":42}',
        "tenure.dev/handover": (
            '{"nonce":"n","holder":"a_1","ttlSeconds":5,"to":"b","acceptedBy":"b_2","later":1}'
        ),
    }
    body = {"metadata": {"uid": "u", "resourceVersion": "7", "annotations": notes}}
    snapshot = LockObject(None, KINDS["leases"][0], "ns", "x").decode(body)
    assert snapshot.mark == TermAnnotation("a_1", "held", 15, 42)
    assert snapshot.handover == Handover("n", "a_1", 5, "b", "b_2")


def test_a_stored_checkpoint_opens_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    position = {"storage": "s", "token": "t", "done": False, "counts": {"migrated": 500}}
    stored = {"version": 1, "savedAt": time.time(), "resources": {"secrets": position}}
    path = Checkpoint("run", resume=True)._path
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(stored))
    assert Checkpoint("run", resume=True).position("secrets", "s") == Position(**position)


def test_a_stored_state_directory_proves_its_holder_dead(tmp_path):
    path = tmp_path / "ns" / "x" / f"holder-{hashlib.sha256(b'a_1').hexdigest()[:32]}.json"
    path.parent.mkdir(parents=True)
    path.touch()
    place = {"boot": BOOT_ID.read_text().strip(), "device": path.stat().st_dev}
    path.write_text(
        json.dumps({"version": 1, "holder": "a_1", "inode": path.stat().st_ino} | place)
    )
    witness = StateDirectory(str(tmp_path), Settings("ns", "x", PRESETS["kubernetes"], "b_2"))
    assert witness.proves_dead("a_1")
    witness.close()


@pytest.mark.parametrize("command", ["leaders", "history", "doctor", "migrate storage"])
def test_one_namespace_and_all_of_them_are_refused_alike(command, capsys):
    assert main([*command.split(), "-A", "-n", "x"]) == 2
    assert "not allowed with argument -A" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["orphans", "migrate storage"])
def test_an_unknown_flag_points_to_its_own_commands_help(command, capsys):
    assert main([*command.split(), "--dry-run"]) == 2
    assert f"--dry-run; see 'tenure {command} --help'" in capsys.readouterr().err
