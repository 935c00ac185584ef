"""What the `tenure` command and `manager.main()` share: usage errors, exit statuses and state."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from tenure.errors import TenureError
from tenure.log import in_command, leave_if_unread, print_error
from tenure.text import printable


class Parser(argparse.ArgumentParser):
    """An argument parser that reports a usage error in one line, and keeps examples' lines."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        options.update(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)
        super().__init__(**options)
        self._intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing:
            return super().parse_known_args(args, namespace)
        counts = [action.nargs for action in self._actions if not action.option_strings]
        # argparse shares out the positionals before the first flag as if there were no more, so
        # `sync broker -n x NAME` needs its intermixed parsing, which calls this method again.
        self._intermixing = len(counts) > 1 and bool({"?", "*", "+"}.intersection(counts))
        parse = self.parse_known_intermixed_args if self._intermixing else super().parse_known_args
        try:
            known, unknown = parse(args, namespace)
        finally:
            self._intermixing = False
        # A subcommand would pass unknown flags to its parent, whose help lists the wrong flags.
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return known, unknown

    def error(self, message: str) -> NoReturn:
        raise TenureError(f"{message}; see '{self.prog} --help'")


def state_folder() -> Path:
    """Return the folder in which commands keep state from one run to the next."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "tenure")


def exit_status(command: Callable[[], int]) -> int:
    """Run `command`, and turn bad input, Ctrl-C or a closed pipe into an exit status."""
    if os.getpid() == 1:
        # A container's first process would ignore SIGTERM until its command sets a handler.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status = _status_of(command)
    if in_command():
        leave_if_unread(status)
    return status


def _status_of(command: Callable[[], int]) -> int:
    try:
        status = command()
        # A report waits for its reader, such as a pager. A replica that was told to stop does not.
        if not in_command():
            sys.stdout.flush()
    except TenureError as error:
        print_error(f"tenure: {printable(str(error))}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes standard output again on exit, which would fail on the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
