import json
from types import SimpleNamespace

import pytest
import yaml

from tenure.cli import main


@pytest.fixture
def tenure(tmp_path, capsys, monkeypatch):
    """Runs a command on files: texts or lists of objects, each under its own or a given path."""

    def run(command, *files, output="json"):
        named = {}
        for index, each in enumerate(files):
            named |= each if isinstance(each, dict) else {f"file-{index}": each}
        for name, content in named.items():
            listing = {"apiVersion": "v1", "kind": "List", "items": content}
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(
                content if isinstance(content, str) else yaml.dump(listing)
            )
        monkeypatch.chdir(tmp_path)
        paths = dict.fromkeys(name.partition("/")[0] for name in named)
        status = main([*command.split(), "-o", output, "--from", *paths])
        out, err = capsys.readouterr()
        found = json.loads(out) if output == "json" and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=found)

    return run
