"""Sharding beside the first release. It needs no nodes, but it needs the git history."""

import subprocess

from support.building import FIRST_RELEASE, ROOT
from support.crew import Crew, roll_through_layouts
from support.fleet import Fleet

from tenure.sandbox import Sandbox


def test_rollouts_between_the_first_release_and_shards(tmp_path):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST_RELEASE, "src"])
    subprocess.run(["tar", "-xC", tmp_path], input=archive, check=True)
    with Sandbox() as sandbox:
        crew = Crew(fleet := Fleet(sandbox, "default", tmp_path))
        try:
            roll_through_layouts(crew, source=tmp_path / "src")
        finally:
            fleet.close()
    crew.check()
