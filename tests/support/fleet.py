"""Replicas of `tenure run` on one lock, and the journal of when each of them worked."""

import contextlib
import copy
import http.client
import itertools
import json
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from support import api, processes
from support.ports import free_port
from support.waiting import until

TENURE = [sys.executable, "-m", "tenure"]
WORKER = str(Path(__file__).with_name("worker.py"))


def timings(lease, renew, retry):
    return [f"--lease-duration={lease}s", f"--renew-deadline={renew}s", f"--retry-period={retry}s"]


# For tests that wait for a lease to run out.
SHORT = timings(5, 3.5, 0.5)
# Outlasts any test: a takeover under these cannot have come from expiry, nor a loss from load.
LONG = timings(600, 400, 0.5)


@dataclass
class Stint:
    """What the journal shows of one term."""

    holder: str
    token: int
    first: float
    last: float
    pids: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.holder.rpartition("_")[0]


class Replica:
    def __init__(self, argv, log, port=None, env=None):
        self._log, self.port = log, port
        with log.open("w") as output:
            self.process = processes.start(argv, output, output, env=env)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def watchdog(self):
        return psutil.Process(self.process.pid).children()[0]

    def logs(self, text):
        return until(lambda: text in self.log)

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        return self.process.wait(60)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def vanish(self):
        """Die with every process at once, as on a lost node."""
        if self.alive:
            parent = psutil.Process(self.process.pid)
            family = [parent, *parent.children(recursive=True)]
            for number, process in itertools.product((signal.SIGSTOP, signal.SIGKILL), family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            self.wait()

    def get(self, path, method="GET"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 30)) as server:
            try:
                server.request(method, path)
            except ConnectionError:
                return None, ""
            response = server.getresponse()
            return response.status, response.read().decode()

    def leader(self):
        return json.loads(self.get("/leader")[1] or "{}")


class Fleet:
    def __init__(self, sandbox, namespace, folder):
        self.sandbox, self.namespace, self.folder = sandbox, namespace, folder
        self.lock = f"{namespace}/job"
        self.journal = folder / "journal"
        self.journal.touch()
        self.replicas = []
        self._stints, self._parsed = {}, 0

    def launch(self, argv, **options):
        replica = Replica(argv, self.folder / f"replica-{len(self.replicas)}.log", **options)
        self.replicas.append(replica)
        return replica

    def start(self, name, *flags, habits=(), command=None, kubeconfig=None, listen=False, under=()):
        """Start a replica, and wait until it campaigns. Later flags override `LONG`."""
        port = free_port() if listen else None
        if command is None:
            command = [sys.executable, "-IS", WORKER, str(self.journal), *habits]
        argv = [*under, *TENURE, "run", "--lock", self.lock, "--identity", name, *LONG, *flags]
        argv += ["--kubeconfig", str(kubeconfig or self.sandbox.kubeconfig)]
        argv += ["--listen", f"127.0.0.1:{port}"] if listen else []
        replica = self.launch([*argv, "--", *command], port=port)
        until(lambda: "attempting to acquire" in replica.log or not replica.alive)
        return replica

    def lead(self, name, *flags, **options):
        """Start a replica, and wait until its command works."""
        count = len(self.stints())
        replica = self.start(name, *flags, **options)
        assert self.stint(count + 1).name == name
        return replica

    def stand_by(self, name, *flags, **options):
        replica = self.start(name, *flags, **options)
        replica.logs("is led by")
        return replica

    def stints(self):
        """The terms so far, as they are now. Each line of the journal is parsed only once."""
        with self.journal.open() as journal:
            journal.seek(self._parsed)
            lines = journal.read().split("\n")[:-1]
        found = self._stints
        for line in lines:
            self._parsed += len(line.encode()) + 1
            time, holder, token, pid, what = line.split()
            stint = found.setdefault((holder, token), Stint(holder, int(token), float(time), 0))
            stint.last = max(stint.last, float(time))
            stint.pids[what] = int(pid)
        return sorted(copy.deepcopy(list(found.values())), key=lambda stint: stint.first)

    def stint(self, number):
        """Wait for the `number`th term to be at work."""
        return until(lambda: self.stints()[number - 1 :])[0]

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl("-n", self.namespace, *args, **options)

    def get(self, kind="lease", name="job"):
        path = f"{api.collection(self.namespace, kind)}/{name}"
        return api.request(self.sandbox, "GET", path)

    def renewals(self, count):
        """Wait until the Lease has been seen to change `count` times."""
        seen = set()
        until(lambda: seen.add(self.get()["spec"]["renewTime"]) or len(seen) > count)

    def close(self):
        for replica in self.replicas:
            replica.vanish()
            print(replica.log)

    def assert_one_at_a_time(self):
        for earlier, later in itertools.pairwise(self.stints()):
            assert earlier.last < later.first, f"{earlier} overlaps {later}"
            assert earlier.token < later.token


def dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def tenure(*args, **options):
    """Run a command to its end."""
    return processes.run([*TENURE, *map(str, args)], **options)


def error_line(result):
    """The one line of a refusal."""
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("tenure: ")
    return line
