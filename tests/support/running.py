"""Using a sandbox that `tenure sandbox up` has left running, for `pytest --sandbox DIR`."""

import pytest

from tenure.sandbox import state
from tenure.sandbox.processes import Processes


class RunningSandbox:
    """The part of `Sandbox` that needs no ownership of the processes or of the authority's key."""

    def __init__(self, directory):
        self.directory = directory.resolve()
        found = state.load(self.directory)
        if not found or not found.ready or found.stopped():
            advice = f"start one with: tenure sandbox up --dir {directory}"
            pytest.exit(f"no sandbox is running in {directory}; {advice}", 4)
        self.servers = found.servers
        self.has_controllers = "controller-manager" in found.processes
        self.kubeconfig = self.directory / "kubeconfig"
        self.ca_file = self.directory / "pki" / "ca.crt"
        self._processes = Processes(self.directory, found)

    def kubectl(self, *args, input=None):
        return self._processes.run([self.directory / "bin" / "kubectl", *args], input)

    def __getattr__(self, name):
        raise AttributeError(f"a reused sandbox has no {name}; run this test without --sandbox")
