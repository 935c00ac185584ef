"""Showing how far `explore` has got, past pytest's capture of the output."""

import sys
from contextlib import nullcontext
from typing import Any


def show(line: str, *, passing: bool) -> None:
    """On a terminal, the next line overwrites a `passing` one."""
    # pytest is no dependency of Tenure, so its plugin is used only if pytest has loaded it.
    config: Any = getattr(sys.modules.get("tenure.sandbox.pytest_plugin"), "active_config", None)
    capture = config and config.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        if sys.stderr.isatty():
            print(
                f"\r\x1b[K{line[:79] if passing else line}",
                end="" if passing else "\n",
                file=sys.stderr,
                flush=True,
            )
            return
    print(line, file=sys.stderr, flush=True)
