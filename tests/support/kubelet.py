"""Plays the kubelet for one namespace: a pod's command runs here, and other pods become ready."""

import contextlib
import os
import threading

from support import processes
from support.fleet import TENURE
from tenure import TenureError
from tenure.kube.client import MERGE_PATCH
from tenure.kube.resources import PODS


class Kubelet:
    """`holds(pod)` keeps a pod from starting. `kubeconfig` stands in for a pod's credentials."""

    def __init__(self, api, namespace, kubeconfig, folder):
        self.holds = lambda pod: False
        # The name of each pod, once for each time that its command was started.
        self.runs = []
        self._api, self._namespace, self._kubeconfig, self._folder = (
            api,
            namespace,
            kubeconfig,
            folder,
        )
        self._started, self._processes = set(), {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def close(self):
        self._stop.set()
        self._thread.join()
        for process in self._processes.values():
            process.kill()
            process.wait()
        for name in dict.fromkeys(self.runs):
            print(name, self.log(name), sep="\n")

    def _run(self):
        while not self._stop.wait(0.05):
            # A pod may go between the list and the patch.
            with contextlib.suppress(TenureError):
                self._sync(self._api.request("GET", PODS.path(self._namespace))["items"])

    def _sync(self, pods):
        for uid in self._processes.keys() - {pod["metadata"]["uid"] for pod in pods}:
            (process := self._processes.pop(uid)).kill()
            process.wait()
        for pod in pods:
            uid = pod["metadata"]["uid"]
            if uid not in self._started and not self.holds(pod):
                self._report(pod, "Running")
                self._started.add(uid)
                self._start(pod)
            elif uid in self._processes and (code := self._processes[uid].poll()) is not None:
                if code and pod["spec"]["restartPolicy"] == "OnFailure":
                    self._start(pod)
                else:
                    self._report(pod, "Failed" if code else "Succeeded")
                    del self._processes[uid]

    def _start(self, pod):
        (container,), name = pod["spec"]["containers"], pod["metadata"]["name"]
        if command := container.get("command"):
            argv = [*TENURE, *command[1:]] if command[0] == "tenure" else command
            env = {each["name"]: each.get("value", "") for each in container.get("env", [])}
            env |= {"KUBECONFIG": str(self._kubeconfig)}
            with (self._folder / f"{name}.log").open("a") as log:
                process = processes.start(argv, log, log, env=os.environ | env, cwd=self._folder)
            self._processes[pod["metadata"]["uid"]] = process
            self.runs.append(name)

    def _report(self, pod, phase):
        ready = {"type": "Ready", "status": str(phase == "Running")}
        body = {"status": {"phase": phase, "conditions": [ready]}}
        path = PODS.path(self._namespace, pod["metadata"]["name"], "status")
        self._api.request("PATCH", path, body=body, content_type=MERGE_PATCH)
