"""Running what a tenant wrote, such as a regular expression, with a limit on its CPU time."""

import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

CPU_BUDGET = 0.5


def within_budget(function: Callable[..., T], *args: object) -> T:
    """Call a module's function, and raise `TimeoutError` if it runs for too long.

    Only a signal interrupts a regular expression, and only a main thread gets signals. So any
    other thread has a process make the call.
    """
    if threading.current_thread() is not threading.main_thread():
        return _in_a_process(function, args)  # type: ignore[no-any-return]

    def expire(*_: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_BUDGET)
    try:
        return function(*args)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _in_a_process(function: Callable[..., object], args: tuple[object, ...]) -> Any:
    command, call = [sys.executable, "-P", "-m", __name__], pickle.dumps((function, *args))
    answer = subprocess.run(command, input=call, capture_output=True, check=True).stdout
    if isinstance(result := pickle.loads(answer), Exception):
        raise result
    return result


if __name__ == "__main__":
    try:
        outcome = within_budget(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        # A library's own exception may not survive pickling.
        outcome = error if isinstance(error, TimeoutError) else ValueError(type(error).__name__)
    pickle.dump(outcome, sys.stdout.buffer)
