"""The supervisor reaps every child, while asyncio waits for some of them."""

import subprocess
import sys

# In a process of its own, since a supervisor adopts and reaps whatever its process starts.
PROGRAM = """
import asyncio, json, os, psutil
from types import SimpleNamespace
from tenure.kube.config import exec_plugin
from tenure.supervise.command import Command

del os.posix_spawn  # on conda-forge's Python, it cannot start a session
answer = json.dumps({"apiVersion": "v1", "status": {"token": "t"}})
leave_an_orphan = ["-c", '(true &); echo "$0"', answer]
plugin = SimpleNamespace(command="sh", args=leave_an_orphan, env=[], api_version="v1")

async def main():
    command = Command(["true"], {}, print)
    await command.ready()
    (watchdog,) = psutil.Process().children()
    assert os.getsid(watchdog.pid) == watchdog.pid
    print("".join([(await exec_plugin.run(plugin)).token for _ in range(15)]))
    while len(psutil.Process().children()) > 1:
        await asyncio.sleep(0.01)
    command.close()

asyncio.run(main())
"""


def test_a_credential_plugin_keeps_its_exit_status_and_leaves_no_zombie():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("t" * 15 + "\n", "")
