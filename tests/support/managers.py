"""Managers that one module's tests share, since starting one costs more than most tests do."""

import signal

from support.fleet import Replica


class Manager(Replica):
    """A manager whose `log` holds only what it has written since the last test ended."""

    def __init__(self, argv, log, flags):
        super().__init__([*argv, *flags], log)
        self.flags, self._read = flags, 0

    @property
    def log(self):
        return super().log[self._read :]

    def take_log(self):
        text = self.log
        self._read += len(text)
        return text


class Managers:
    """Starts managers, and keeps a test's last one for the next test if it had no flags.

    The kept one is frozen until that test asks for a manager, so a test can still set things up
    that no manager sees. All share a state directory, so a killed one is replaced at once.
    """

    def __init__(self, argv, folder):
        self._argv, self._folder = argv, folder
        self._started, self._kept, self._count = [], None, 0

    def begin_test(self):
        if self._kept:
            self._kept.signal(signal.SIGSTOP)

    def start(self, *flags):
        kept, self._kept = self._kept, None
        if kept and kept.alive and not flags:
            kept.signal(signal.SIGCONT)
            self._started.append(kept)
            return kept
        if kept:
            self._end([kept])
        self._count += 1
        self._started.append(Manager(self._argv, self._folder / f"{self._count}.log", flags))
        return self._started[-1]

    def end_test(self):
        started, self._started = self._started, []
        alive = [each for each in started if each.alive]
        if len(alive) == 1 and not alive[0].flags:
            self._kept = alive[0]
        self._end(started)

    def close(self):
        kept, self._kept = self._kept, None
        self._end([kept] if kept else [])

    def _end(self, managers):
        for manager in managers:
            if manager is not self._kept:
                manager.vanish()
        logs = "\n".join(manager.take_log() for manager in managers)
        print(logs)
        assert "Traceback" not in logs
